#include "broker/queue_flow.h"

#include "amqp/reply.h"
#include "amqp/table.h"
#include "base/turn.h"
#include "broker/cache.h"
#include "broker/consumer.h"
#include "broker/dead_letter.h"
#include "broker/lane_image.h"
#include "broker/lane_log.h"
#include "broker/work.h"

enum {
    /* A quorum queue has two lanes, and serves the high one twice for each turn of the other. */
    QUORUM_NORMAL_PRIORITY_MAX = 4,
    QUORUM_HIGH_STREAK = 2,
    /* So many messages, and then the next queue with a backlog has its turn. */
    DISPATCH_SLICE = 256,
};

enum step { STEP_NOT_NEEDED, STEP_DONE, STEP_AWAITS_PAGE };

static ALWAYS_INLINE struct lane *lane_for(const struct queue *queue,
                                           const struct message *message) {
    if (likely(message->priority == 0))
        return queue->lanes;
    if (queue->options.type == QUEUE_QUORUM)
        return &queue->lanes[message->priority > QUORUM_NORMAL_PRIORITY_MAX];
    return &queue->lanes[message->priority < queue->lane_count ? message->priority
                                                               : queue->lane_count - 1];
}

/* The lane of the next message, in a queue that has one. */
static ALWAYS_INLINE struct lane *next_lane(struct queue *queue) {
    struct lane *normal = queue->lanes;
    if (likely(queue->top_lane == 0))
        return normal;
    while (queue->top_lane > 0 && lane_is_empty(&queue->lanes[queue->top_lane]))
        queue->top_lane--;
    bool yields = queue->options.type == QUEUE_QUORUM && queue->lanes[1].returned_count == 0 &&
                  !lane_is_empty(normal) &&
                  (normal->returned_count > 0 || queue->high_streak >= QUORUM_HIGH_STREAK);
    return yields ? normal : &queue->lanes[queue->top_lane];
}

/* If it is not, it is asked for, and the queue is scheduled when it has come. */
static ALWAYS_INLINE bool head_is_resident(struct lane *lane) {
    if (likely(lane_head(lane).page->state == PAGE_RESIDENT))
        return true;
    lane_demand_head(lane);
    return false;
}

/* Expiry: one timer for the earliest time at which the head of some lane may expire. */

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

static ALWAYS_INLINE void count_ready(struct queue *queue, const struct lane *lane,
                                      const struct slot *slot) {
    queue->ready_count++;
    queue->ready_bytes += slot->body_size;
    if (unlikely(lane > &queue->lanes[queue->top_lane]))
        queue->top_lane = (uint8_t)(lane - queue->lanes);
}

/* Takes out the lane's head, which is resident. */
static ALWAYS_INLINE struct place take(struct queue *queue, struct lane *lane) {
    struct place place = lane_head(lane);
    if (unlikely(queue->top_lane > 0) && lane->returned_count == 0 && !lane_is_empty(queue->lanes))
        queue->high_streak = lane > queue->lanes ? queue->high_streak + 1 : 0;
    lane_take(lane);
    queue->ready_count--;
    queue->ready_bytes -= slot_at(place)->body_size;
    turn_spend(1);
    if (!lane_is_empty(lane))
        watch_expiry(queue, place_expiry_ms(lane_head(lane)));
    return place;
}

static ALWAYS_INLINE struct entry hand_out(struct queue *queue, struct lane *lane) {
    struct place place = take(queue, lane);
    struct slot *slot = slot_at(place);
    struct entry entry = {slot->message, place, place_returns(place), 0};
    slot->deliveries = entry.returns + (entry.returns < DELIVERIES_MAX);
    if (slot->kept)
        entry.batch = lane_log_hand_out(place, queue->options.type == QUEUE_QUORUM);
    queue_hold(queue)->out_count++;
    queue->out_bytes += slot->body_size;
    return entry;
}

static enum step drop_expired_heads(struct queue *queue) {
    int64_t due_ms = NEVER;
    for (struct lane *lane = queue->lanes; lane <= &queue->lanes[queue->top_lane]; lane++) {
        while (!lane_is_empty(lane)) {
            int64_t expires_at_ms = place_expiry_ms(lane_head(lane));
            if (expires_at_ms > clock_wall_ms) {
                due_ms = expires_at_ms < due_ms ? expires_at_ms : due_ms;
                break;
            }
            if (!head_is_resident(lane))
                return STEP_AWAITS_PAGE;
            if (turn_share_is_spent())
                return STEP_DONE;
            meter_watch_gauges(&queue->destination.meter);
            dead_letter(queue, take(queue, lane), DEATH_EXPIRED);
        }
    }
    timer_stop(&queue->expiry_timer);
    queue->expiry_due_ms = NEVER;
    watch_expiry(queue, due_ms);
    return STEP_DONE;
}

