#include "api/json.h"

#include <errno.h>
#include <gnutls/gnutls.h>
#include <math.h>
#include <stdlib.h>

#include "amqp/properties.h"
#include "amqp/reply.h"
#include "base/log.h"

#define refuse(error, ...) error_set(error, REPLY_PRECONDITION_FAILED, __VA_ARGS__)
#define EXACT_INTEGER_MAX 0x1p53 /* of a double */

static const char *characters(struct bytes text) {
    return text.size ? (const char *)text.data : "";
}

/* Appends the text with '?' for each byte that is beyond ASCII or below `lowest`. */
static void put_ascii(struct buffer *out, struct bytes text, uint8_t lowest) {
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = text.data[i];
        buffer_put_number(out, byte >= lowest && byte <= INT8_MAX ? byte : '?', 1);
    }
}

bool json_is_utf8(struct bytes text) {
    json_t *string = json_stringn(characters(text), text.size);
    json_decref(string);
    return string;
}

json_t *json_text(struct bytes text) {
    json_t *string = json_stringn(characters(text), text.size);
    if (string)
        return string;
    struct buffer ascii = {0};
    put_ascii(&ascii, text, 0);
    string = json_stringn((const char *)ascii.data, ascii.size);
    buffer_free(&ascii);
    return string;
}

struct bytes json_bytes(const json_t *string) {
    return (struct bytes){(const uint8_t *)json_string_value(string), json_string_length(string)};
}

void json_set_raw(json_t *object, struct bytes key, struct bytes text) {
    json_object_setn_new_nocheck(object, characters(key), key.size,
                                 json_stringn_nocheck(characters(text), text.size));
}

static gnutls_datum_t datum_of(struct bytes view) {
    return (gnutls_datum_t){(unsigned char *)view.data, (unsigned)view.size};
}

json_t *json_base64(struct bytes raw) {
    gnutls_datum_t plain = datum_of(raw);
    gnutls_datum_t encoded;
    if (raw.size == 0)
        return json_string("");
    if (gnutls_base64_encode2(&plain, &encoded) != 0)
        log_fatal("out of memory while encoding %zu bytes", raw.size);
    json_t *string = json_stringn_nocheck((const char *)encoded.data, encoded.size);
    gnutls_free(encoded.data);
    return string;
}

bool json_put_base64(struct buffer *out, const json_t *string, struct error *error) {
    gnutls_datum_t encoded = datum_of(json_bytes(string));
    gnutls_datum_t plain;
    if (json_is_string(string) && encoded.size == 0)
        return true;
    if (!json_is_string(string) || gnutls_base64_decode2(&encoded, &plain) != 0)
        return refuse(error, "not valid base64");
    buffer_put(out, (struct bytes){plain.data, plain.size});
    gnutls_free(plain.data);
    return true;
}

static json_t *json_of_array(struct bytes items) {
    json_t *array = json_array();
    for (struct field item; array_next(&items, &item);)
        json_array_append_new(array, json_of_field(item));
    return array;
}

json_t *json_of_field(struct field field) {
    int64_t integer;
    double real;
    if (field_is_text(field))
        return json_text(field.value);
    if (field_to_integer(field, &integer))
        return json_integer(integer);
    if (field_to_real(field, &real))
        return isfinite(real) ? json_real(real) : json_null();
    switch (field.type) {
    case FIELD_BOOLEAN:
        return json_boolean(field.value.data[0]);
    case FIELD_TIMESTAMP:
        return json_integer((json_int_t)load_number(field.value));
    case FIELD_DECIMAL:
        return json_real(field_decimal(field));
    case FIELD_ARRAY:
        return json_of_array(field.value);
    case FIELD_TABLE:
        return json_of_table(field.value);
    default:
        return json_null();
    }
}

