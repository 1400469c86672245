/* What clients are entitled to believe, from nothing but what they have sent and received.
 *
 * Each message has a copy in each queue that it was routed to. The model keeps two sets of places
 * for a copy: where the running broker may have it, and where a crash may leave it. A request
 * widens the second when it is sent, and narrows it when it is answered. The audit after a recovery
 * checks each copy against that set, and leaves only the place where it was found. */
#pragma once

#include "peer.h"

enum {
    QUEUES = 8,
    EXCHANGES = 3,
    DESTINATIONS = QUEUES + EXCHANGES, /* the queues come first */
    SOURCES = 2 * QUEUES,              /* each queue, and then each one's dead-letter queue */
    MESSAGES_MAX = 1 << 14,
    PRIORITIES = 8,
    BODY_BYTES_MAX = 32 << 10,
    TRANSIENT_EXCHANGE = DESTINATIONS - 1,
};

/* How a queue is declared. 0 is none. */
struct queue_kind {
    bool transient;
    bool quorum;
    bool dead_letters;
    uint8_t max_priority;
    uint8_t max_length;
    uint8_t delivery_limit;
    uint16_t ttl_ms;
};

/* That a queue, an exchange or a binding exists. */
struct fact {
    bool holds;
    uint64_t changed_by; /* the producer's request, counted from 1 in this life */
    uint64_t rank;       /* rises with the time of creation */
};

enum place_bit { QUEUED = 1, DEAD = 2, GONE = 4 };
enum role { ROLE_NONE, ROLE_PUBLISHED, ROLE_ACKED };

struct copy {
    uint8_t now; /* 0 if there is no such copy */
    uint8_t after_crash;
    uint8_t role; /* in the transaction that is not answered yet */
    bool held;    /* delivered, and not settled */
    bool deliveries_unknown;
    uint16_t deliveries; /* from its first queue */
    uint16_t promised_deliveries;
};

struct sent_message {
    int64_t sent_at_ms;
    int64_t accepted_by_ms; /* 0 until it is confirmed, or found after a crash */
    uint16_t body_size;
    uint16_t ttl_ms;
    uint8_t priority;
    bool persistent;
};

struct model {
    struct queue_kind kinds[QUEUES];
    struct fact exists[DESTINATIONS];
    struct fact bound[EXCHANGES][DESTINATIONS];
    uint64_t last_rank;
    uint64_t answered;               /* requests of the producer in this life */
    unsigned no_ack_takers[SOURCES]; /* with any, a message may be gone that nobody has seen */
    bool counts_are_exact;           /* the last life ended in a clean stop */
    size_t message_count;
    struct sent_message messages[MESSAGES_MAX];
    struct copy copies[MESSAGES_MAX][QUEUES];
};

extern struct model *model; /* shared by all processes */

/* Starts from an empty broker, and chooses the kinds of queue. */
void model_reset(void);

struct bytes source_name(size_t source);
struct bytes destination_name(size_t destination);
bool destination_is_durable(size_t destination);

static inline bool fact_is_answered(const struct fact *fact) {
    return fact->changed_by <= model->answered;
}

struct bytes model_body(size_t id);
size_t model_lane(size_t id, size_t queue);
bool model_is_kept(size_t id, size_t queue);
/* 0 if it does not expire. */
int64_t model_ttl_ms(size_t id, size_t queue);
/* Adds the places that the broker may have moved it to by itself, by expiry or a limit. */
unsigned model_reachable(size_t id, size_t queue, unsigned places);

/* Checks that it is a message that was sent, and is intact. Returns its id. */
size_t model_identify(const struct arrival *arrival);
/* Checks what it says of earlier deliveries, and returns their number as far as it tells. */
unsigned model_check_deliveries(const struct arrival *arrival, size_t id, unsigned known,
                                bool exactly);

/* Events. A message that is in a transaction is accepted by model_commit. */
void model_publish(size_t id, size_t destination, enum role role);
void model_confirm(size_t id, bool accepted);
size_t model_deliver(const struct arrival *arrival);
/* `places` is GONE for an ack, DEAD for a rejection and QUEUED for a requeueing. */
void model_settle(size_t id, size_t source, unsigned places);
void model_commit(void);
/* A purge or a deletion is sent, and later answered. It concerns the messages below `end`. */
void model_begin_clearing(size_t queue, bool deleting);
void model_end_clearing(size_t queue, size_t end, bool deleting);
/* All that the clients said was handled, and the journal was written to its end. */
void model_stop_cleanly(void);
/* Everything has been consumed and acknowledged. */
void model_check_drained(void);
