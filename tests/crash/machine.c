#include "machine.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "faults.h"

enum { TIMERS_MAX = 256, HANG_S = 120 };

struct machine *machine;

void *shared_memory(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        abort();
    return memory;
}

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(machine->failure, sizeof machine->failure, format, arguments);
    va_end(arguments);
    exit(ENDED_FAILING);
}

enum ending run_apart(void (*function)(void)) {
    (void)fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        alarm(HANG_S);
        function();
        exit(ENDED_CLEANLY);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) < 0)
        abort();
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    if (code == ENDED_CLEANLY || (code >= ENDED_KILLED && code <= ENDED_FAILING))
        return code;
    (void)snprintf(machine->failure, sizeof machine->failure, "the broker died: %s",
                   code < 0 ? strsignal(WTERMSIG(status)) : "see above");
    return ENDED_FAILING;
}

/* Chance */

static uint64_t chance_state;

void chance_seed(uint64_t seed) {
    chance_state = seed;
    chance_state = any_number();
}

/* SplitMix64. */
uint64_t any_number(void) {
    uint64_t mixed = chance_state += 0x9E3779B97F4A7C15;
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9;
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB;
    return mixed ^ mixed >> 31;
}

size_t any_below(size_t limit) {
    return any_number() % limit;
}

size_t any_scale(size_t low, size_t high) {
    size_t floor = low << any_below((size_t)__builtin_ctzl(high / low));
    return floor + any_below(floor + 1);
}

/* Takes the place of the C library's, for base/random.c. */
int getentropy(void *buffer, size_t length) {
    for (size_t i = 0; i < length; i++)
        ((uint8_t *)buffer)[i] = (uint8_t)any_number();
    return 0;
}

/* The clock */

int64_t clock_wall_ms;
int64_t clock_steady_ms = 1000000;

static struct deadline {
    struct timer *timer;
    int64_t due_ms;
} deadlines[TIMERS_MAX];
static size_t deadline_count;

void clock_init(void) {
    clock_wall_ms = machine->wall_ms;
}

void timer_init(struct timer *timer, void (*expired)(struct timer *timer)) {
    for (size_t i = 0; i < deadline_count; i++)
        expect(deadlines[i].timer != timer, "a running timer is initialised again");
    *timer = (struct timer){.expired = expired};
}

void timer_start(struct timer *timer, int64_t delay_ms) {
    timer_stop(timer);
    expect(deadline_count < TIMERS_MAX, "too many timers are running");
    deadlines[deadline_count++] = (struct deadline){timer, clock_steady_ms + delay_ms};
    timer->watcher.active = 1;
}

void timer_stop(struct timer *timer) {
    for (size_t i = 0; i < deadline_count; i++) {
        if (deadlines[i].timer == timer)
            deadlines[i] = deadlines[--deadline_count];
    }
    timer->watcher.active = 0;
}

int64_t clock_advance(int64_t most_ms) {
    struct timer *next = NULL;
    for (size_t i = 0; i < deadline_count; i++) {
        if (deadlines[i].due_ms - clock_steady_ms <= most_ms) {
            most_ms = deadlines[i].due_ms - clock_steady_ms;
            next = deadlines[i].timer;
        }
    }
    clock_steady_ms += most_ms;
    clock_wall_ms += most_ms;
    if (next) {
        timer_stop(next);
        next->expired(next);
    }
    return most_ms;
}

size_t timers_running(void) {
    return deadline_count;
}

/* The log */

static char last_line[sizeof machine->failure / 2];

static void note(const char *format, va_list arguments) {
    (void)vsnprintf(last_line, sizeof last_line, format, arguments);
    if (machine->verbose)
        (void)fprintf(stderr, "%9.3f %s\n", (double)(clock_steady_ms - 1000000) / 1000, last_line);
}

void log_write(enum log_level level, const char *format, ...) {
    if (level == LOG_LEVEL_INFO && !machine->verbose)
        return;
    va_list arguments;
    va_start(arguments, format);
    note(format, arguments);
    va_end(arguments);
    expect(!strstr(last_line, "damaged"), "a crash looks like damage: %s", last_line);
}

void log_limited(UNUSED struct log_limit *limit, UNUSED enum log_level level, const char *format,
                 ...) {
    va_list arguments;
    va_start(arguments, format);
    note(format, arguments);
    va_end(arguments);
}

void log_fatal(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    note(format, arguments);
    va_end(arguments);
    expect(faults.broke_device, "the broker gave up without cause: %s", last_line);
    exit(ENDED_KILLED);
}
