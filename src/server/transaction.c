#include "server/transaction.h"

#include "broker/cache.h"
#include "broker/dead_letter.h"
#include "broker/effects.h"
#include "broker/keystore.h"
#include "broker/rejection.h"
#include "broker/storage.h"
#include "server/backpressure.h"
#include "server/publisher.h"
#include "server/settlement.h"
#include "server/subscription.h"

enum { SETTLEMENT_SIZE = 9 };

/* Holds its message and its queues. */
struct staged_publish {
    struct message *message;
    bool mandatory;
    bool is_undecided;
    struct routing *decided; /* in place of the queues, during the commit */
    size_t write_count;      /* to stores, by the extensions that decided */
    size_t queue_count;
    void *queues[];
};

static size_t staged_size(size_t queue_count) {
    return sizeof(struct staged_publish) + queue_count * sizeof(void *);
}

bool handle_tx_select(struct call *call) {
    struct channel *channel = call->channel;
    if (channel->confirms.selected)
        return error_set(call->error, REPLY_PRECONDITION_FAILED,
                         "cannot switch from confirm to tx mode");
    if (!channel->transaction)
        channel->transaction = memory_alloc_zeroed(sizeof *channel->transaction);
    return true;
}

bool transaction_add_publish(struct channel *channel, struct message *message,
                             const struct routing *routing, bool mandatory, struct error *error) {
    const struct vector *queues = routing->is_undecided ? &(struct vector){0} : &routing->queues;
    struct transaction *transaction = channel->transaction;
    size_t bytes = message_size(message) + staged_size(queues->count);
    if (transaction->bytes > 0 && transaction->bytes + bytes > broker.limits.memory_bytes / 2)
        return error_set(error, REPLY_PRECONDITION_FAILED,
                         "the transaction is too large: it may hold half of the memory limit, "
                         "which is %zu bytes",
                         (size_t)broker.limits.memory_bytes / 2);
    struct staged_publish *staged = memory_alloc(staged_size(queues->count));
    *staged = (struct staged_publish){.message = message_hold(message),
                                      .mandatory = mandatory,
                                      .is_undecided = routing->is_undecided,
                                      .queue_count = queues->count};
    for (size_t i = 0; i < queues->count; i++)
        staged->queues[i] = &queue_hold(queue_of(queues->items[i]))->destination;
    vector_push(&transaction->publishes, staged);
    transaction->bytes += bytes;
    backpressure_hold(channel->connection, bytes);
    return true;
}

void transaction_add_settlement(struct channel *channel, struct delivery *delivery,
                                enum verdict verdict) {
    delivery->staged = true;
    buffer_put_number(&channel->transaction->settlements, delivery->tag, 8);
    buffer_put_number(&channel->transaction->settlements, verdict, 1);
}

/* False if a queue refused it. */
static bool end_publish(struct channel *channel, struct staged_publish *staged, bool commit) {
    struct routing routing = {.queues.items = staged->queues};
    for (size_t i = 0; i < staged->queue_count; i++) {
        struct queue *queue = queue_of(staged->queues[i]);
        if (!queue->deleted)
            routing.queues.items[routing.queues.count++] = &queue->destination;
        queue_release(queue);
    }
    bool accepted = !commit || publisher_deliver(channel, staged->message,
                                                 staged->decided ? staged->decided : &routing,
                                                 staged->mandatory);
    if (staged->decided)
        routing_free(staged->decided);
    memory_free(staged->decided, sizeof routing);
    message_release(staged->message);
    memory_free(staged, staged_size(staged->queue_count));
    return accepted;
}

/* False if a queue refused a message. Writes to stores can be undone only from the last one back,
 * so when one with writes is refused, so is each later one with writes. */
static bool end_publishes(struct channel *channel, bool commit) {
    const struct vector *publishes = &channel->transaction->publishes;
    bool all_accepted = true;
    bool may_write = true;
    size_t kept_writes = 0;
    for (size_t i = 0; i < publishes->count; i++) {
        struct staged_publish *staged = publishes->items[i];
        size_t write_count = staged->write_count;
        bool accepted = end_publish(channel, staged, commit && (may_write || write_count == 0));
        all_accepted &= accepted;
        may_write &= accepted || write_count == 0;
        kept_writes += may_write ? write_count : 0;
    }
    if (!may_write)
        keystores_roll_back_to(kept_writes);
    effects_end(commit);
    return all_accepted;
}

