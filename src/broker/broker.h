/* The broker as a whole: its limits, its virtual hosts, its users and its alarms.
 * There is one in a process, and only the loop thread touches it. */
#pragma once

#include "base/error.h"
#include "base/map.h"
#include "base/memory.h"
#include "broker/meter.h"

enum busy_poll { BUSY_POLL_OFF, BUSY_POLL_AUTO }; /* see server/polling.h */

/* All may be changed between two turns of the loop. */
struct limits {
    uint64_t memory_bytes;    /* publishers are blocked above this */
    uint64_t disk_free_bytes; /* and below this */
    uint64_t message_bytes;   /* the largest body; at most MESSAGE_BYTES_MAX */
    uint64_t consumer_timeout_ms;
    uint64_t handshake_timeout_ms;
    enum busy_poll busy_poll;
};

#define MESSAGE_BYTES_MAX (512 * MIB)

/* How often each has happened since the start. */
struct churn {
    int64_t connections_opened;
    int64_t connections_closed;
    int64_t channels_opened;
    int64_t channels_closed;
    int64_t queues_declared;
    int64_t queues_created;
    int64_t queues_deleted;
};

struct broker {
    struct limits limits;
    struct map vhosts;
    struct map users;
    struct map parameters; /* the global ones */
    struct meter meter;
    struct churn churn;
    /* Grows whenever something that a channel may remember, such as an exchange, goes stale. */
    uint64_t generation;
    /* The part of memory_used that consuming messages gives back. */
    size_t backlog_bytes;
    bool memory_alarm;
    bool disk_alarm;
    bool stopping; /* clients are being sent away, which must not auto-delete what is durable */
};

extern struct broker broker;

/* Needs the built-in types: call exchange_types_replace first. */
void broker_init(const struct limits *limits);
/* After recovery. On the first start it makes the vhost "/" and this administrator of it. */
bool broker_seed(struct bytes user_name, struct bytes password, struct error *error);
/* For restore.c: the first start has been. */
void broker_note_seeded(void);
/* Deletes everything. No client may be left. Exchange types are not used after it. */
void broker_deinit(void);

/* Raises or clears the alarms as the figures demand, and returns whether any is up. */
bool broker_update_alarms(void);

/* A limit too low for any traffic is how operators of RabbitMQ stop all publishers. */
static inline bool broker_has_no_memory_for_publishers(void) {
    return broker.limits.memory_bytes < 64 * KIB;
}

/* Whether a new message has to wait. */
static inline bool broker_blocks_publishers(void) {
    return unlikely(broker.memory_alarm || broker.disk_alarm ||
                    memory_used > broker.limits.memory_bytes) &&
           broker_update_alarms();
}
