#include "producing.h"

#include <stdio.h>

#include "amqp/table.h"
#include "base/clock.h"
#include "consuming.h"
#include "machine.h"
#include "model.h"
#include "schedule.h"

enum {
    CONFIRMED_CHANNEL = 1,
    TRANSACTED_CHANNEL = 2,
    /* A transaction stays below the size at which a full disk refuses it. */
    TRANSACTED_MESSAGES_MAX = 4,
    SMALL_BODY_BYTES_MAX = 128,
    UNCONFIRMED_MAX = 300,
    FLOOD_BURSTS = 200,
    PATIENCE_MS = 300,
    DECLARE_NO_WAIT = 1 << 4,
    BIND_NO_WAIT = 1 << 0,
};

#define ROUTING_KEY BYTES("key")

/* By delivery tag, less one. */
static struct {
    size_t id;
    bool answered;
} published[MESSAGES_MAX];
static size_t published_count;
static size_t answered_count; /* all below this are */

static struct {
    size_t body_bytes_max;
    size_t burst_max;
    size_t transient_sixteenths;
    bool has_priorities;
    bool has_expiry;
} habits;

/* Definitions */

static void on_answer(UNUSED const struct request *request, UNUSED const struct method *answer) {
    model->answered = producer.answered;
}

static void set_fact(struct fact *fact, bool holds) {
    if (fact->holds != holds)
        *fact = (struct fact){holds, producer.asked + 1, ++model->last_rank};
}

/* If the change was made before without an answer, the answer to its repetition has to wait. */
static void ask_change(struct method method, uint8_t no_wait_flag) {
    struct method silent = method;
    silent.flags |= no_wait_flag;
    if (no_wait_flag && one_in(4))
        peer_tell(&producer, CONFIRMED_CHANNEL, silent);
    peer_ask(&producer, CONFIRMED_CHANNEL, method, (struct request){.answered = on_answer});
}

static void put_limit(struct buffer *table, const char *name, int64_t value) {
    if (value != 0)
        table_put_number(table, bytes_of(name), FIELD_INT64, (uint64_t)value);
}

static void declare_queue(size_t source, struct queue_kind kind) {
    struct buffer table = {0};
    put_limit(&table, "x-max-priority", kind.max_priority);
    put_limit(&table, "x-max-length", kind.max_length);
    put_limit(&table, "x-message-ttl", kind.ttl_ms);
    if (kind.quorum) {
        table_put_text(&table, BYTES("x-queue-type"), BYTES("quorum"));
        put_limit(&table, "x-delivery-limit", kind.delivery_limit ? kind.delivery_limit : -1);
    }
    if (kind.dead_letters) {
        declare_queue(QUEUES + source, (struct queue_kind){.quorum = kind.quorum});
        table_put_text(&table, BYTES("x-dead-letter-exchange"), BYTES(""));
        table_put_text(&table, BYTES("x-dead-letter-routing-key"), source_name(QUEUES + source));
    }
    if (source < QUEUES)
        set_fact(&model->exists[source], true);
    ask_change((struct method){QUEUE_DECLARE, kind.transient ? 0 : DECLARE_DURABLE,
                               .texts = {source_name(source)}, .table = buffer_bytes(&table)},
               DECLARE_NO_WAIT);
    buffer_free(&table);
}

void declare(size_t destination) {
    static const char *const types[EXCHANGES] = {"fanout", "topic", "direct"};
    if (destination < QUEUES) {
        declare_queue(destination, model->kinds[destination]);
        return;
    }
    set_fact(&model->exists[destination], true);
    ask_change((struct method){EXCHANGE_DECLARE,
                               destination_is_durable(destination) ? DECLARE_DURABLE : 0,
                               .texts = {destination_name(destination),
                                         bytes_of(types[destination - QUEUES])}},
               DECLARE_NO_WAIT);
}

void declare_one(void) {
    declare(any_below(DESTINATIONS));
}

