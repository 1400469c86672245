/* What is wrong with a configuration. Reading goes on after a problem, so that all can be shown. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* Starts as all zeroes. */
struct problems {
    bool log_each;
    size_t count;
    struct error first;
};

void problems_add(struct problems *problems, const char *format, ...) PRINTF_LIKE(2, 3);
/* The first problem, and how many follow it. Is false, like error_set. */
bool problems_summarize(const struct problems *problems, struct error *error);
