/* A channel's unacknowledged deliveries, by tag.
 *
 * They lie in one array in the order of their tags. Removing one leaves a hole, and holes are
 * closed when the array is full, so one forgotten delivery costs one slot. Acknowledging in order
 * takes no search, and otherwise a binary one. All zeroes is an empty set, which
 * holds no memory. */
#pragma once

#include "broker/queue.h"

struct delivery {
    uint64_t tag;
    struct place place; /* its page is NULL in a hole */
    struct queue *queue;
    struct subscription *subscription; /* NULL after basic.get */
    int64_t deadline_ms;               /* of the consumer timeout, on the steady clock */
    bool staged;                       /* settled in a transaction that is still open */
};

struct unacked {
    struct delivery *slots;
    size_t first; /* is no hole, unless the set is empty */
    size_t end;
    size_t count;
    size_t capacity;
    size_t usual_capacity;
};

/* Returns a slot for the caller to fill in, with a tag above all others and a place.
 * Other pointers into the set are then stale. */
struct delivery *unacked_add(struct unacked *unacked);
void unacked_remove(struct unacked *unacked, struct delivery *delivery);

/* The delivery with this tag, or NULL. */
struct delivery *unacked_find(const struct unacked *unacked, uint64_t tag);
/* The first delivery whose tag is at least this, or NULL. */
struct delivery *unacked_seek(const struct unacked *unacked, uint64_t tag);
/* The delivery after this one, or NULL. It stays valid when this one is removed. */
struct delivery *unacked_next(const struct unacked *unacked, struct delivery *delivery);