void rebind_one(void) {
    size_t source = QUEUES + any_below(EXCHANGES);
    size_t to = any_below(DESTINATIONS);
    bool binds = !one_in(3);
    if (!model->exists[source].holds || !model->exists[to].holds)
        return;
    uint32_t id = to < QUEUES ? (binds ? QUEUE_BIND : QUEUE_UNBIND)
                              : (binds ? EXCHANGE_BIND : EXCHANGE_UNBIND);
    set_fact(&model->bound[source - QUEUES][to], binds);
    ask_change(
        (struct method){id, .texts = {destination_name(to), destination_name(source), ROUTING_KEY}},
        id == QUEUE_UNBIND ? 0 : BIND_NO_WAIT);
}

static void on_cleared(const struct request *request, const struct method *answer) {
    on_answer(request, answer);
    model_end_clearing(request->subject, request->detail, answer->id == QUEUE_DELETE_OK);
}

/* The consumer leaves the queue alone until the answer has come. */
static void clear(size_t queue, uint32_t method_id) {
    model->exists[queue].changed_by = producer.asked + 1;
    model_begin_clearing(queue, method_id == QUEUE_DELETE);
    peer_ask(&producer, CONFIRMED_CHANNEL,
             (struct method){method_id, .texts = {source_name(queue)}},
             (struct request){on_cleared, queue, .detail = model->message_count});
}

void purge_one(void) {
    size_t queue = any_below(QUEUES);
    if (consumer_leave(queue))
        clear(queue, QUEUE_PURGE);
}

void delete_one(void) {
    size_t doomed = any_below(DESTINATIONS);
    if (doomed < QUEUES && !consumer_leave(doomed))
        return;
    set_fact(&model->exists[doomed], false);
    for (size_t source = QUEUES; source < DESTINATIONS; source++) {
        for (size_t to = 0; to < DESTINATIONS; to++) {
            if (source == doomed || to == doomed)
                set_fact(&model->bound[source - QUEUES][to], false);
        }
    }
    if (doomed < QUEUES)
        clear(doomed, QUEUE_DELETE);
    else
        ask_change((struct method){EXCHANGE_DELETE, .texts = {destination_name(doomed)}}, 0);
    if (!one_in(3))
        declare(doomed);
}

/* Messages */

static size_t compose(size_t body_bytes_max) {
    model->messages[model->message_count] = (struct sent_message){
        .sent_at_ms = clock_wall_ms,
        .body_size = (uint16_t)(any_scale(1, body_bytes_max) - 1),
        .ttl_ms = habits.has_expiry && one_in(8) ? (uint16_t)any_scale(16, 16384) : 0,
        .priority = habits.has_priorities ? (uint8_t)any_below(PRIORITIES) : 0,
        .persistent = any_below(16) >= habits.transient_sixteenths,
    };
    return model->message_count++;
}

/* The id travels as the timestamp, so that a body may be empty. */
static void send_message(uint16_t channel, size_t id, size_t destination) {
    const struct sent_message *sent = &model->messages[id];
    struct properties properties = {0};
    uint8_t mode = 1 + sent->persistent;
    uint8_t timestamp[8];
    char expiration[8];
    store_64(timestamp, id);
    (void)snprintf(expiration, sizeof expiration, "%u", sent->ttl_ms);
    properties_set(&properties, PROPERTY_DELIVERY_MODE, (struct bytes){&mode, 1});
    properties_set(&properties, PROPERTY_PRIORITY, (struct bytes){&sent->priority, 1});
    properties_set(&properties, PROPERTY_TIMESTAMP, (struct bytes){timestamp, sizeof timestamp});
    if (sent->ttl_ms)
        properties_set(&properties, PROPERTY_EXPIRATION, bytes_of(expiration));
    struct bytes name = destination_name(destination);
    struct method method = {BASIC_PUBLISH, .numbers = {id}, .texts = {name, ROUTING_KEY}};
    if (destination < QUEUES)
        method = (struct method){BASIC_PUBLISH, .numbers = {id}, .texts = {BYTES(""), name}};
    peer_tell(&producer, channel, method);
    peer_put_content(&producer, channel, &properties, model_body(id));
    model_publish(id, destination, channel == TRANSACTED_CHANNEL ? ROLE_PUBLISHED : ROLE_NONE);
}

