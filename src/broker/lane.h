/* A lane: the messages of one priority in one queue, in order.
 *
 * Each message gets the next sequence number when it is appended, and keeps it. Those from `cursor`
 * up to `end` have never been taken, and lie in a chain of small blocks. Those that were taken and
 * came back wait in a heap, by sequence, and go first. All zeroes is an empty lane, and an empty
 * lane holds no memory. */
#pragma once

#include "broker/message.h"

#define NEVER INT64_MAX

/* A message's place in a queue. */
struct entry {
    struct message *message;
    uint64_t sequence;
    int64_t expires_at_ms; /* wall-clock time, or NEVER */
    uint32_t returns;      /* how often it was delivered and came back */
    uint8_t lane;
};

struct lane {
    uint64_t cursor;
    uint64_t end;
    struct lane_block *first;
    struct lane_block *last;
    struct entry *returned;
    size_t returned_count;
    size_t returned_capacity;
};

static inline bool lane_is_empty(const struct lane *lane) {
    return lane->cursor == lane->end && lane->returned_count == 0;
}

/* Uses up a sequence number of an empty lane, for a message that went straight to a consumer. */
static inline void lane_pass(struct lane *lane) {
    lane->cursor = ++lane->end;
}

/* Both take over a reference to the message. */
void lane_append(struct lane *lane, struct message *message, int64_t expires_at_ms);
void lane_return(struct lane *lane, const struct entry *entry);

/* Fills in the first entry of a lane that is not empty, except for `entry->lane`. */
void lane_peek(const struct lane *lane, struct entry *entry);
/* Removes that entry. Its reference to the message passes to the caller. */
void lane_pop(struct lane *lane);

/* Empties the lane at once. lanes_sweep frees its messages later. */
void lane_clear(struct lane *lane);
/* Frees cleared messages while the turn's share lasts. */
void lanes_sweep(void);
bool lanes_need_sweeping(void);
