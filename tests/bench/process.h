/* Clocks, memory and failure: of this process and of the broker's. Every failure is fatal. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

__attribute__((format(printf, 1, 2))) _Noreturn void die(const char *format, ...);

/* Zeroed memory, which lasts until the process exits. */
void *allocate(size_t count, size_t size);

double now_seconds(void);

/* Each is 0 if `pid` is. */
double process_cpu_seconds(pid_t pid);
long process_anonymous_kib(pid_t pid);
