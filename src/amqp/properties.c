#include "amqp/properties.h"

const char *const property_names[PROPERTY_COUNT] = {
    "content_type",   "content_encoding", "headers",    "delivery_mode", "priority",
    "correlation_id", "reply_to",         "expiration", "message_id",    "timestamp",
    "type",           "user_id",          "app_id",     "cluster_id",
};

void properties_put(struct buffer *out, const struct properties *properties) {
    buffer_put_number(out, properties->flags, 2);
    for (enum property property = 0; property < PROPERTY_COUNT; property++) {
        if (!properties_have(properties, property))
            continue;
        if (property_kind(property) == PROPERTY_IS_TEXT)
            buffer_put_short(out, properties->values[property]);
        else if (property_kind(property) == PROPERTY_IS_TABLE)
            buffer_put_long(out, properties->values[property]);
        else
            buffer_put(out, properties->values[property]);
    }
}
