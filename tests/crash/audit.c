#include "audit.h"

#include <stdlib.h>

#include "base/log.h"
#include "broker/binding.h"
#include "broker/queue.h"
#include "faults.h"
#include "machine.h"
#include "model.h"
#include "schedule.h"
#include "volume.h"

static struct finding {
    uint8_t place;
    uint16_t deliveries;
} findings[MESSAGES_MAX][QUEUES];

static uint64_t declared_counts[SOURCES];
static uint64_t drained_counts[SOURCES];
static size_t lane_ends[QUEUES][PRIORITIES];
static size_t lanes_done[QUEUES]; /* of a priority queue, from the highest down */
static bool transaction_happened;
static bool transaction_did_not;

/* Definitions */

static struct destination *find_queue(size_t source) {
    return destination_find(vhost_find(BYTES("/")), DESTINATION_QUEUE, source_name(source));
}

static struct destination *find(size_t destination) {
    return destination < QUEUES ? find_queue(destination)
                                : destination_find(vhost_find(BYTES("/")), DESTINATION_EXCHANGE,
                                                   destination_name(destination));
}

static void check_fact(struct fact *fact, bool found, bool durable, const char *what,
                       size_t destination) {
    expect(durable ? found == fact->holds || !fact_is_answered(fact) : !found, "%s %.*s is %s",
           what, BYTES_ARGS(destination_name(destination)), found ? "back" : "lost");
    *fact = (struct fact){found, 0, fact->rank};
}

static void check_bindings(size_t source) {
    struct fact *facts = model->bound[source - QUEUES];
    struct exchange *exchange = exchange_of(find(source));
    struct list none = LIST_EMPTY_AT(none);
    bool found[DESTINATIONS] = {0};
    uint64_t rank = 0;
    list_for_each (link, exchange ? &exchange->bindings : &none) {
        const struct binding *binding = CONTAINER_OF(link, struct binding, source_link);
        size_t to = 0;
        while (find(to) != binding->destination)
            expect(++to < DESTINATIONS, "a binding is invented");
        found[to] = true;
        if (facts[to].holds && fact_is_answered(&facts[to])) {
            expect(facts[to].rank > rank, "bindings are out of order");
            rank = facts[to].rank;
        }
        facts[to].rank = ++model->last_rank;
    }
    for (size_t to = 0; to < DESTINATIONS; to++)
        check_fact(&facts[to], found[to],
                   destination_is_durable(source) && destination_is_durable(to), "a binding to",
                   to);
}

static void check_definitions(void) {
    for (size_t at = 0; at < DESTINATIONS; at++) {
        check_fact(&model->exists[at], find(at), destination_is_durable(at), "the definition of",
                   at);
        if (at >= QUEUES)
            check_bindings(at);
    }
}

/* Draining */

static void check_order(size_t id, size_t queue) {
    size_t lane = model_lane(id, queue);
    expect(id >= lane_ends[queue][lane] && lanes_done[queue] < PRIORITIES - lane,
           "message %zu in queue-%zu is out of order", id, queue);
    lane_ends[queue][lane] = id + 1;
    if (!model->kinds[queue].quorum)
        lanes_done[queue] = PRIORITIES - 1 - lane;
}

static void on_arrival(const struct arrival *arrival) {
    size_t id = model_identify(arrival);
    size_t queue = arrival->subject % QUEUES;
    const struct copy *copy = &model->copies[id][queue];
    struct finding *finding = &findings[id][queue];
    expect(!finding->place, "message %zu of queue-%zu is doubled", id, queue);
    finding->place = arrival->subject < QUEUES ? QUEUED : DEAD;
    drained_counts[arrival->subject]++;
    if (finding->place == DEAD)
        return;
    check_order(id, queue);
    finding->deliveries =
        model_check_deliveries(arrival, id, copy->promised_deliveries,
                               model->counts_are_exact && !copy->deliveries_unknown);
    int64_t ttl_ms = model_ttl_ms(id, queue);
    int64_t accepted_by_ms = model->messages[id].accepted_by_ms;
    expect(!ttl_ms || !accepted_by_ms || clock_wall_ms <= accepted_by_ms + ttl_ms,
           "message %zu in queue-%zu has outlived its time", id, queue);
}

static void on_declared(const struct request *request, const struct method *answer) {
    declared_counts[request->subject] = answer->numbers[0];
}

