#include "model.h"

#include <stdio.h>

#include "amqp/table.h"
#include "base/clock.h"
#include "base/log.h"
#include "machine.h"
#include "schedule.h"
#include "store/store.h"

static const struct queue_kind all_kinds[] = {
    {0},
    {0},
    {0},
    {.transient = true},
    {.quorum = true},
    {.max_priority = 3},
    {.ttl_ms = 3000},
    {.dead_letters = true},
    {.dead_letters = true, .ttl_ms = 500},
    {.dead_letters = true, .max_length = 40},
    {.dead_letters = true, .max_length = 10, .max_priority = 2},
    {.dead_letters = true, .quorum = true, .delivery_limit = 2},
};

struct model *model;

static uint8_t noise[MESSAGES_MAX + BODY_BYTES_MAX];
/* In this life: the id below which all of a lane's messages have had their turn. */
static size_t frontiers[QUEUES][PRIORITIES];
/* In this life: the consumer's request whose answer shows that a copy is back in its place. */
static uint32_t requeued_by[MESSAGES_MAX][QUEUES];

void model_reset(void) {
    memset(model->copies, 0, model->message_count * sizeof model->copies[0]);
    memset(model, 0, offsetof(struct model, messages));
    for (size_t queue = 0; queue < QUEUES; queue++)
        model->kinds[queue] = all_kinds[any_below(COUNT_OF(all_kinds))];
    for (size_t i = 0; i < sizeof noise; i++)
        noise[i] = (uint8_t)any_number();
}

static struct bytes numbered(char storage[16], const char *kind, size_t number) {
    (void)snprintf(storage, 16, "%s-%u", kind, (unsigned)number % 100);
    return bytes_of(storage);
}

struct bytes source_name(size_t source) {
    static char names[SOURCES][16];
    return numbered(names[source], source < QUEUES ? "queue" : "dead", source % QUEUES);
}

struct bytes destination_name(size_t destination) {
    static char names[DESTINATIONS][16];
    return destination < QUEUES ? source_name(destination)
                                : numbered(names[destination], "exchange", destination - QUEUES);
}

bool destination_is_durable(size_t destination) {
    return destination < QUEUES ? !model->kinds[destination].transient
                                : destination != TRANSIENT_EXCHANGE;
}

struct bytes model_body(size_t id) {
    return (struct bytes){noise + id, model->messages[id].body_size};
}

size_t model_lane(size_t id, size_t queue) {
    const struct queue_kind *kind = &model->kinds[queue];
    uint8_t priority = model->messages[id].priority;
    return kind->quorum                    ? priority > 4
           : priority < kind->max_priority ? priority
                                           : kind->max_priority;
}

bool model_is_kept(size_t id, size_t queue) {
    return destination_is_durable(queue) &&
           (model->messages[id].persistent || model->kinds[queue].quorum);
}

int64_t model_ttl_ms(size_t id, size_t queue) {
    int64_t own_ms = model->messages[id].ttl_ms;
    int64_t queue_ms = model->kinds[queue].ttl_ms;
    return own_ms && (own_ms < queue_ms || !queue_ms) ? own_ms : queue_ms;
}

unsigned model_reachable(size_t id, size_t queue, unsigned places) {
    const struct queue_kind *kind = &model->kinds[queue];
    int64_t ttl_ms = model_ttl_ms(id, queue);
    bool may_drop = kind->max_length || kind->delivery_limit ||
                    (ttl_ms && clock_wall_ms >= model->messages[id].sent_at_ms + ttl_ms);
    if (places & QUEUED && may_drop)
        places |= kind->dead_letters ? DEAD : GONE;
    return places;
}

static uint64_t number_in(const struct arrival *arrival, enum property property) {
    const struct properties *properties = &arrival->properties;
    return properties_have(properties, property) ? load_number(properties->values[property]) : 0;
}

size_t model_identify(const struct arrival *arrival) {
    size_t id = number_in(arrival, PROPERTY_TIMESTAMP);
    expect(id < model->message_count, "message %zu is invented", id);
    const struct sent_message *sent = &model->messages[id];
    expect(bytes_equal(arrival->body, model_body(id)) &&
               number_in(arrival, PROPERTY_PRIORITY) == sent->priority &&
               number_in(arrival, PROPERTY_DELIVERY_MODE) == 1U + sent->persistent,
           "message %zu is corrupted", id);
    log_info("client: got message %zu from %.*s", id, BYTES_ARGS(source_name(arrival->subject)));
    return id;
}

unsigned model_check_deliveries(const struct arrival *arrival, size_t id, unsigned known,
                                bool exactly) {
    struct field field;
    int64_t told = arrival->redelivered;
    if (!model->kinds[arrival->subject].quorum)
        known = known > 0;
    else if (told)
        expect(table_find(arrival->properties.values[PROPERTY_HEADERS], BYTES("x-delivery-count"),
                          &field) &&
                   field_to_integer(field, &told),
               "message %zu has no delivery count", id);
    expect(exactly ? told == known : told >= known,
           "message %zu in queue-%zu tells of %ld earlier deliveries, and not of %u", id,
           arrival->subject, told, known);
    return (unsigned)told;
}

/* Events */

static void move(struct copy *copy, unsigned places) {
    copy->now = (uint8_t)places;
    copy->after_crash |= places;
}

static void route(size_t destination, bool reached[DESTINATIONS]) {
    if (reached[destination] || !model->exists[destination].holds)
        return;
    reached[destination] = true;
    for (size_t next = 0; destination >= QUEUES && next < DESTINATIONS; next++) {
        if (model->bound[destination - QUEUES][next].holds)
            route(next, reached);
    }
}