json_t *json_of_table(struct bytes table) {
    json_t *object = json_object();
    struct bytes name;
    for (struct field field; table_next(&table, &name, &field);) {
        /* Jansson writes a NUL in a key, but cannot read it back. */
        if (!memchr(characters(name), '\0', name.size) &&
            json_object_setn_new(object, characters(name), name.size, json_of_field(field)) == 0)
            continue;
        struct buffer key = {0};
        put_ascii(&key, name, 1);
        json_object_setn_new(object, (const char *)key.data, key.size, json_of_field(field));
        buffer_free(&key);
    }
    return object;
}

json_t *json_of_properties(struct bytes properties) {
    json_t *object = json_object();
    struct properties parsed = {0};
    if (!properties_parse(properties, &parsed))
        return object;
    for (enum property property = 0; property < PROPERTY_COUNT; property++) {
        if (!properties_have(&parsed, property))
            continue;
        struct bytes value = parsed.values[property];
        enum property_kind kind = property_kind(property);
        json_object_set_new(object, property_names[property],
                            kind == PROPERTY_IS_TEXT ? json_text(value)
                            : kind == PROPERTY_IS_TABLE
                                ? json_of_table(value)
                                : json_integer((json_int_t)load_number(value)));
    }
    return object;
}

static bool put_field(struct buffer *out, const json_t *value, unsigned depth, struct error *error);

/* Appends what is in an object or an array. */
static bool put_members(struct buffer *out, const json_t *value, unsigned depth,
                        struct error *error) {
    if (depth == TABLE_DEPTH_MAX)
        return refuse(error, "nested more than %d levels deep", TABLE_DEPTH_MAX);
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (!put_field(out, json_array_get(value, i), depth + 1, error))
            return false;
    }
    const char *key;
    size_t key_size;
    json_t *member;
    json_object_keylen_foreach ((json_t *)value, key, key_size, member) {
        if (key_size > SHORT_STRING_MAX)
            return refuse(error, "the key '%.40s...' is longer than %d bytes", key,
                          SHORT_STRING_MAX);
        buffer_put_short(out, (struct bytes){(const uint8_t *)key, key_size});
        if (!put_field(out, member, depth + 1, error))
            return false;
    }
    return true;
}

static void put_fixed(struct buffer *out, enum field_type type, uint64_t bits) {
    buffer_put_number(out, type, 1);
    buffer_put_number(out, bits, field_widths[type] - 1U);
}

static bool put_field(struct buffer *out, const json_t *value, unsigned depth,
                      struct error *error) {
    if (json_is_object(value) || json_is_array(value)) {
        buffer_put_number(out, json_is_object(value) ? FIELD_TABLE : FIELD_ARRAY, 1);
        size_t begun = buffer_begin_long(out);
        bool valid = put_members(out, value, depth, error);
        buffer_end_long(out, begun);
        return valid;
    }
    if (json_is_string(value)) {
        array_put(out, (struct field){FIELD_STRING, json_bytes(value)});
    } else if (json_is_integer(value)) {
        put_fixed(out, FIELD_INT64, (uint64_t)json_integer_value(value));
    } else if (json_is_real(value)) {
        double real = json_real_value(value);
        uint64_t bits;
        memcpy(&bits, &real, sizeof bits);
        put_fixed(out, FIELD_DOUBLE, bits);
    } else if (json_is_boolean(value)) {
        put_fixed(out, FIELD_BOOLEAN, json_is_true(value));
    } else {
        buffer_put_number(out, FIELD_VOID, 1);
    }
    return true;
}

bool json_put_field(struct buffer *out, const json_t *value, struct error *error) {
    return put_field(out, value, 1, error);
}

static bool is_absent(const json_t *value) {
    return !value || json_is_null(value);
}

static bool check_object(const json_t *value, struct error *error) {
    return json_is_object(value) || is_absent(value) ||
           (json_is_array(value) && json_array_size(value) == 0) ||
           refuse(error, "expected a JSON object");
}

bool json_put_table(struct buffer *out, const json_t *object, struct error *error) {
    return check_object(object, error) && put_members(out, object, 0, error);
}

