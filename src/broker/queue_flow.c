#include "broker/queue_flow.h"

#include "amqp/reply.h"
#include "amqp/table.h"
#include "base/memory.h"
#include "base/turn.h"
#include "broker/consumer.h"
#include "broker/dead_letter.h"
#include "broker/work.h"

enum {
    /* A quorum queue has two lanes, and serves the high one twice for each turn of the other. */
    QUORUM_NORMAL_PRIORITY_MAX = 4,
    QUORUM_HIGH_STREAK = 2,
    /* So many messages, and then the next queue with a backlog has its turn. */
    DISPATCH_SLICE = 256,
};

static ALWAYS_INLINE uint8_t lane_for(const struct queue *queue, const struct message *message) {
    if (likely(message->priority == 0))
        return 0;
    if (queue->options.type == QUEUE_QUORUM)
        return message->priority > QUORUM_NORMAL_PRIORITY_MAX;
    return message->priority < queue->lane_count ? message->priority : queue->lane_count - 1;
}

static void peek_lane(const struct queue *queue, uint8_t lane, struct entry *entry) {
    lane_peek(&queue->lanes[lane], entry);
    entry->lane = lane;
}

/* The next message of a queue that has one. */
static ALWAYS_INLINE void peek(struct queue *queue, struct entry *entry) {
    while (unlikely(queue->top_lane > 0) && lane_is_empty(&queue->lanes[queue->top_lane]))
        queue->top_lane--;
    const struct lane *normal = &queue->lanes[0];
    bool yields = unlikely(queue->top_lane > 0) && queue->options.type == QUEUE_QUORUM &&
                  queue->lanes[1].returned_count == 0 && !lane_is_empty(normal) &&
                  (normal->returned_count > 0 || queue->high_streak >= QUORUM_HIGH_STREAK);
    peek_lane(queue, yields ? 0 : queue->top_lane, entry);
}

/* Expiry: one timer for the earliest time at which the head of some lane expires. */

static ALWAYS_INLINE void watch_expiry(struct queue *queue, int64_t expires_at_ms) {
    if (likely(expires_at_ms >= queue->expiry_due_ms))
        return;
    queue->expiry_due_ms = expires_at_ms;
    if (expires_at_ms <= clock_wall_ms)
        work_schedule(queue);
    else
        timer_start(&queue->expiry_timer, expires_at_ms - clock_wall_ms);
}

static void on_expiry(struct timer *timer) {
    struct queue *queue = CONTAINER_OF(timer, struct queue, expiry_timer);
    queue->expiry_due_ms = 0;
    work_schedule(queue);
}

static ALWAYS_INLINE int64_t expiry_of(const struct queue *queue, const struct message *message) {
    int64_t ttl_ms = queue->options.message_ttl_ms;
    if (unlikely(message->flags & MESSAGE_EXPIRES)) {
        int64_t own_ms = message_ttl_ms(message);
        ttl_ms = own_ms < ttl_ms ? own_ms : ttl_ms;
    }
    if (likely(ttl_ms == UNLIMITED))
        return NEVER;
    /* The clock is rounded down, and a message must not expire early. */
    return clock_wall_ms + ttl_ms + (ttl_ms > 0);
}

static ALWAYS_INLINE void count_ready(struct queue *queue, const struct entry *entry) {
    queue->ready_count++;
    queue->ready_bytes += entry->message->body_size;
    if (unlikely(entry->lane > queue->top_lane))
        queue->top_lane = entry->lane;
    watch_expiry(queue, entry->expires_at_ms);
}

/* Removes the entry that was peeked at. The lane's reference passes to the caller. */
static ALWAYS_INLINE void pop(struct queue *queue, const struct entry *entry) {
    struct lane *lane = &queue->lanes[entry->lane];
    if (unlikely(queue->top_lane > 0) && entry->returns == 0 && !lane_is_empty(&queue->lanes[0]))
        queue->high_streak = entry->lane > 0 ? queue->high_streak + 1 : 0;
    lane_pop(lane);
    queue->ready_count--;
    queue->ready_bytes -= entry->message->body_size;
    turn_spend(1);
    if (!lane_is_empty(lane)) {
        struct entry next;
        lane_peek(lane, &next);
        watch_expiry(queue, next.expires_at_ms);
    }
}

