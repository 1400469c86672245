/* Who runs when: the server's loop, the workers, the clients and the clock, in an order that chance
 * decides. The loop and the other workers go on in the middle of a worker's job too. */
#pragma once

#include "peer.h"

/* Starts the server, and connects both peers. */
void schedule_start(void);
/* The loop runs no more. */
void schedule_stop(void);

/* One turn of the loop, in which some time may pass and some workers may run. */
void schedule_turn(void);
/* Runs, with the clock standing still, until nobody has anything to do. */
void schedule_until_idle(void);
/* The same, while so much time passes. */
void schedule_pass(int64_t duration_ms);
/* Runs until the peer is served, for at most this long. Returns whether it is. */
bool schedule_await(const struct peer *peer, int64_t patience_ms);

/* Whether the journal has been stalled since it was last level with what has been delivered. */
bool schedule_leases_are_in_doubt(void);
