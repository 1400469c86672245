/* A page is answered as one JSON value. A long listing is streamed row by row, unless the caller
 * is in this process and wants the value.
 *
 * Rows and patterns differ a thousandfold in their cost, which clients choose. So that is measured,
 * where other work is counted. */
#include "api/listing.h"

#include <strings.h>

#include "api/order.h"
#include "base/clock.h"
#include "base/expression.h"
#include "base/turn.h"
#include "broker/broker.h"

enum { PAGE_SIZE_DEFAULT = 100, PAGE_SIZE_MAX = 500, NS_PER_UNIT = 30 };
enum { UNSTREAMED_ROWS_MAX = 100, LIGHT_NS_MAX = 1000000 };
#define ORDER_BYTES_MAX (512 * MIB)

struct listing {
    struct api_call *call;
    struct scan scan;
    struct order order;
    json_t *columns;
    json_t *sort_columns;
    struct buffer rank;
    bool is_too_large;
    struct bytes name;
    struct expression *pattern;
    int64_t page; /* from 1; 0 for all */
    int64_t page_size;
    int64_t total_count;
    int64_t filtered_count;
    int64_t taken_count;
    int64_t shown_count;
    int64_t shown_ns; /* writing rows out takes about as long as making them */
    json_t *items;    /* in the call's JSON; NULL for a stream */
    void *extra;
    void (*release_extra)(void *extra);
};

static int64_t spend_since(int64_t began_ns) {
    int64_t spent_ns = clock_read_ns(CLOCK_MONOTONIC) - began_ns;
    turn_spend((size_t)spent_ns / NS_PER_UNIT);
    return spent_ns;
}

/* The query */

static bool read_pattern(struct listing *listing, struct error *error) {
    struct buffer source = {0};
    buffer_put(&source, BYTES("(?i)"));
    buffer_put(&source, listing->name);
    listing->pattern = expression_compile(buffer_bytes(&source), error);
    buffer_free(&source);
    return listing->pattern;
}

static bool read_paging(struct listing *listing, struct error *error) {
    const json_t *query = listing->call->query;
    if (!json_object_get(query, "page"))
        return true;
    listing->page_size = PAGE_SIZE_DEFAULT;
    if (!json_read_integer(query, "page", &listing->page, error) ||
        !json_read_integer(query, "page_size", &listing->page_size, error))
        return false;
    if (listing->page < 1 || listing->page_size < 1 || listing->page_size > PAGE_SIZE_MAX)
        return error_set(error, 0, "page starts at 1, and page_size is from 1 to %d",
                         PAGE_SIZE_MAX);
    listing->name = json_bytes(json_object_get(query, "name"));
    return !api_query_is_true(listing->call, "use_regex") || read_pattern(listing, error);
}

static void listing_free(void *state) {
    struct listing *listing = state;
    if (listing->release_extra)
        listing->release_extra(listing->extra);
    scan_free(&listing->scan);
    order_free(&listing->order);
    json_decref(listing->columns);
    json_decref(listing->sort_columns);
    buffer_free(&listing->rank);
    expression_free(listing->pattern);
    memory_free(listing, sizeof *listing);
}

struct listing *listing_begin(struct api_call *call) {
    struct listing *listing = memory_alloc(sizeof *listing);
    *listing = (struct listing){
        .call = call,
        .order.is_reversed = api_query_is_true(call, "sort_reverse"),
        .columns = columns_parse(api_query(call, "columns")),
        .sort_columns = columns_parse(api_query(call, "sort")),
    };
    call->state = listing;
    call->free_state = listing_free;
    struct error error;
    if (read_paging(listing, &error))
        return listing;
    api_refuse(call, API_BAD_REQUEST, "%s", error.text);
    return NULL;
}

const struct api_call *listing_call(const struct listing *listing) {
    return listing->call;
}

struct scan *listing_scanner(struct listing *listing) {
    return &listing->scan;
}

void listing_keep(struct listing *listing, void *extra, void (*release)(void *extra)) {
    listing->extra = extra;
    listing->release_extra = release;
}

void *listing_extra(const struct api_call *call) {
    return ((const struct listing *)call->state)->extra;
}

/* Gathering */

static bool is_wanted(const struct listing *listing, struct bytes name) {
    struct bytes part = listing->name;
    if (part.size == 0)
        return true;
    int64_t began_ns = clock_read_ns(CLOCK_MONOTONIC);
    bool found = listing->pattern && expression_matches(listing->pattern, name);
    for (size_t i = 0; !listing->pattern && !found && i + part.size <= name.size; i++)
        found = !strncasecmp((const char *)name.data + i, (const char *)part.data, part.size);
    spend_since(began_ns);
    return found;
}

/* NOLINTNEXTLINE(misc-no-recursion): columns_parse bounds the depth */
static void put_ranks(struct buffer *rank, const json_t *value, json_t *columns) {
    if (json_object_size(columns) == 0)
        rank_put(rank, value);
    const char *key;
    json_t *inner;
    json_object_foreach(columns, key, inner) {
        put_ranks(rank, json_object_get(value, key), inner);
    }
}

