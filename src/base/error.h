/* The one form in which ordinary failures travel: a function takes a `struct error *` last, and
 * returns false or NULL after filling it in. Each interface translates it for its own user. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/compiler.h"

struct error {
    uint16_t code;  /* an AMQP reply code, or 0 where no client is involved */
    char text[766]; /* names the object and the cause; may quote a client's bytes */
};

void error_format(struct error *error, uint16_t code, const char *format, ...) COLD
    PRINTF_LIKE(3, 4);

/* Fills in the error and is false, as in `return error_set(error, ...)`. */
#define error_set(...) (error_format(__VA_ARGS__), error_result())

static inline bool error_result(void) {
    return false;
}