static void drain(size_t first_source) {
    for (size_t source = first_source; source < first_source + QUEUES; source++) {
        if (!find_queue(source))
            continue;
        struct bytes name = source_name(source);
        peer_ask(&consumer, 1, (struct method){QUEUE_DECLARE, DECLARE_PASSIVE, .texts = {name}},
                 (struct request){on_declared, .subject = source});
        peer_ask(
            &consumer, 1,
            (struct method){BASIC_CONSUME, CONSUME_NO_ACK, .texts = {name, peer_tag(source, true)}},
            (struct request){0});
    }
    schedule_until_idle();
    expect(peer_is_served(&consumer), "the recovered broker does not answer");
}

/* Copies */

static void note_transaction(const struct copy *copy, unsigned found, bool may_be_gone) {
    if (copy->role == ROLE_NONE || (found == GONE && may_be_gone))
        return;
    bool happened = (found == GONE) == (copy->role == ROLE_ACKED);
    transaction_happened |= happened;
    transaction_did_not |= !happened;
    expect(!transaction_happened || !transaction_did_not, "a transaction is torn");
}

/* Returns whether the broker may have dropped it from its queue since the recovery. */
static bool check_copy(size_t id, size_t queue) {
    struct copy *copy = &model->copies[id][queue];
    const struct finding *finding = &findings[id][queue];
    unsigned found = finding->place ? finding->place : GONE;
    unsigned before = copy->after_crash && model_is_kept(id, queue) ? copy->after_crash : GONE;
    unsigned allowed = model_reachable(id, queue, before);
    if ((allowed & QUEUED && model->no_ack_takers[queue]) ||
        (allowed & DEAD && model->no_ack_takers[QUEUES + queue]))
        allowed |= GONE;
    note_transaction(copy, found, allowed & GONE);
    if (!model->messages[id].accepted_by_ms || copy->role == ROLE_ACKED)
        allowed |= GONE;
    expect(found & allowed, "message %zu of queue-%zu is %s", id, queue,
           found == GONE   ? "lost"
           : found == DEAD ? "a dead letter, and should not be"
                           : "there, and should not be");

    bool just_dropped =
        found != QUEUED && before & QUEUED && model_reachable(id, queue, QUEUED) & found;
    uint8_t places = just_dropped ? found | QUEUED : found;
    uint16_t deliveries = just_dropped ? copy->promised_deliveries : finding->deliveries;
    *copy = (struct copy){places, places, .deliveries_unknown = just_dropped,
                          .deliveries = deliveries, .promised_deliveries = deliveries};
    return just_dropped;
}

static void check_counts(size_t source, uint64_t dropped_most) {
    const struct queue *queue = queue_of(find_queue(source));
    expect(declared_counts[source] - drained_counts[source] <= dropped_most,
           "%.*s told of %lu messages, and had %lu", BYTES_ARGS(source_name(source)),
           declared_counts[source], drained_counts[source]);
    expect(!queue || (queue->ready_count == 0 && queue->ready_bytes == 0),
           "%.*s is drained, but counts %ld messages of %ld bytes", BYTES_ARGS(source_name(source)),
           queue->ready_count, queue->ready_bytes);
}

static void check_copies(void) {
    uint64_t dropped[SOURCES] = {0};
    for (size_t id = 0; id < model->message_count; id++) {
        for (size_t queue = 0; queue < QUEUES; queue++) {
            if (model->copies[id][queue].after_crash & ~GONE || findings[id][queue].place)
                dropped[queue] += check_copy(id, queue);
        }
        if (!model->messages[id].accepted_by_ms)
            model->messages[id].accepted_by_ms = clock_wall_ms;
    }
    for (size_t source = 0; source < SOURCES; source++)
        check_counts(source, dropped[source]);
}

static void run_audit(void) {
    log_info("audit: begins");
    volume_detach();
    faults_stop();
    check_definitions();
    consumer.on_arrival = on_arrival;
    schedule_start();
    drain(0);
    drain(QUEUES);
    check_copies();
    model->answered = 0;
    model->counts_are_exact = false;
    memset(model->no_ack_takers, 0, sizeof model->no_ack_takers);
    log_info("audit: ends");
}

void audit(void) {
    if (run_apart(run_audit) != ENDED_CLEANLY)
        exit(ENDED_FAILING);
}