static void drop(struct queue *queue, const struct entry *entry, enum death_reason reason) {
    pop(queue, entry);
    dead_letter(queue, entry->message, reason);
}

static void drop_expired_heads(struct queue *queue) {
    int64_t due_ms = NEVER;
    for (size_t lane = 0; lane <= queue->top_lane; lane++) {
        while (!lane_is_empty(&queue->lanes[lane])) {
            struct entry entry;
            peek_lane(queue, (uint8_t)lane, &entry);
            if (entry.expires_at_ms > clock_wall_ms) {
                due_ms = entry.expires_at_ms < due_ms ? entry.expires_at_ms : due_ms;
                break;
            }
            if (turn_share_is_spent())
                return;
            drop(queue, &entry, DEATH_EXPIRED);
        }
    }
    timer_stop(&queue->expiry_timer);
    queue->expiry_due_ms = NEVER;
    watch_expiry(queue, due_ms);
}

/* Length limits */

static bool is_too_long(const struct queue *queue) {
    return queue->options.overflow == OVERFLOW_DROP_HEAD &&
           (queue->ready_count > queue->options.max_length ||
            queue->ready_bytes > queue->options.max_bytes);
}

bool queue_is_full_for(const struct queue *queue, const struct message *message) {
    const struct queue_options *options = &queue->options;
    bool counts_dying = options->dead_letter_strategy == DEAD_LETTER_AT_LEAST_ONCE;
    return options->overflow != OVERFLOW_DROP_HEAD &&
           (queue->ready_count + (counts_dying ? queue->dying_count : 0) >= options->max_length ||
            queue->ready_bytes + message->body_size > options->max_bytes);
}

static void drop_head(struct queue *queue) {
    struct entry entry;
    peek(queue, &entry);
    drop(queue, &entry, entry.expires_at_ms <= clock_wall_ms ? DEATH_EXPIRED : DEATH_MAXLEN);
}

/* Does one step of dropping what must go before anything is delivered; false if nothing must. */
static ALWAYS_INLINE bool drop_some(struct queue *queue) {
    if (unlikely(queue->expiry_due_ms <= clock_wall_ms))
        drop_expired_heads(queue);
    else if (unlikely(queue->is_limited) && is_too_long(queue))
        drop_head(queue);
    else
        return false;
    return true;
}

void queue_dispatch(struct queue *queue) {
    list_remove(&queue->work_link);
    for (size_t step = 0; step < DISPATCH_SLICE && !turn_share_is_spent(); step++) {
        if (drop_some(queue))
            continue;
        if (queue->ready_count == 0 || queue->ready_consumers == 0)
            return;
        struct entry entry;
        peek(queue, &entry);
        if (consumers_offer(queue, &entry)) {
            pop(queue, &entry);
            message_release(entry.message);
        }
    }
    work_continue_later(queue);
}

/* Whether a limited queue refuses the message, once its consumers have taken what they can. */
static bool refuses(struct queue *queue, struct message *message) {
    if (list_is_linked(&queue->work_link))
        queue_dispatch(queue);
    if (!queue_is_full_for(queue, message))
        return false;
    if (queue->options.overflow == OVERFLOW_REJECT_PUBLISH_DLX)
        dead_letter(queue, message_hold(message), DEATH_MAXLEN);
    return true;
}

