#include "api/row.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>

enum { COLUMN_DEPTH_MAX = 8, KEY_BYTES_MAX = 64, INTEGER_BYTES_MAX = 21 };

json_t *columns_parse(const char *list) {
    if (!list || !list[0])
        return NULL;
    json_t *columns = json_object();
    json_t *level = columns;
    for (size_t depth = 1;; list++) {
        size_t size = strcspn(list, depth < COLUMN_DEPTH_MAX ? ",." : ",");
        if (!json_object_getn(level, list, size))
            json_object_setn_new_nocheck(level, list, size, json_object());
        level = list[size] == '.' ? json_object_getn(level, list, size) : columns;
        depth = list[size] == '.' ? depth + 1 : 1;
        list += size;
        if (!*list)
            return columns;
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the value, which the broker has bounded */
static void keep_columns(json_t *value, const json_t *columns) {
    if (json_object_size(columns) == 0)
        return;
    for (size_t i = 0; i < json_array_size(value); i++)
        keep_columns(json_array_get(value, i), columns);
    const char *key;
    size_t key_size;
    json_t *member;
    void *next;
    json_object_keylen_foreach_safe(value, next, key, key_size, member) {
        const json_t *wanted = json_object_getn(columns, key, key_size);
        if (wanted)
            keep_columns(member, wanted);
        else
            json_object_deln(value, key, key_size);
    }
}

json_t *row_make(struct row row, row_filler *fill, const void *object) {
    row.object = json_object();
    fill(&row, object);
    keep_columns(row.object, row.columns);
    return row.object;
}

void row_write(struct row row, row_filler *fill, const void *object, struct buffer *out) {
    if (row.columns) {
        json_t *fields = row_make(row, fill, object);
        api_put_json(out, fields);
        json_decref(fields);
        return;
    }
    size_t start = out->size;
    row.text = out;
    fill(&row, object);
    assert(out->size > start);
    out->data[start] = '{'; /* in place of the first comma */
    buffer_put(out, BYTES("}"));
}

/* Keys are the broker's own words, which need no escapes. */
static struct buffer *write_key(const struct row *row, const char *key) {
    buffer_put(row->text, BYTES(",\""));
    buffer_put(row->text, bytes_of(key));
    buffer_put(row->text, BYTES("\":"));
    return row->text;
}

enum task_state row_answer(struct api_call *call, row_filler *fill, const void *object) {
    if (!object)
        return api_not_found(call);
    json_t *columns = columns_parse(api_query(call, "columns"));
    json_t *json =
        row_make((struct row){.columns = columns, .call = call, .is_detailed = true}, fill, object);
    json_decref(columns);
    return api_answer(call, API_OK, json);
}

void row_set(struct row *row, const char *key, json_t *value) {
    if (value && row->text) {
        api_put_json(write_key(row, key), value);
        json_decref(value);
    } else if (value) {
        json_object_set_new_nocheck(row->object, key, value);
    }
}

void row_text(struct row *row, const char *key, struct bytes text) {
    row_put(row, key, json_text(text));
}

void row_string(struct row *row, const char *key, const char *text) {
    row_put(row, key, text ? json_text(bytes_of(text)) : json_null());
}

void row_integer(struct row *row, const char *key, int64_t value) {
    if (!row->text) {
        row_put(row, key, json_integer(value));
        return;
    }
    char *end = (char *)buffer_reserve(write_key(row, key), INTEGER_BYTES_MAX);
    row->text->size += (size_t)snprintf(end, INTEGER_BYTES_MAX, "%" PRId64, value);
}

void row_boolean(struct row *row, const char *key, bool value) {
    row_put(row, key, json_boolean(value));
}

void row_merge(struct row *row, json_t *fields) {
    if (!row->text) {
        json_object_update(row->object, fields);
    } else if (json_object_size(fields) > 0) {
        size_t start = row->text->size;
        api_put_json(row->text, fields);
        row->text->data[start] = ','; /* without its braces */
        row->text->size--;
    }
    json_decref(fields);
}

static json_t *rate_details(double rate) {
    json_t *details = json_object();
    /* Jansson writes 17 digits: sixteenths have a short form then, and tenths do not. */
    json_object_set_new_nocheck(details, "rate", json_real(round(rate * 16) / 16));
    return details;
}

void row_counter(struct row *row, const char *key, uint64_t count, double rate) {
    char details[KEY_BYTES_MAX];
    (void)stpcpy(stpcpy(details, key), "_details");
    row_integer(row, key, (int64_t)count);
    if (row->text && rate == 0)
        buffer_put(write_key(row, details), BYTES("{\"rate\":0.0}"));
    else
        row_put(row, details, rate_details(rate));
}
