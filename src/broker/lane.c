#include "broker/lane.h"

#include "base/turn.h"
#include "broker/broker.h"

enum { BLOCK_SLOTS = 31, FEWEST_RETURNED = 8 };

struct lane_block {
    struct lane_block *next;
    uint32_t begin;
    uint32_t end;
    struct lane_slot {
        struct message *message;
        int64_t expires_at_ms;
    } slots[BLOCK_SLOTS];
};

static struct lane_block *cleared;

static void block_free(struct lane_block *block) {
    broker.backlog_bytes -= sizeof *block;
    memory_free(block, sizeof *block);
}

void lane_append(struct lane *lane, struct message *message, int64_t expires_at_ms) {
    struct lane_block *block = lane->last;
    if (unlikely(!block || block->end == BLOCK_SLOTS)) {
        block = memory_alloc(sizeof *block);
        broker.backlog_bytes += sizeof *block;
        block->next = NULL;
        block->begin = 0;
        block->end = 0;
        *(lane->last ? &lane->last->next : &lane->first) = block;
        lane->last = block;
    }
    block->slots[block->end++] = (struct lane_slot){message, expires_at_ms};
    lane->end++;
}

static void resize_returned(struct lane *lane, size_t capacity) {
    size_t size = lane->returned_capacity * sizeof(struct entry);
    if (capacity > 0) {
        lane->returned = memory_resize(lane->returned, size, capacity * sizeof(struct entry));
    } else {
        memory_free(lane->returned, size);
        lane->returned = NULL;
    }
    lane->returned_capacity = capacity;
}

void lane_return(struct lane *lane, const struct entry *entry) {
    if (lane->returned_count == lane->returned_capacity)
        resize_returned(lane, lane->returned_count ? 2 * lane->returned_count : FEWEST_RETURNED);
    struct entry *heap = lane->returned;
    size_t at = lane->returned_count++;
    for (; at > 0 && heap[(at - 1) / 2].sequence > entry->sequence; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = *entry;
}

static void pop_returned(struct lane *lane) {
    struct entry *heap = lane->returned;
    size_t count = --lane->returned_count;
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        if (child + 1 < count && heap[child + 1].sequence < heap[child].sequence)
            child++;
        if (heap[count].sequence < heap[child].sequence)
            break;
        heap[at] = heap[child];
    }
    heap[at] = heap[count];
    if (count == 0)
        resize_returned(lane, 0);
}

void lane_peek(const struct lane *lane, struct entry *entry) {
    if (unlikely(lane->returned_count > 0)) {
        *entry = lane->returned[0];
        return;
    }
    const struct lane_slot *slot = &lane->first->slots[lane->first->begin];
    *entry = (struct entry){slot->message, lane->cursor, slot->expires_at_ms, 0, 0};
}

void lane_pop(struct lane *lane) {
    if (unlikely(lane->returned_count > 0)) {
        pop_returned(lane);
        return;
    }
    struct lane_block *block = lane->first;
    lane->cursor++;
    if (++block->begin < block->end)
        return;
    lane->first = block->next;
    if (!lane->first)
        lane->last = NULL;
    block_free(block);
}

void lane_clear(struct lane *lane) {
    uint64_t end = lane->end;
    for (size_t i = 0; i < lane->returned_count; i++)
        lane_append(lane, lane->returned[i].message, NEVER);
    resize_returned(lane, 0);
    if (lane->last) {
        lane->last->next = cleared;
        cleared = lane->first;
    }
    *lane = (struct lane){.cursor = end, .end = end};
}

void lanes_sweep(void) {
    while (cleared && !turn_share_is_spent()) {
        struct lane_block *block = cleared;
        cleared = block->next;
        for (uint32_t i = block->begin; i < block->end; i++)
            message_release(block->slots[i].message);
        block_free(block);
        turn_spend(BLOCK_SLOTS);
    }
}

bool lanes_need_sweeping(void) {
    return cleared != NULL;
}
