/* Rows: objects as the API shows them, with only the fields that `columns` asks for.
 * A field that nobody wants is never computed, which makes sorting and narrow listings cheap. */
#pragma once

#include "api/api.h"
#include "api/json.h"

struct row {
    json_t *object;
    struct buffer *text;   /* in place of the object, for row_write */
    const json_t *columns; /* from columns_parse */
    const struct api_call *call;
    bool is_detailed; /* it is shown alone */
};

typedef void row_filler(struct row *row, const void *object);

/* Turns "a,b.c" into {"a": {}, "b": {"c": {}}}. NULL, or the empty text, gives NULL: all. */
json_t *columns_parse(const char *list);
/* `row` has all but its object. */
json_t *row_make(struct row row, row_filler *fill, const void *object);
/* Appends the same as text, which is much faster. `fill` must put some key, and none twice. */
void row_write(struct row row, row_filler *fill, const void *object, struct buffer *out);
/* Answers with one detailed row; or with 404 for NULL. */
enum task_state row_answer(struct api_call *call, row_filler *fill, const void *object);

static inline bool row_wants(const struct row *row, const char *key) {
    return !row->columns || json_object_get(row->columns, key);
}

/* Evaluates and takes `value` only if it is wanted. If it is NULL, the field is left out. */
#define row_put(row, key, value) row_set(row, key, row_wants(row, key) ? (value) : NULL)
void row_set(struct row *row, const char *key, json_t *value);
void row_text(struct row *row, const char *key, struct bytes text);
void row_string(struct row *row, const char *key, const char *text);
void row_integer(struct row *row, const char *key, int64_t value);
void row_boolean(struct row *row, const char *key, bool value);
/* Takes an object, and puts all its fields. */
void row_merge(struct row *row, json_t *fields);
/* Puts `key`, and `key`_details with the rate. */
void row_counter(struct row *row, const char *key, uint64_t count, double rate);
