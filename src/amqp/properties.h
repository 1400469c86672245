/* The property list of a content header: 16 flags, then the value of each property that is set. */
#pragma once

#include "base/buffer.h"
#include "base/bytes.h"

/* In their order on the wire. */
enum property {
    PROPERTY_CONTENT_TYPE,
    PROPERTY_CONTENT_ENCODING,
    PROPERTY_HEADERS,
    PROPERTY_DELIVERY_MODE,
    PROPERTY_PRIORITY,
    PROPERTY_CORRELATION_ID,
    PROPERTY_REPLY_TO,
    PROPERTY_EXPIRATION,
    PROPERTY_MESSAGE_ID,
    PROPERTY_TIMESTAMP,
    PROPERTY_TYPE,
    PROPERTY_USER_ID,
    PROPERTY_APP_ID,
    PROPERTY_CLUSTER_ID,
    PROPERTY_COUNT,
};

enum { DELIVERY_MODE_PERSISTENT = 2 };

enum property_kind { PROPERTY_IS_TEXT, PROPERTY_IS_TABLE, PROPERTY_IS_OCTET, PROPERTY_IS_TIME };

/* Views of the values, without their lengths. Only those whose flag is set mean anything. */
struct properties {
    uint16_t flags;
    struct bytes values[PROPERTY_COUNT];
};

/* In snake case: "content_type". */
extern const char *const property_names[PROPERTY_COUNT];

static inline enum property_kind property_kind(enum property property) {
    switch (property) {
    case PROPERTY_HEADERS:
        return PROPERTY_IS_TABLE;
    case PROPERTY_DELIVERY_MODE:
    case PROPERTY_PRIORITY:
        return PROPERTY_IS_OCTET;
    case PROPERTY_TIMESTAMP:
        return PROPERTY_IS_TIME;
    default:
        return PROPERTY_IS_TEXT;
    }
}

static inline uint16_t property_flag(enum property property) {
    return (uint16_t)(0x8000U >> property);
}

static inline bool properties_have(const struct properties *properties, enum property property) {
    return properties->flags & property_flag(property);
}

static inline void properties_set(struct properties *properties, enum property property,
                                  struct bytes value) {
    properties->flags |= property_flag(property);
    properties->values[property] = value;
}

static inline void properties_unset(struct properties *properties, enum property property) {
    properties->flags &= (uint16_t)~property_flag(property);
}

/* False if the list is cut short, has bytes left over or sets a flag that does not exist.
 * It does not look inside the headers. */
static ALWAYS_INLINE bool properties_parse(struct bytes encoded, struct properties *properties) {
    struct bytes flags;
    if (!bytes_take(&encoded, 2, &flags))
        return false;
    properties->flags = load_16(flags.data);
    if (properties->flags & (property_flag(PROPERTY_COUNT - 1) - 1))
        return false;
#pragma GCC unroll 14
    for (enum property property = 0; property < PROPERTY_COUNT; property++) {
        if (!properties_have(properties, property))
            continue;
        struct bytes *value = &properties->values[property];
        enum property_kind kind = property_kind(property);
        bool whole = kind == PROPERTY_IS_TEXT ? bytes_take_short(&encoded, value)
                     : kind == PROPERTY_IS_TABLE
                         ? bytes_take_long(&encoded, value)
                         : bytes_take(&encoded, kind == PROPERTY_IS_OCTET ? 1 : 8, value);
        if (!whole)
            return false;
        if (encoded.size == 0)
            return (properties->flags & (property_flag(property) - 1)) == 0;
    }
    return encoded.size == 0;
}

void properties_put(struct buffer *out, const struct properties *properties);
