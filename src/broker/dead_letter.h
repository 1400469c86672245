/* Dead letters: messages that left a queue unacknowledged, on their way to its dead-letter
 * exchange.
 *
 * They wait in one line, in order of death. One that must not be lost and cannot go now (a script
 * failed, or its queue promises at-least-once and no queue would take it) is held and tried again,
 * until its own queue is deleted. */
#pragma once

#include "broker/death.h"

/* Takes over a reference to the message, and drops it if the queue has no dead-letter exchange. */
void dead_letter(struct queue *queue, struct message *message, enum death_reason reason);

/* Routes dead letters while the turn's share lasts. */
void dead_letters_route(void);
bool dead_letters_are_waiting(void);
/* Drops those whose queue has been deleted. */
void dead_letters_drop_orphans(void);