/* Length limits */

/* The bytes come from disk after a restart, and so do not prove that there is a message. */
static bool is_too_long(const struct queue *queue) {
    return queue->options.overflow == OVERFLOW_DROP_HEAD && queue->ready_count > 0 &&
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

static enum step drop_head(struct queue *queue) {
    struct lane *lane = next_lane(queue);
    if (!head_is_resident(lane))
        return STEP_AWAITS_PAGE;
    bool expired = place_expiry_ms(lane_head(lane)) <= clock_wall_ms;
    dead_letter(queue, take(queue, lane), expired ? DEATH_EXPIRED : DEATH_MAXLEN);
    return STEP_DONE;
}

/* One step of dropping what must go before anything is delivered. */
static ALWAYS_INLINE enum step drop_some(struct queue *queue) {
    if (unlikely(queue->expiry_due_ms <= clock_wall_ms))
        return drop_expired_heads(queue);
    if (unlikely(queue->is_limited) && is_too_long(queue))
        return drop_head(queue);
    return STEP_NOT_NEEDED;
}

/* Delivering */

/* A crash returns messages without the check in requeue. The lane's head is resident. */
static ALWAYS_INLINE bool drop_if_over_limit(struct queue *queue, struct lane *lane) {
    if (likely(slot_at(lane_head(lane))->deliveries <= queue->options.delivery_limit))
        return false;
    dead_letter(queue, take(queue, lane), DEATH_DELIVERY_LIMIT);
    return true;
}

static ALWAYS_INLINE enum step deliver_one(struct queue *queue) {
    struct consumer *consumer = queue->ready_count > 0 ? consumers_choose(queue) : NULL;
    if (!consumer)
        return STEP_NOT_NEEDED;
    struct lane *lane = next_lane(queue);
    if (!head_is_resident(lane))
        return STEP_AWAITS_PAGE;
    if (drop_if_over_limit(queue, lane))
        return STEP_DONE;
    struct entry entry = hand_out(queue, lane);
    consumer_deliver(consumer, &entry);
    return STEP_DONE;
}

void queue_dispatch(struct queue *queue) {
    list_remove(&queue->work_link);
    for (size_t count = 0; count < DISPATCH_SLICE && !turn_share_is_spent(); count++) {
        enum step step = drop_some(queue);
        if (step == STEP_NOT_NEEDED)
            step = deliver_one(queue);
        if (step != STEP_DONE)
            return;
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
        dead_letter_refused(queue, message);
    return true;
}

static void append(struct queue *queue, struct message *message, struct consumer *waiting) {
    struct lane *lane = lane_for(queue, message);
    struct slot slot = {
        message, expiry_of(queue, message), message->body_size, .state = SLOT_READY,
        .kept = definition_is_durable(&queue->definition) &&
                (message->flags & MESSAGE_PERSISTENT || queue->options.type == QUEUE_QUORUM)};
    lane_append(lane, lane->end, slot);
    count_ready(queue, lane, &slot);
    if (waiting) {
        struct entry entry = hand_out(queue, lane);
        entry.batch = 0; /* if its lease is lost, so is the message, which is in the same batch */
        consumer_deliver(waiting, &entry);
        return;
    }
    watch_expiry(queue, slot.expires_at_ms);
    if (unlikely(queue->is_limited) && is_too_long(queue) && drop_head(queue) == STEP_DONE &&
        is_too_long(queue))
        work_schedule(queue);
}

PER_MESSAGE bool queue_enqueue(struct queue *queue, struct message *message) {
    if (unlikely(queue->is_limited) && refuses(queue, message))
        return false;
    meter_add(&queue->destination.meter, COUNT_ENQUEUE, 1);
    struct consumer *waiting = queue->ready_count == 0 ? consumers_choose(queue) : NULL;
    if (waiting && waiting->no_ack) {
        cache_note_passed(message);
        consumer_deliver(waiting, &(struct entry){.message = message});
    } else {
        append(queue, message, waiting);
    }
    return true;
}

void queue_take_back(struct queue *queue, struct message *message) {
    append(queue, message, NULL);
    work_schedule(queue);
}

static enum get_result await_page(const struct queue *queue, struct error *error) {
    for (const struct lane *lane = queue->lanes; lane <= &queue->lanes[queue->top_lane]; lane++) {
        if (!lane_is_empty(lane) && lane_head(lane).page->state == PAGE_FAILED) {
            *error = cache.failure;
            return GET_FAILED;
        }
    }
    return GET_LATER;
}

enum get_result queue_get(struct queue *queue, bool no_ack, struct entry *entry,
                          struct error *error) {
    if (queue->options.type == QUEUE_QUORUM && queue->options.single_active_consumer) {
        error_format(error, REPLY_RESOURCE_LOCKED,
                     "cannot obtain access to locked " OBJECT_FORMAT
                     ": a quorum queue with a single active consumer does not support basic.get",
                     DESTINATION_ARGS(&queue->destination));
        return GET_FAILED;
    }
    queue_note_use(queue);
    meter_watch_gauges(&queue->destination.meter);
    do {
        enum step step = drop_some(queue);
        if (step == STEP_AWAITS_PAGE)
            return await_page(queue, error);
        if (step == STEP_DONE)
            continue;
        if (queue->ready_count == 0) {
            meter_add(&queue->destination.meter, COUNT_GET_EMPTY, 1);
            return GET_EMPTY;
        }
        struct lane *lane = next_lane(queue);
        if (!head_is_resident(lane))
            return await_page(queue, error);
        if (!drop_if_over_limit(queue, lane)) {
            *entry = hand_out(queue, lane);
            count_entry(&queue->destination.meter, COUNT_GET, no_ack, entry);
            return GET_MESSAGE;
        }
    } while (!turn_share_is_spent());
    return GET_LATER;
}

static void requeue(struct queue *queue, struct place place) {
    const struct slot *slot = slot_at(place);
    if (slot->deliveries > queue->options.delivery_limit) {
        dead_letter(queue, place, DEATH_DELIVERY_LIMIT);
        return;
    }
    lane_return(place);
    count_ready(queue, place.page->lane, slot);
    watch_expiry(queue, slot->expires_at_ms);
    work_schedule(queue);
}

void queue_settle(struct queue *queue, struct place place, enum verdict verdict) {
    meter_add(&queue->destination.meter, COUNT_ACK, verdict == VERDICT_ACK);
    queue->out_count--;
    queue->out_bytes -= slot_at(place)->body_size;
    if (likely(verdict <= VERDICT_ACK) || queue->deleted)
        lane_settle(place);
    else if (verdict != VERDICT_REJECT)
        requeue(queue, place);
    else
        dead_letter(queue, place, DEATH_REJECTED);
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

void queue_remove(struct queue *queue, struct place place) {
    struct lane *lane = place.page->lane;
    queue->ready_count--;
    queue->ready_bytes -= slot_at(place)->body_size;
    lane_remove(place);
    if (!lane_is_empty(lane))
        watch_expiry(queue, place_expiry_ms(lane_head(lane)));
}

void queue_flow_apply_options(struct queue *queue) {
    const struct queue_options *options = &queue->options;
    queue->is_limited = options->max_length != UNLIMITED || options->max_bytes != UNLIMITED;
    if (queue->ready_count > 0)
        work_schedule(queue);
}

void queue_flow_init(struct queue *queue) {
    const struct queue_options *options = &queue->options;
    queue_flow_apply_options(queue);
    queue->lane_count = options->type == QUEUE_QUORUM ? 2 : (uint16_t)(options->max_priority + 1);
    queue->lanes = memory_alloc(queue->lane_count * sizeof(struct lane));
    for (size_t i = 0; i < queue->lane_count; i++)
        lane_init(&queue->lanes[i], queue, (uint64_t)queue->definition.id << LANE_BITS | i);
    queue->destination.meter.gauges[GAUGE_READY] = &queue->ready_count;
    queue->destination.meter.gauges[GAUGE_UNACKNOWLEDGED] = &queue->out_count;
    queue->expiry_due_ms = NEVER;
    timer_init(&queue->expiry_timer, on_expiry);
    list_init(&queue->work_link);
}

void queue_finish_recovery(struct queue *queue) {
    for (size_t i = 0; i < queue->lane_count; i++) {
        queue->ready_count += lane_finish_recovery(&queue->lanes[i]);
        queue->ready_bytes += (int64_t)queue->lanes[i].log.kept_bytes;
    }
    queue->top_lane = (uint8_t)(queue->lane_count - 1);
    if (!queue->is_bucket)
        on_expiry(&queue->expiry_timer);
}

void queue_clear(struct queue *queue) {
    if (queue->ready_count > 0)
        meter_watch_gauges(&queue->destination.meter);
    for (size_t i = 0; i < queue->lane_count; i++)
        lane_clear(&queue->lanes[i]);
    queue->ready_count = 0;
    queue->ready_bytes = 0;
    queue->expiry_due_ms = NEVER;
    timer_stop(&queue->expiry_timer);
    list_remove(&queue->work_link);
}
