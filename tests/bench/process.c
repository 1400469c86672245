/* Measures processes through their CPU clocks and /proc. */
#include "process.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

void die(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vfprintf(stderr, format, arguments);
    va_end(arguments);
    (void)fputc('\n', stderr);
    exit(EXIT_FAILURE);
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory)
        die("out of memory");
    return memory;
}

static double seconds(clockid_t clock) {
    struct timespec time;
    if (clock_gettime(clock, &time))
        die("the broker's process is gone");
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

double now_seconds(void) {
    return seconds(CLOCK_MONOTONIC);
}

double process_cpu_seconds(pid_t pid) {
    clockid_t clock;
    return pid && !clock_getcpuclockid(pid, &clock) ? seconds(clock) : 0;
}

long process_anonymous_kib(pid_t pid) {
    static const char field[] = "RssAnon:";
    char line[256];
    (void)snprintf(line, sizeof line, "/proc/%d/status", pid);
    FILE *status = fopen(line, "r");
    if (!status)
        return 0;
    long kib = 0;
    while (fgets(line, sizeof line, status))
        if (strncmp(line, field, strlen(field)) == 0)
            kib = strtol(line + strlen(field), NULL, 10);
    (void)fclose(status);
    return kib;
}
