/* The check of a broker that has just recovered against the model. */
#pragma once

/* Drains a forked copy of the broker and its disk, so that the backlogs stay for the life that
 * follows. Leaves the model with what it found. */
void audit(void);
