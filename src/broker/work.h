/* Work that the broker puts off: dispatching queues, routing dead letters, freeing purged messages.
 * Putting it off lets it be done in batches and in slices, and keeps routing from nesting. */
#pragma once

#include "broker/queue.h"

/* Has queue_dispatch called soon. */
void work_schedule(struct queue *queue);
/* The same for a queue that has had its slice, and now waits behind the others. */
void work_continue_later(struct queue *queue);

/* Does what has just been scheduled, within the caller's share of the turn. An interface calls it
 * before a request that may observe the effects of earlier ones. */
void work_catch_up(void);
/* Does a share of every kind of work, once in each turn. */
void work_run(void);
bool work_is_waiting(void);
/* Before storage_close: routes the dead letters that can go, so that none comes back alive. */
void work_settle(void);
/* Does all that is left, once every queue that had work is deleted. */
void work_finish(void);
