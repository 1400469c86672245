/* Reply codes, and the texts that go with them in a close or a return. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

enum reply_code {
    REPLY_NO_ROUTE = 312,
    REPLY_CONNECTION_FORCED = 320,
    REPLY_ACCESS_REFUSED = 403,
    REPLY_NOT_FOUND = 404,
    REPLY_RESOURCE_LOCKED = 405,
    REPLY_PRECONDITION_FAILED = 406,
    REPLY_FRAME_ERROR = 501,
    REPLY_SYNTAX_ERROR = 502,
    REPLY_COMMAND_INVALID = 503,
    REPLY_CHANNEL_ERROR = 504,
    REPLY_UNEXPECTED_FRAME = 505,
    REPLY_RESOURCE_ERROR = 506,
    REPLY_NOT_ALLOWED = 530,
    REPLY_NOT_IMPLEMENTED = 540,
    REPLY_INTERNAL_ERROR = 541,
};

enum { SHORT_STRING_MAX = 255 };

/* Whether the code closes just a channel, and not its connection. */
static inline bool reply_is_soft(uint16_t code) {
    return code >= 400 && code < 500;
}

/* Writes "NOT_FOUND - " and the error's text, cut between two characters to fit a short string. */
struct bytes reply_text(const struct error *error, char storage[SHORT_STRING_MAX + 2]);
