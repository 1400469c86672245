/* Routes of queues. fetch.c has those that show their messages. */
#include <time.h>

#include "api/node.h"
#include "api/routes.h"
#include "api/statistics.h"
#include "broker/consumer.h"
#include "broker/delay.h"
#include "broker/policy.h"

enum { LIGHT_CONSUMERS_MAX = 100, IDLE_AFTER_MS = 2000 };

static const void *find(const struct bytes keys[ITEM_KEYS_MAX]) {
    const struct vhost *vhost = vhost_find(keys[0]);
    return vhost ? queue_of(destination_find(vhost, DESTINATION_QUEUE, keys[1])) : NULL;
}

static json_t *effective_policy(const struct queue *queue) {
    struct buffer table = {0};
    policies_put_effective(&table, &queue->destination);
    json_t *json = json_of_table(buffer_bytes(&table));
    buffer_free(&table);
    return json;
}

static json_t *tag_of(const struct consumer *consumer) {
    return consumer ? json_text(consumer->tag) : json_null();
}

static void put_consumers(struct row *row, const struct queue *queue) {
    const struct consumer *first =
        queue->consumer_count ? LIST_FIRST_OF(&queue->consumers, struct consumer, queue_link)
                              : NULL;
    row_put(row, "exclusive_consumer_tag", tag_of(first && first->exclusive ? first : NULL));
    row_put(row, "single_active_consumer_tag", tag_of(queue->active_consumer));
    row_put(row, "consumer_details", consumers_of_queue(row->call, queue));
}

/* Where its messages are. This goes through its pages, and not through their slots. */
static void put_footprint(struct row *row, const struct queue *queue) {
    size_t memory = sizeof *queue + queue->lane_count * sizeof *queue->lanes;
    uint64_t kept_bytes = 0;
    int64_t resident = 0;
    int64_t kept = 0;
    bool walks = row_wants(row, "memory") || row_wants(row, "messages_ram") ||
                 row_wants(row, "messages_persistent");
    for (const struct lane *lane = queue->lanes; lane < queue->lanes + queue->lane_count; lane++) {
        kept_bytes += lane->log.kept_bytes;
        for (const struct list *link = lane->pages.next; walks && link != &lane->pages;
             link = link->next) {
            const struct page *page = page_at(link);
            memory += sizeof *page + page->resident_bytes +
                      (page->slots ? page->capacity * sizeof *page->slots : 0);
            resident += page->state == PAGE_RESIDENT ? page->live : 0;
            kept += page->kept;
        }
    }
    row_integer(row, "memory", (int64_t)memory);
    row_integer(row, "messages_ram", resident);
    row_integer(row, "messages_persistent", kept);
    row_integer(row, "message_bytes_persistent", (int64_t)kept_bytes);
}

/* The earliest `timestamp` among the first ready messages of the priorities, or NULL. */
static json_t *head_timestamp(const struct queue *queue) {
    uint64_t earliest = UINT64_MAX;
    for (const struct lane *lane = queue->lanes; lane < queue->lanes + queue->lane_count; lane++) {
        if (lane_is_empty(lane) || lane_head(lane).page->state != PAGE_RESIDENT)
            continue;
        struct properties properties;
        message_parse_properties(slot_at(lane_head(lane))->message, &properties);
        if (!properties_have(&properties, PROPERTY_TIMESTAMP))
            continue;
        uint64_t timestamp = load_number(properties.values[PROPERTY_TIMESTAMP]);
        earliest = timestamp < earliest ? timestamp : earliest;
    }
    return earliest > INT64_MAX ? NULL : json_integer((json_int_t)earliest);
}

/* NULL while messages come or go. */
static json_t *idle_since(const struct queue *queue) {
    const struct meter *meter = &queue->destination.meter;
    int64_t since_ms =
        meter->rests_since_ms > queue->used_at_ms ? meter->rests_since_ms : queue->used_at_ms;
    if (meter->samples || clock_steady_ms - since_ms < IDLE_AFTER_MS)
        return NULL;
    char text[sizeof "2000-01-01T00:00:00.000+00:00"] = "";
    struct tm parts;
    time_t since = (clock_wall_ms - (clock_steady_ms - since_ms)) / 1000;
    (void)strftime(text, sizeof text, "%FT%T.000+00:00", gmtime_r(&since, &parts));
    return json_string_nocheck(text);
}

