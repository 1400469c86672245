/* Telling the journal what happens to a lane's kept messages.
 *
 * Settlements gather into runs, which are written when the batch is sealed.
 *
 * A message that may have been delivered must come back from a crash flagged `redelivered`. So a
 * delivery leaves only under a durable lease. A lease covers exactly what was taken, at the price
 * of one sync; but a lane that keeps asking is leased ahead, and no longer waits. What it has not
 * used is given back when it rests. */
#pragma once

#include "broker/lane.h"

/* Call before a message goes into its queues, of which only the first then writes it whole. */
void lane_logs_begin_message(void);
void lane_log_append(struct lane *lane, uint64_t sequence, const struct slot *slot);
void lane_log_settle(struct lane *lane, uint64_t begin, uint64_t end, uint64_t body_bytes);

/* For a kept message whose delivery has just been counted. Returns the batch that must be durable
 * before it leaves. `counted`: the number of deliveries is kept too, not only that
 * there was one. */
uint64_t lane_log_hand_out(struct place place, bool counted);

/* Writes what has gathered: for one lane, and for all. */
void lane_log_flush(struct lane *lane);
void lane_logs_flush(void);
/* Gives back what was leased ahead, in all lanes. */
void lane_logs_rest(void);
/* For a lane whose queue is deleted: nothing more is written. */
void lane_log_close(struct lane *lane);