bool queue_enqueue(struct queue *queue, struct message *message) {
    if (unlikely(queue->is_limited) && refuses(queue, message))
        return false;
    uint8_t index = lane_for(queue, message);
    struct lane *lane = &queue->lanes[index];
    struct entry entry = {message, lane->end, expiry_of(queue, message), 0, index};
    if (queue->ready_count == 0 && consumers_offer(queue, &entry)) {
        lane_pass(lane);
        return true;
    }
    lane_append(lane, message_hold(message), entry.expires_at_ms);
    count_ready(queue, &entry);
    if (unlikely(queue->is_limited) && is_too_long(queue)) {
        drop_head(queue);
        if (is_too_long(queue))
            work_schedule(queue);
    }
    return true;
}

enum get_result queue_get(struct queue *queue, struct entry *entry, struct error *error) {
    if (queue->options.type == QUEUE_QUORUM && queue->options.single_active_consumer) {
        error_format(error, REPLY_RESOURCE_LOCKED,
                     "cannot obtain access to locked " OBJECT_FORMAT
                     ": a quorum queue with a single active consumer does not support basic.get",
                     DESTINATION_ARGS(&queue->destination));
        return GET_FAILED;
    }
    queue_note_use(queue);
    while (drop_some(queue)) {
        if (turn_share_is_spent())
            return GET_LATER;
    }
    if (queue->ready_count == 0)
        return GET_EMPTY;
    peek(queue, entry);
    pop(queue, entry);
    queue_hold(queue);
    return GET_MESSAGE;
}

static void requeue(struct queue *queue, struct entry entry) {
    if (entry.returns < UINT32_MAX)
        entry.returns++;
    if (entry.returns > queue->options.delivery_limit) {
        dead_letter(queue, entry.message, DEATH_DELIVERY_LIMIT);
        return;
    }
    lane_return(&queue->lanes[entry.lane], &entry);
    count_ready(queue, &entry);
    work_schedule(queue);
}

void queue_settle(struct queue *queue, const struct entry *entry, enum verdict verdict) {
    if (likely(verdict == VERDICT_ACK) || queue->deleted)
        message_release(entry->message);
    else if (verdict == VERDICT_REQUEUE)
        requeue(queue, *entry);
    else
        dead_letter(queue, entry->message, DEATH_REJECTED);
    queue_release(queue);
}

static struct bytes with_delivery_count(const struct entry *entry, struct buffer *storage) {
    const struct bytes name = BYTES("x-delivery-count");
    struct buffer headers = {0};
    struct properties properties;
    table_put_except(&headers, message_headers(entry->message), &name, 1);
    table_put_number(&headers, name, FIELD_INT64, entry->returns);
    message_parse_properties(entry->message, &properties);
    properties_set(&properties, PROPERTY_HEADERS, buffer_bytes(&headers));
    properties_put(storage, &properties);
    buffer_free(&headers);
    return buffer_bytes(storage);
}

struct bytes queue_delivery_properties(const struct queue *queue, const struct entry *entry,
                                       struct buffer *storage) {
    if (unlikely(entry->returns > 0) && queue->options.type == QUEUE_QUORUM)
        return with_delivery_count(entry, storage);
    return message_properties(entry->message);
}

void queue_flow_init(struct queue *queue) {
    const struct queue_options *options = &queue->options;
    queue->is_limited = options->max_length != UNLIMITED || options->max_bytes != UNLIMITED;
    queue->lane_count = options->type == QUEUE_QUORUM ? 2 : (uint16_t)(options->max_priority + 1);
    queue->lanes = memory_alloc_zeroed(queue->lane_count * sizeof(struct lane));
    queue->expiry_due_ms = NEVER;
    timer_init(&queue->expiry_timer, on_expiry);
    list_init(&queue->work_link);
}

void queue_clear(struct queue *queue) {
    for (size_t lane = 0; lane <= queue->top_lane; lane++)
        lane_clear(&queue->lanes[lane]);
    queue->ready_count = 0;
    queue->ready_bytes = 0;
    queue->expiry_due_ms = NEVER;
    timer_stop(&queue->expiry_timer);
    list_remove(&queue->work_link);
}
