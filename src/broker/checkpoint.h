/* Checkpoints: all durable state written out afresh, so that the journal before it can go.
 *
 * One is taken in slices while traffic goes on. It begins a new journal file, and each lane notes
 * the journal's position at the moment when it was written down. Recovery replays that file and the
 * later ones, and passes over what a lane has seen already. */
#pragma once

#include <stdbool.h>

/* `under_load`: journal files are kept for reuse, where otherwise the folder shrinks. */
void checkpoint_begin(bool under_load);
bool checkpoint_is_running(void);
/* Goes on while the turn's share lasts. Returns whether it could do more at once. */
bool checkpoint_run(void);
/* Forgets one that could not be finished. */
void checkpoint_abandon(void);

/* Has the first checkpoint of a new folder written: one of nothing, before any journal. */
void checkpoint_write_first(void);
