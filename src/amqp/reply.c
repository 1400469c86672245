#include "amqp/reply.h"

#include <stdio.h>

static const struct {
    uint16_t code;
    const char *name;
} names[] = {
    {REPLY_CONNECTION_FORCED, "CONNECTION_FORCED"},
    {REPLY_ACCESS_REFUSED, "ACCESS_REFUSED"},
    {REPLY_NOT_FOUND, "NOT_FOUND"},
    {REPLY_RESOURCE_LOCKED, "RESOURCE_LOCKED"},
    {REPLY_PRECONDITION_FAILED, "PRECONDITION_FAILED"},
    {REPLY_FRAME_ERROR, "FRAME_ERROR"},
    {REPLY_SYNTAX_ERROR, "SYNTAX_ERROR"},
    {REPLY_COMMAND_INVALID, "COMMAND_INVALID"},
    {REPLY_CHANNEL_ERROR, "CHANNEL_ERROR"},
    {REPLY_UNEXPECTED_FRAME, "UNEXPECTED_FRAME"},
    {REPLY_RESOURCE_ERROR, "RESOURCE_ERROR"},
    {REPLY_NOT_ALLOWED, "NOT_ALLOWED"},
    {REPLY_NOT_IMPLEMENTED, "NOT_IMPLEMENTED"},
};

static const char *name_of(uint16_t code) {
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (names[i].code == code)
            return names[i].name;
    }
    return "INTERNAL_ERROR";
}

struct bytes reply_text(const struct error *error, char storage[SHORT_STRING_MAX + 2]) {
    size_t size = (size_t)snprintf(storage, SHORT_STRING_MAX + 2, "%s - %s", name_of(error->code),
                                   error->text);
    if (size > SHORT_STRING_MAX) {
        size = SHORT_STRING_MAX;
        while ((storage[size] & 0xC0) == 0x80) /* a UTF-8 continuation byte */
            size--;
    }
    return (struct bytes){(const uint8_t *)storage, size};
}
