/* Rebuilding the broker from the last checkpoint and the journal after it.
 *
 * Queues come back at once, for their lanes to be replayed into. Exchanges and bindings come back
 * last, and only those that are left, so replaying runs no script. */
#pragma once

#include "store/replay.h"

/* Needs an empty broker, and a store without threads. Fills in `replay` for journal_open.
 * In an empty folder it writes the first checkpoint. */
bool recover(struct replay *replay, struct error *error);