void listing_add(struct listing *listing, const struct collection *collection, const void *item) {
    struct ordered_item ordered = {.collection = collection};
    collection->identify(item, ordered.keys);
    listing->total_count++;
    listing->is_too_large |= order_bytes > ORDER_BYTES_MAX;
    if (listing->is_too_large || !is_wanted(listing, ordered.keys[collection->name_index]))
        return;
    listing->filtered_count++;
    listing->rank.size = 0;
    if (listing->sort_columns) {
        int64_t began_ns = clock_read_ns(CLOCK_MONOTONIC);
        struct row row = {.columns = listing->sort_columns, .call = listing->call};
        json_t *fields = row_make(row, collection->describe, item);
        put_ranks(&listing->rank, fields, listing->sort_columns);
        json_decref(fields);
        spend_since(began_ns);
    }
    order_add(&listing->order, buffer_bytes(&listing->rank), &ordered);
}

void listing_add_within(struct listing *listing, const struct collection *collection,
                        const void *item, const struct vhost *vhost) {
    if (vhost == listing->call->client.vhost || api_sees_vhost(listing->call, vhost))
        listing_add(listing, collection, item);
}

void listing_scan(struct listing *listing, const struct nesting *nesting, scan_visitor *visit) {
    const struct vhost *vhost = listing->call->client.vhost;
    bool is_narrowed = vhost && nesting->root == &broker.vhosts && nesting->inner[0];
    scan_add(&listing->scan, nesting, is_narrowed ? &vhost->node.key : NULL, is_narrowed, visit);
}

/* Showing */

static void show(struct listing *listing, const struct ordered_item *ordered) {
    struct api_call *call = listing->call;
    int64_t began_ns = clock_read_ns(CLOCK_MONOTONIC);
    const void *item = ordered->collection->find(ordered->keys);
    if (!item)
        return;
    struct row row = {.columns = listing->columns, .call = call};
    if (listing->items) {
        json_array_append_new(listing->items, row_make(row, ordered->collection->describe, item));
    } else {
        buffer_put(&call->stream, listing->shown_count > 0 ? BYTES(",") : BYTES(""));
        row_write(row, ordered->collection->describe, item, &call->stream);
    }
    listing->shown_count++;
    listing->shown_ns += spend_since(began_ns);
    call->is_heavy = listing->shown_ns > LIGHT_NS_MAX;
}

static enum task_state show_rows(struct api_call *call) {
    struct listing *listing = call->state;
    int64_t end = listing->page ? listing->page * listing->page_size : INT64_MAX;
    int64_t first = listing->page ? end - listing->page_size : 0;
    while (listing->order.heap.count > 0 && listing->taken_count < end) {
        if (turn_share_is_spent())
            return TASK_BUSY;
        struct ordered_item ordered = order_take(&listing->order);
        if (listing->taken_count++ >= first)
            show(listing, &ordered);
    }
    if (listing->page)
        json_object_set_new(call->json, "item_count", json_integer(listing->shown_count));
    if (!listing->items)
        buffer_put(&call->stream, BYTES("]"));
    return TASK_DONE;
}

static bool begin_page(struct listing *listing) {
    int64_t page_count = (listing->filtered_count + listing->page_size - 1) / listing->page_size;
    if (listing->page > page_count && listing->page > 1) {
        api_answer(listing->call, API_BAD_REQUEST,
                   json_pack("{ss so}", "error", "page_out_of_range", "reason",
                             json_sprintf("the last page is %lld", (long long)page_count)));
        return false;
    }
    listing->items = json_array();
    api_answer(listing->call, API_OK,
               json_pack("{sI sI sI sI sI so}", "filtered_count",
                         (json_int_t)listing->filtered_count, "page", (json_int_t)listing->page,
                         "page_count", (json_int_t)page_count, "page_size",
                         (json_int_t)listing->page_size, "total_count",
                         (json_int_t)listing->total_count, "items", listing->items));
    return true;
}

enum task_state listing_run(struct api_call *call) {
    struct listing *listing = call->state;
    call->step = listing_run;
    bool has_gathered = scan_step(&listing->scan, listing);
    if (listing->is_too_large)
        return api_refuse(call, API_UNAVAILABLE,
                          "the listings under way would take more than %d MiB to put in order",
                          (int)(ORDER_BYTES_MAX / MIB));
    if (!has_gathered)
        return TASK_BUSY;
    if (listing->page) {
        if (!begin_page(listing))
            return TASK_DONE;
    } else if (call->wants_text && listing->filtered_count > UNSTREAMED_ROWS_MAX) {
        api_begin_stream(call, API_JSON_TYPE);
        buffer_put(&call->stream, BYTES("["));
    } else {
        listing->items = json_array();
        api_answer(call, API_OK, listing->items);
    }
    call->step = show_rows;
    return show_rows(call);
}
