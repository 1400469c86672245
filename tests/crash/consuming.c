#include "consuming.h"

#include "faults.h"
#include "machine.h"
#include "model.h"
#include "schedule.h"
#include "volume.h"

enum { PATIENCE_MS = 5000, HOARDING_CHANNEL = 2, DRAIN_PREFETCH = 64, QUIET_MS = 2500 };

static struct subscription {
    uint16_t channel; /* 0 if there is none */
    bool no_ack;
} subscriptions[SOURCES];

/* By channel, less one; in the order of their tags. */
static struct holdings {
    size_t count;
    struct holding {
        uint64_t tag;
        uint16_t id;
        uint8_t source;
    } items[MESSAGES_MAX * QUEUES];
} holdings[PEER_CHANNELS];

static size_t no_ack_rarity;
static size_t refusal_rarity;

static bool is_usable(size_t source) {
    const struct fact *fact = &model->exists[source % QUEUES];
    return fact->holds && fact_is_answered(fact) &&
           (source < QUEUES || model->kinds[source - QUEUES].dead_letters);
}

static uint16_t any_channel(void) {
    return one_in(5) ? HOARDING_CHANNEL : 1;
}

void insist_on_service(const struct peer *peer) {
    if (schedule_await(peer, PATIENCE_MS))
        return;
    faults_stop();
    volume_enlarge();
    expect(schedule_await(peer, PATIENCE_MS), "the %s is not served, though the disk is well",
           peer == &producer ? "producer" : "consumer");
}

/* Taking */

static void on_arrival(const struct arrival *arrival) {
    struct holdings *held = &holdings[arrival->channel - 1];
    size_t id = model_deliver(arrival);
    if (!arrival->no_ack)
        held->items[held->count++] =
            (struct holding){arrival->tag, (uint16_t)id, (uint8_t)arrival->subject};
}

static void on_taker_done(const struct request *request, UNUSED const struct method *answer) {
    model->no_ack_takers[request->subject] -= request->no_ack;
}

static void subscribe(size_t source, struct subscription subscription, size_t prefetch) {
    if (!is_usable(source) || subscriptions[source].channel)
        return;
    subscriptions[source] = subscription;
    model->no_ack_takers[source] += subscription.no_ack;
    peer_ask(&consumer, subscription.channel, (struct method){BASIC_QOS, .numbers = {0, prefetch}},
             (struct request){0});
    peer_ask(&consumer, subscription.channel,
             (struct method){BASIC_CONSUME, subscription.no_ack ? CONSUME_NO_ACK : 0,
                             .texts = {source_name(source), peer_tag(source, subscription.no_ack)}},
             (struct request){0});
}

void subscribe_one(void) {
    struct subscription subscription = {.channel = any_channel()};
    subscription.no_ack = one_in(no_ack_rarity);
    size_t prefetch = any_scale(1, 256);
    subscribe(any_below(SOURCES), subscription, prefetch);
}

static void cancel(size_t source) {
    struct subscription *subscription = &subscriptions[source];
    if (subscription->channel)
        peer_ask(&consumer, subscription->channel,
                 (struct method){BASIC_CANCEL, .texts = {peer_tag(source, subscription->no_ack)}},
                 (struct request){on_taker_done, source, .no_ack = subscription->no_ack});
    subscription->channel = 0;
}

void cancel_one(void) {
    cancel(any_below(SOURCES));
}

void get_some(void) {
    size_t source = any_below(SOURCES);
    for (size_t left = any_scale(1, 8); left > 0 && is_usable(source); left--) {
        bool no_ack = one_in(no_ack_rarity);
        model->no_ack_takers[source] += no_ack;
        peer_ask(
            &consumer, any_channel(),
            (struct method){BASIC_GET, no_ack ? GET_NO_ACK : 0, .texts = {source_name(source)}},
            (struct request){on_taker_done, source, .no_ack = no_ack});
    }
}

bool consumer_leave(size_t queue) {
    if (!is_usable(queue))
        return false;
    cancel(queue);
    /* Its answer shows that the settlements before it have been handled. */
    peer_ask(&consumer, 1, (struct method){.id = BASIC_QOS}, (struct request){0});
    insist_on_service(&consumer);
    return true;
}

/* Settling */

/* Settles the one at `last`, and with `multiple` those before it. See model_settle for `places`. */
static bool settle(uint16_t channel, size_t last, bool multiple, unsigned places) {
    struct holdings *held = &holdings[channel - 1];
    size_t first = multiple ? 0 : last;
    for (size_t i = first; i <= last; i++) {
        if (!fact_is_answered(&model->exists[held->items[i].source % QUEUES]))
            return false;
    }
    uint8_t flags = (multiple ? ACK_MULTIPLE : 0) | (places == QUEUED ? NACK_REQUEUE : 0);
    peer_tell(&consumer, channel,
              (struct method){places == GONE ? BASIC_ACK : BASIC_NACK, flags,
                              .numbers = {held->items[last].tag}});
    for (size_t i = first; i <= last; i++)
        model_settle(held->items[i].id, held->items[i].source, places);
    memmove(&held->items[first], &held->items[last + 1],
            (held->count - last - 1) * sizeof(struct holding));
    held->count -= last + 1 - first;
    return true;
}

void settle_some(void) {
    uint16_t channel = one_in(20) ? HOARDING_CHANNEL : 1;
    const struct holdings *held = &holdings[channel - 1];
    for (size_t left = any_scale(1, 32); left > 0 && held->count > 0; left--) {
        unsigned places = one_in(2) ? QUEUED : DEAD;
        places = one_in(refusal_rarity) ? places : GONE;
        size_t last = one_in(3) ? 0 : any_below(held->count);
        settle(channel, last, one_in(16), places);
    }
}

static bool acknowledge_all(void) {
    bool any = false;
    for (size_t channel = 1; channel <= PEER_CHANNELS; channel++) {
        const struct holdings *held = &holdings[channel - 1];
        if (held->count > 0 && settle(channel, held->count - 1, true, GONE))
            any = true;
    }
    return any;
}

static void subscribe_all(size_t prefetch) {
    for (size_t source = 0; source < SOURCES; source++)
        subscribe(source, (struct subscription){.channel = 1}, prefetch);
}

void consume_briskly(void) {
    subscribe_all(any_scale(1, DRAIN_PREFETCH));
    for (size_t left = any_scale(4, 256); left > 0; left--) {
        schedule_turn();
        acknowledge_all();
    }
    for (size_t source = 0; source < SOURCES; source++)
        cancel(source);
}

void consume_everything(void) {
    subscribe_all(any_scale(1, DRAIN_PREFETCH));
    do {
        do
            schedule_until_idle();
        while (acknowledge_all());
        schedule_pass(QUIET_MS);
    } while (acknowledge_all());
}

void consuming_start(void) {
    no_ack_rarity = one_in(2) ? any_scale(2, 16) : SIZE_MAX;
    refusal_rarity = any_scale(1, 32);
    consumer.on_arrival = on_arrival;
}