/* False if a queue refused a message. */
static bool end_transaction(struct channel *channel, bool commit) {
    struct transaction *transaction = channel->transaction;
    bool accepted = end_publishes(channel, commit);
    int64_t floor_units = turn_units_left - EFFECTS_OVERDRAFT_UNITS;
    struct bytes rest = buffer_bytes(&transaction->settlements);
    for (struct bytes settlement; bytes_take(&rest, SETTLEMENT_SIZE, &settlement);) {
        struct delivery *delivery = unacked_find(&channel->unacked, load_64(settlement.data));
        enum verdict verdict = settlement.data[8];
        delivery->staged = false;
        /* Hooks that would hold up the broker count as failed. */
        if (verdict != VERDICT_ACK && turn_units_left < floor_units &&
            rejection_has_hooks(delivery->queue))
            verdict = VERDICT_REQUEUE;
        if (commit)
            settlement_finish(channel, delivery, verdict);
        else
            settlement_watch_deadline(channel, delivery->deadline_ms);
    }
    backpressure_release(channel->connection, transaction->bytes);
    vector_free(&transaction->publishes);
    buffer_free(&transaction->settlements);
    *transaction = (struct transaction){0};
    return accepted;
}

static bool check_selected(const struct call *call) {
    return call->channel->transaction ||
           error_set(call->error, REPLY_PRECONDITION_FAILED, "channel is not transactional");
}

/* A message that the commit may dead-letter, or show to a hook, has to be in memory for that. Its
 * page is asked for only once, since there may be more of them than memory holds. */
static bool awaits_pages(struct channel *channel) {
    struct transaction *transaction = channel->transaction;
    bool awaits = false;
    struct bytes rest = buffer_bytes(&transaction->settlements);
    for (struct bytes settlement; bytes_take(&rest, SETTLEMENT_SIZE, &settlement);) {
        if (settlement.data[8] == VERDICT_ACK)
            continue;
        struct delivery *delivery = unacked_find(&channel->unacked, load_64(settlement.data));
        if (!delivery->queue->options.dead_letter_exchange.data &&
            !rejection_has_hooks(delivery->queue))
            continue;
        if (!transaction->asked_for_pages)
            cache_demand(delivery->place.page);
        awaits |= delivery->place.page->demanded;
    }
    transaction->asked_for_pages = true;
    return awaits;
}

/* If it fails, the channel closes, which rolls all back. */
static bool ask_extensions(struct channel *channel, struct error *error) {
    const struct vector *publishes = &channel->transaction->publishes;
    int64_t floor_units = turn_units_left - EFFECTS_OVERDRAFT_UNITS;
    for (size_t i = 0; i < publishes->count; i++) {
        struct staged_publish *staged = publishes->items[i];
        if (!staged->is_undecided)
            continue;
        if (turn_units_left < floor_units)
            return error_set(error, REPLY_PRECONDITION_FAILED,
                             "the transaction is too large: its scripts would hold up the broker");
        size_t mark = keystores_mark();
        effects.keeps_message = false;
        struct routing *routing = publisher_route(channel, &staged->message, ROUTE_NOW, error);
        if (!routing)
            return false;
        if (staged->mandatory && !routing_is_routed(routing) && !effects.keeps_message)
            keystores_roll_back_to(mark); /* as publisher_deliver does outside a transaction */
        staged->write_count = keystores_mark() - mark;
        staged->decided = memory_alloc(sizeof *routing);
        *staged->decided = routing_take(routing);
    }
    return true;
}

bool handle_tx_commit(struct call *call) {
    if (!check_selected(call) ||
        !storage_check_room(call->channel->transaction->bytes, call->error))
        return false;
    call->later = awaits_pages(call->channel);
    if (call->later)
        return true;
    if (!ask_extensions(call->channel, call->error))
        return effects_end(false);
    uint64_t letters_before = dead_letters_made;
    bool accepted = end_transaction(call->channel, true);
    dead_letters_route_since(letters_before);
    if (!accepted)
        return error_set(call->error, REPLY_PRECONDITION_FAILED,
                         "partial tx completion: a full queue refused a message");
    subscriptions_resume_over_prefetch(call->channel);
    return true;
}

bool handle_tx_rollback(struct call *call) {
    return check_selected(call) && end_transaction(call->channel, false);
}

void transaction_release(struct channel *channel) {
    if (!channel->transaction)
        return;
    end_transaction(channel, false);
    memory_free(channel->transaction, sizeof *channel->transaction);
    channel->transaction = NULL;
}