/* Appends the value of a property that the object has. */
static bool put_property(struct buffer *out, const json_t *object, enum property property,
                         struct error *error) {
    const char *name = property_names[property];
    enum property_kind kind = property_kind(property);
    if (kind == PROPERTY_IS_TABLE) {
        size_t begun = buffer_begin_long(out);
        bool valid = json_put_table(out, json_object_get(object, name), error);
        buffer_end_long(out, begun);
        return valid || refuse(error, "'%s': %s", name, error->text);
    }
    if (kind == PROPERTY_IS_TEXT) {
        struct bytes text = {0};
        if (!json_read_text(object, name, &text, error))
            return false;
        if (text.size > SHORT_STRING_MAX)
            return refuse(error, "'%s' is longer than %d bytes", name, SHORT_STRING_MAX);
        buffer_put_short(out, text);
        return true;
    }
    int64_t number = 0;
    if (!json_read_integer(object, name, &number, error))
        return false;
    if (kind == PROPERTY_IS_OCTET && (number < 0 || number > UINT8_MAX))
        return refuse(error, "'%s' must be from 0 to %d", name, UINT8_MAX);
    buffer_put_number(out, (uint64_t)number, kind == PROPERTY_IS_OCTET ? 1 : sizeof number);
    return true;
}

/* As in RabbitMQ, a member that is no property is passed over. */
bool json_put_properties(struct buffer *out, const json_t *object, struct error *error) {
    if (!check_object(object, error))
        return false;
    size_t flags_at = out->size;
    uint16_t flags = 0;
    buffer_put_number(out, flags, sizeof flags);
    for (enum property property = 0; property < PROPERTY_COUNT; property++) {
        if (is_absent(json_object_get(object, property_names[property])))
            continue;
        if (!put_property(out, object, property, error))
            return false;
        flags |= property_flag(property);
    }
    store_16(out->data + flags_at, flags);
    return true;
}

bool json_to_boolean(const json_t *json, bool *value) {
    *value = json_is_true(json) || bytes_equal(json_bytes(json), BYTES("true"));
    return *value || json_is_false(json) || bytes_equal(json_bytes(json), BYTES("false"));
}

bool json_to_integer(const json_t *json, int64_t *value) {
    if (json_is_integer(json)) {
        *value = json_integer_value(json);
        return true;
    }
    if (json_is_real(json)) {
        double real = json_real_value(json);
        *value = fabs(real) < EXACT_INTEGER_MAX ? (int64_t)real : 0;
        return (double)*value == real;
    }
    struct bytes text = json_bytes(json);
    char *end;
    errno = 0;
    *value = strtoll(characters(text), &end, 10);
    return text.size > 0 && errno == 0 && (const uint8_t *)end == text.data + text.size;
}

bool json_read_boolean(const json_t *object, const char *key, bool *value, struct error *error) {
    const json_t *member = json_object_get(object, key);
    return is_absent(member) || json_to_boolean(member, value) ||
           refuse(error, "'%s' must be true or false", key);
}

bool json_read_integer(const json_t *object, const char *key, int64_t *value, struct error *error) {
    const json_t *member = json_object_get(object, key);
    return is_absent(member) || json_to_integer(member, value) ||
           refuse(error, "'%s' must be an integer", key);
}

bool json_read_text(const json_t *object, const char *key, struct bytes *value,
                    struct error *error) {
    const json_t *member = json_object_get(object, key);
    if (json_is_string(member))
        *value = json_bytes(member);
    else if (!is_absent(member))
        return refuse(error,
                      json_is_number(member) ? "'%s' must be a string; put the number in quotes"
                                             : "'%s' must be a string",
                      key);
    return true;
}

bool json_require(const json_t *object, const char *key, struct error *error) {
    return !is_absent(json_object_get(object, key)) || refuse(error, "'%s' is missing", key);
}