static void put_capacity(struct row *row, const struct queue *queue) {
    bool keeps_up = queue->consumer_count > 0 && queue->ready_count == 0;
    row_integer(row, "consumer_utilisation", keeps_up);
    row_integer(row, "consumer_capacity", keeps_up);
}

static void describe(struct row *row, const void *item) {
    const struct queue *queue = item;
    row_text(row, "name", queue_name(queue));
    row_text(row, "vhost", vhost_name(queue->destination.vhost));
    row_string(row, "type", queue->options.type == QUEUE_QUORUM ? "quorum" : "classic");
    row_boolean(row, "durable", queue->durable);
    row_boolean(row, "auto_delete", queue->auto_delete);
    row_boolean(row, "exclusive", queue->owner);
    row_put(row, "arguments", json_of_table(queue->arguments));
    if (queue_defaults(queue).size > 0)
        row_put(row, "default_arguments", json_of_table(queue_defaults(queue)));
    row_string(row, "node", node_name());
    row_string(row, "state", "running");
    destination_put_policies(row, &queue->destination);
    row_put(row, "effective_policy_definition", effective_policy(queue));
    row_integer(row, "consumers", queue->consumer_count);
    row_integer(row, "unused_ms", queue->consumer_count ? 0 : clock_steady_ms - queue->used_at_ms);
    row_totals(row, totals_of(queue));
    row_integer(row, "message_bytes", queue->ready_bytes + queue->out_bytes);
    row_integer(row, "message_bytes_ready", queue->ready_bytes);
    row_integer(row, "message_bytes_unacknowledged", queue->out_bytes);
    row_integer(row, "messages_delayed", delay_count(&queue->destination));
    put_footprint(row, queue);
    put_capacity(row, queue);
    row_put(row, "idle_since", idle_since(queue));
    row_put(row, "head_message_timestamp", head_timestamp(queue));
    row_message_stats(row, &queue->destination.meter, OF_QUEUE);
    if (row->is_detailed)
        put_consumers(row, queue);
}

static void visit(void *listing, struct map_node *node) {
    const struct queue *queue = queue_of(destination_at(node));
    if (!queue->is_reply_queue)
        listing_add_within(listing, &queue_collection, queue, queue->destination.vhost);
}

const struct collection queue_collection = {
    destination_identify, find, describe, 1, &all_queues, visit, FORM_QUEUE,
};

static enum task_state show_queue(struct api_call *call) {
    const struct queue *queue = find(call->names);
    call->is_heavy = queue && queue->consumer_count > LIGHT_CONSUMERS_MAX;
    return show_item(call);
}

static enum task_state delete_queue(struct api_call *call) {
    struct error error;
    int64_t count;
    if (!find(call->names))
        return api_not_found(call);
    bool deleted = queue_delete(&call->client, call->names[1], api_query_is_true(call, "if-unused"),
                                api_query_is_true(call, "if-empty"), &count, &error);
    return api_answer_change(call, deleted, &error);
}

static enum task_state purge_queue(struct api_call *call) {
    struct error error;
    int64_t count;
    return api_answer_change(call, queue_purge(&call->client, call->names[1], &count, &error),
                             &error);
}

const struct api_route queue_routes[] = {
    {"GET", "/api/queues", TAG_MANAGEMENT, 0, list_collection, &queue_collection},
    {"GET", "/api/queues/detailed", TAG_MANAGEMENT, 0, list_collection, &queue_collection},
    {"GET", "/api/queues/:vhost", TAG_MANAGEMENT, 0, list_collection, &queue_collection},
    {"GET", "/api/queues/:vhost/:name", TAG_MANAGEMENT, 0, show_queue, &queue_collection},
    {"PUT", "/api/queues/:vhost/:name", TAG_MANAGEMENT, 0, put_item, &queue_collection},
    {"DELETE", "/api/queues/:vhost/:name", TAG_MANAGEMENT, 0, delete_queue, NULL},
    {"DELETE", "/api/queues/:vhost/:name/contents", TAG_MANAGEMENT, 0, purge_queue, NULL},
    {0},
};