static size_t any_target(void) {
    size_t destination = one_in(3) ? QUEUES + any_below(EXCHANGES) : any_below(QUEUES);
    return model->exists[destination].holds ? destination : any_below(QUEUES);
}

static void publish(size_t destination, size_t body_bytes_max) {
    if (model->message_count == MESSAGES_MAX || producer.unconfirmed == UNCONFIRMED_MAX)
        return;
    size_t id = compose(body_bytes_max);
    published[published_count++].id = id;
    producer.unconfirmed++;
    send_message(CONFIRMED_CHANNEL, id, destination);
}

void publish_some(void) {
    size_t destination = any_target();
    for (size_t left = 1 + any_below(habits.burst_max); left > 0; left--)
        publish(destination, one_in(100) ? BODY_BYTES_MAX : habits.body_bytes_max);
}

void publish_everywhere(void) {
    for (size_t left = QUEUES * any_scale(2, 16); left > 0; left--)
        publish(left % QUEUES, SMALL_BODY_BYTES_MAX);
}

void publish_flood(void) {
    habits.body_bytes_max = BODY_BYTES_MAX / 4;
    habits.burst_max = 8;
    for (size_t i = 0; i < FLOOD_BURSTS && schedule_await(&producer, PATIENCE_MS); i++)
        publish_some();
}

static void on_confirm(const struct method *verdict) {
    size_t tag = verdict->numbers[0];
    expect(tag > 0 && tag <= published_count && !published[tag - 1].answered,
           "confirm %zu is not owed", tag);
    for (size_t i = verdict->flags & ACK_MULTIPLE ? answered_count : tag - 1; i < tag; i++) {
        if (published[i].answered)
            continue;
        published[i].answered = true;
        producer.unconfirmed--;
        model_confirm(published[i].id, verdict->id == BASIC_ACK);
    }
    while (answered_count < published_count && published[answered_count].answered)
        answered_count++;
}

/* Transactions */

static void on_arrival(const struct arrival *arrival) {
    model->copies[model_deliver(arrival)][arrival->subject].role = ROLE_ACKED;
    peer_tell(&producer, arrival->channel, (struct method){BASIC_ACK, .numbers = {arrival->tag}});
}

static void on_committed(const struct request *request, const struct method *answer) {
    on_answer(request, answer);
    model_commit();
}

void transact(void) {
    size_t queue = any_below(QUEUES);
    if (!schedule_await(&producer, 0))
        return;
    if (one_in(2) && consumer_leave(queue)) {
        for (size_t left = any_below(TRANSACTED_MESSAGES_MAX); left > 0; left--)
            peer_ask(&producer, TRANSACTED_CHANNEL,
                     (struct method){BASIC_GET, .texts = {source_name(queue)}},
                     (struct request){.subject = queue});
        insist_on_service(&producer);
    }
    for (size_t left = any_below(TRANSACTED_MESSAGES_MAX + 1);
         left > 0 && model->message_count < MESSAGES_MAX; left--) {
        size_t id = compose(SMALL_BODY_BYTES_MAX);
        send_message(TRANSACTED_CHANNEL, id, any_target());
    }
    peer_ask(&producer, TRANSACTED_CHANNEL, (struct method){.id = TX_COMMIT},
             (struct request){.answered = on_committed});
}

void producing_start(void) {
    habits.body_bytes_max = (size_t)32 << any_below(8);
    habits.burst_max = any_scale(1, 32);
    habits.transient_sixteenths = (size_t[]){0, 0, 2, 8, 14}[any_below(5)];
    habits.has_priorities = one_in(2);
    habits.has_expiry = one_in(4);
    producer.on_confirm = on_confirm;
    producer.on_arrival = on_arrival;
    peer_ask(&producer, CONFIRMED_CHANNEL, (struct method){.id = CONFIRM_SELECT},
             (struct request){0});
    peer_ask(&producer, TRANSACTED_CHANNEL, (struct method){.id = TX_SELECT}, (struct request){0});
    for (size_t destination = 0; destination < DESTINATIONS; destination++) {
        if (!model->exists[destination].holds && !one_in(8))
            declare(destination);
    }
    for (size_t left = model->message_count == 0 ? 2 * QUEUES : 2; left > 0; left--)
        rebind_one();
}