void model_publish(size_t id, size_t destination, enum role role) {
    bool reached[DESTINATIONS] = {0};
    route(destination, reached);
    for (size_t queue = 0; queue < QUEUES; queue++) {
        if (reached[queue])
            model->copies[id][queue] = (struct copy){QUEUED, QUEUED, .role = role};
    }
}

void model_confirm(size_t id, bool accepted) {
    model->messages[id].accepted_by_ms = clock_wall_ms;
    if (accepted)
        return;
    expect(model->messages[id].body_size > store.tuning.batch_bytes, "message %zu is refused", id);
    memset(model->copies[id], 0, sizeof model->copies[id]);
}

/* The lane has come to a later message. */
static void pass_over(size_t id, size_t queue) {
    struct copy *copy = &model->copies[id][queue];
    const struct sent_message *sent = &model->messages[id];
    unsigned places = model_reachable(id, queue, copy->now) & ~QUEUED;
    if (!sent->accepted_by_ms && sent->body_size > store.tuning.batch_bytes)
        places |= GONE; /* its nack may be on the way */
    expect(places, "message %zu in queue-%zu is lost or overtaken", id, queue);
    move(copy, places);
}

static void check_order(size_t id, size_t queue) {
    size_t lane = model_lane(id, queue);
    size_t *frontier = &frontiers[queue][lane];
    size_t first_returning = id;
    for (size_t at = *frontier; at < id; at++) {
        const struct copy *copy = &model->copies[at][queue];
        if (!(copy->now & QUEUED) || copy->held || model_lane(at, queue) != lane)
            continue;
        if (requeued_by[at][queue] <= consumer.answered)
            pass_over(at, queue);
        else if (first_returning == id)
            first_returning = at;
    }
    *frontier = first_returning > *frontier ? first_returning : *frontier;
}

static void note_requeue(size_t id, size_t queue) {
    size_t *frontier = &frontiers[queue][model_lane(id, queue)];
    *frontier = id < *frontier ? id : *frontier;
    requeued_by[id][queue] = (uint32_t)consumer.asked + 1;
}

size_t model_deliver(const struct arrival *arrival) {
    size_t id = model_identify(arrival);
    size_t queue = arrival->subject % QUEUES;
    unsigned place = arrival->subject < QUEUES ? QUEUED : DEAD;
    struct copy *copy = &model->copies[id][queue];
    expect(!copy->held && model_reachable(id, queue, copy->now) & place,
           "message %zu should not be in %.*s", id, BYTES_ARGS(source_name(arrival->subject)));
    if (place == QUEUED) {
        check_order(id, queue);
        copy->deliveries =
            1 + model_check_deliveries(arrival, id, copy->deliveries, !copy->deliveries_unknown);
        copy->deliveries_unknown = false;
        if (!schedule_leases_are_in_doubt())
            copy->promised_deliveries = copy->deliveries;
    }
    move(copy, arrival->no_ack ? GONE : place);
    copy->held = !arrival->no_ack;
    return id;
}

void model_settle(size_t id, size_t source, unsigned places) {
    struct copy *copy = &model->copies[id][source % QUEUES];
    copy->held = false;
    if (places == QUEUED && source < QUEUES)
        note_requeue(id, source);
    if (places == QUEUED || copy->now == GONE)
        return;
    move(copy, source < QUEUES && model->kinds[source].dead_letters ? places : GONE);
}

void model_commit(void) {
    for (size_t id = 0; id < model->message_count; id++) {
        for (struct copy *copy = model->copies[id]; copy < model->copies[id] + QUEUES; copy++) {
            if (copy->role == ROLE_ACKED)
                *copy = (struct copy){.now = GONE, .after_crash = GONE};
            if (copy->role == ROLE_PUBLISHED)
                model_confirm(id, true);
            copy->role = ROLE_NONE;
        }
    }
}

void model_begin_clearing(size_t queue, bool deleting) {
    for (size_t id = 0; id < model->message_count; id++) {
        struct copy *copy = &model->copies[id][queue];
        /* A deletion also takes the dead letters that have not left yet. */
        if (deleting ? copy->after_crash & QUEUED : copy->now & QUEUED && !copy->held)
            copy->after_crash |= GONE;
    }
}

void model_end_clearing(size_t queue, size_t end, bool deleting) {
    for (size_t id = 0; id < end; id++) {
        struct copy *copy = &model->copies[id][queue];
        if (copy->now & QUEUED && (deleting || !copy->held))
            move(copy, copy->held ? GONE : (model_reachable(id, queue, copy->now) & DEAD) | GONE);
        /* A purge leaves alone what is on its way as a dead letter. */
        if (deleting || !(copy->after_crash & DEAD || copy->held))
            copy->after_crash &= ~QUEUED;
    }
}

void model_stop_cleanly(void) {
    model->counts_are_exact = true;
    for (size_t id = 0; id < model->message_count; id++) {
        for (struct copy *copy = model->copies[id]; copy < model->copies[id] + QUEUES; copy++) {
            copy->after_crash &= copy->now | GONE;
            copy->promised_deliveries = copy->deliveries;
        }
    }
}

void model_check_drained(void) {
    for (size_t id = 0; id < model->message_count; id++) {
        for (size_t queue = 0; queue < QUEUES; queue++) {
            unsigned places = model_reachable(id, queue, model->copies[id][queue].now);
            expect(!places || places & GONE, "message %zu in queue-%zu never came", id, queue);
        }
    }
}
