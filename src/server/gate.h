/* Gates: places in a connection's output that nothing passes until a batch of the journal is
 * durable.
 *
 * The connection goes on being read meanwhile, so pipelined requests share a sync. Since at most
 * two batches are not durable, two gates are enough. */
#pragma once

#include "server/connection.h"
#include "store/journal.h"

enum gate_reason {
    GATE_FOR_ANSWER,
    /* Gives way when the disk is full: that consumers go on matters more than `redelivered`. */
    GATE_FOR_LEASE,
};

void gate_add(struct connection *connection, uint64_t batch, enum gate_reason reason);

/* What is appended to the output from now on waits for the batch. */
static inline void gate_close(struct connection *connection, uint64_t batch,
                              enum gate_reason reason) {
    if (unlikely(!journal_is_durable(batch)))
        gate_add(connection, batch, reason);
}

/* The place in the stream up to which output may be sent now. */
uint64_t gate_position(const struct connection *connection);
void gate_forget(struct connection *connection);
/* Opens the gates whose batch is durable, and schedules their connections' flush. */
void gates_review(void);
