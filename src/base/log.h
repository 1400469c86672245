/* The log: one line per event on standard error. Control characters are escaped, so text from a
 * client or a script can neither forge a line nor steer a terminal. Any thread may log. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/compiler.h"

enum log_level { LOG_LEVEL_INFO, LOG_LEVEL_WARNING, LOG_LEVEL_ERROR };

void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2, 3);

#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warning(...) log_write(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)

/* For a condition that the process cannot outlive, and that is no bug. Exits with status 1. */
_Noreturn void log_fatal(const char *format, ...) COLD PRINTF_LIKE(1, 2);

/* Bounds one source of lines that clients can provoke. Starts as all zeroes. */
struct log_limit {
    int64_t second;
    uint32_t written;
    uint64_t skipped;
};

/* Like log_write for 20 lines a second. The next line written says how many were left out. */
void log_limited(struct log_limit *limit, enum log_level level, const char *format, ...)
    PRINTF_LIKE(3, 4);
