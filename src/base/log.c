#include "base/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { TEXT_MAX = 2048, ESCAPE_SIZE = 4, LINES_PER_SECOND = 20 };

static const char *const level_names[] = {"info", "warning", "error"};

/* C0, DEL, and C1 as UTF-8 has it. */
static bool is_control(const unsigned char *text, size_t at) {
    bool starts_c1 = text[at] == 0xC2 && (text[at + 1] & 0xE0) == 0x80;
    bool ends_c1 = at > 0 && text[at - 1] == 0xC2 && (text[at] & 0xE0) == 0x80;
    return text[at] < ' ' || text[at] == 0x7F || starts_c1 || ends_c1;
}

static void write_line(enum log_level level, uint64_t skipped, const char *format,
                       va_list arguments) {
    char text[TEXT_MAX];
    char line[ESCAPE_SIZE * TEXT_MAX + 128];
    (void)vsnprintf(text, sizeof text, format, arguments);

    struct timespec now;
    struct tm utc;
    clock_gettime(CLOCK_REALTIME, &now);
    char *end = line + strftime(line, sizeof line, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    end += sprintf(end, ".%03ldZ %s ", now.tv_nsec / 1000000, level_names[level]);
    for (size_t at = 0; text[at]; at++) {
        if (is_control((const unsigned char *)text, at))
            end += sprintf(end, "\\x%02x", (unsigned char)text[at]);
        else
            *end++ = text[at];
    }
    if (skipped)
        end += sprintf(end, " (%" PRIu64 " similar lines left out)", skipped);
    *end++ = '\n';
    (void)fwrite(line, 1, (size_t)(end - line), stderr);
}

void log_write(enum log_level level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line(level, 0, format, arguments);
    va_end(arguments);
}

void log_fatal(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line(LOG_LEVEL_ERROR, 0, format, arguments);
    va_end(arguments);
    _exit(1);
}

void log_limited(struct log_limit *limit, enum log_level level, const char *format, ...) {
    int64_t second = time(NULL);
    if (second != limit->second) {
        limit->second = second;
        limit->written = 0;
    }
    if (limit->written == LINES_PER_SECOND) {
        limit->skipped++;
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    write_line(level, limit->skipped, format, arguments);
    va_end(arguments);
    limit->written++;
    limit->skipped = 0;
}
