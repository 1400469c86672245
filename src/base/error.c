#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void error_format(struct error *error, uint16_t code, const char *format, ...) {
    struct error made = {.code = code}; /* apart, so that the new text may quote the old */
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(made.text, sizeof made.text, format, arguments);
    va_end(arguments);
    *error = made;
}
