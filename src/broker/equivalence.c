#include "broker/equivalence.h"

#include <inttypes.h>
#include <stdio.h>

#include "amqp/reply.h"
#include "amqp/table.h"

enum { DESCRIPTION_SIZE = 128 };

#define INEQUIVALENT "inequivalent arg '%s' for " OBJECT_FORMAT ": "

bool equivalent_texts(const struct destination *object, const char *what, struct bytes received,
                      struct bytes current, struct error *error) {
    if (bytes_equal(received, current))
        return true;
    return error_set(error, REPLY_PRECONDITION_FAILED,
                     INEQUIVALENT "received '%.*s' but current is '%.*s'", what,
                     DESTINATION_ARGS(object), BYTES_ARGS(received), BYTES_ARGS(current));
}

static struct bytes flag_text(bool flag) {
    return flag ? BYTES("true") : BYTES("false");
}

bool equivalent_flags(const struct destination *object, const char *what, bool received,
                      bool current, struct error *error) {
    return equivalent_texts(object, what, flag_text(received), flag_text(current), error);
}

static const char *describe(struct bytes table, const char *name, char text[DESCRIPTION_SIZE]) {
    struct field field;
    int64_t integer;
    if (!table_find(table, bytes_of(name), &field))
        return "none";
    if (field.type == FIELD_BOOLEAN)
        field = (struct field){FIELD_STRING, flag_text(field.value.data[0])};
    if (field_to_integer(field, &integer))
        (void)snprintf(text, DESCRIPTION_SIZE, "'%" PRId64 "'", integer);
    else if (field_is_text(field))
        (void)snprintf(text, DESCRIPTION_SIZE, "'%.*s'", BYTES_ARGS(field.value));
    else
        (void)snprintf(text, DESCRIPTION_SIZE, "a value of type '%c'", field.type);
    return text;
}

static struct buffer canonical_argument(struct bytes table, const char *name) {
    struct buffer canonical = {0};
    struct field field;
    if (table_find(table, bytes_of(name), &field))
        field_put_canonical(&canonical, field);
    return canonical;
}

bool equivalent_arguments(const struct destination *object, const char *name, struct bytes received,
                          struct bytes current, struct error *error) {
    struct buffer wanted = canonical_argument(received, name);
    struct buffer found = canonical_argument(current, name);
    bool same = bytes_equal(buffer_bytes(&wanted), buffer_bytes(&found));
    buffer_free(&wanted);
    buffer_free(&found);
    char texts[2][DESCRIPTION_SIZE];
    return same ||
           error_set(error, REPLY_PRECONDITION_FAILED, INEQUIVALENT "received %s but current is %s",
                     name, DESTINATION_ARGS(object), describe(received, name, texts[0]),
                     describe(current, name, texts[1]));
}
