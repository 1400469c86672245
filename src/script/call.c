#include "script/call.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "amqp/reply.h"
#include "base/clock.h"
#include "broker/destination.h"
#include "broker/effects.h"

/* The manual's name for this member, which older releases of glibc lack. */
#ifndef sigev_notify_thread_id
#define sigev_notify_thread_id _sigev_un._tid
#endif

enum { TICK_SIGNAL = SIGVTALRM, TICK_NS = 4000000, LEVELS_SEARCHED = 16 };

enum {
    CALLS_TIMED = 1024, /* after these, ticks are samples enough */
    DEBT_BUDGETS = 4,
    DEBT_MARGIN_US = 100000, /* from short calls to none */
    FORGIVENESS_DIVISOR = 4,
    SHORT_CALL_MS = 1,
    SHORT_TICK_NS = 250000,
};

enum { LARGE_HEAP_BYTES = 16 * MIB, COLLECTED_BYTES_PER_MS = 256 * KIB };

/* The first two divide the most room that a heap has had under its cap, and the last the cap. */
enum { STEPPING_DIVISOR = 3, COLLECTING_DIVISOR = 8, FULL_DIVISOR = 64 };

struct call call;

static timer_t ticker;
static timer_t short_ticker; /* a CPU clock is looked at too rarely for a short call */
static volatile int64_t first_tick_us;
static volatile int64_t sampled_ns; /* in the running call */
static volatile sig_atomic_t is_timed;
static size_t open_count;
static enum call_outcome verdict; /* CALL_RETURNED until the running call is made to stop */
static bool text_has_place;

void call_find_place(lua_State *lua, char place[CALL_PLACE_MAX]) {
    lua_Debug frame;
    place[0] = '\0';
    for (int level = 0; !place[0] && lua_getstack(lua, level, &frame); level++) {
        if (lua_getinfo(lua, "Sl", &frame) && frame.currentline > 0)
            (void)snprintf(place, CALL_PLACE_MAX, "%s:%d", frame.short_src, frame.currentline);
    }
}

static void set_text(const char *place, const char *cause) {
    char text[sizeof call.text]; /* apart, as the cause may be the old text */
    const char *separator = place[0] ? ": " : "";
    (void)snprintf(text, sizeof text, "%s%s%s", place, separator, cause);
    memcpy(call.text, text, strlen(text) + 1);
    call.cause_offset = strlen(place) + strlen(separator);
    text_has_place = place[0];
}

static void set_text_here(lua_State *lua, const char *cause) {
    char place[CALL_PLACE_MAX];
    call_find_place(lua, place);
    set_text(place, cause);
}

static bool starts_with_file(const char *text, const char *file) {
    size_t size = strlen(file);
    return strncmp(text, file, size) == 0 && text[size] == ':';
}

static bool starts_with_place(lua_State *lua, const char *text) {
    lua_Debug frame;
    for (int level = 0; level < LEVELS_SEARCHED && lua_getstack(lua, level, &frame); level++) {
        lua_getinfo(lua, "S", &frame);
        if (starts_with_file(text, frame.short_src))
            return true;
    }
    return false;
}

static void describe(lua_State *lua, const char *text) {
    if (starts_with_place(lua, text)) {
        set_text("", text);
        text_has_place = true;
    } else {
        set_text_here(lua, text);
    }
}

/* The message handler. It runs no code of the script's, such as a __tostring. */
static int describe_error(lua_State *lua) {
    if (verdict != CALL_RETURNED)
        return 1;
    const char *text = lua_tostring(lua, 1);
    if (!text)
        text = lua_pushfstring(lua, "raised a %s value as an error", luaL_typename(lua, 1));
    describe(lua, text);
    return 1;
}

static void blame_overrun(const struct script *script, const char *place) {
    char cause[128];
    (void)snprintf(cause, sizeof cause, "used more than %" PRIu64 " ms of CPU time%s", call.time_ms,
                   call.time_ms < script->time_ms ? ", after repeated overruns" : "");
    set_text(place, cause);
}

int call_stop(lua_State *lua) {
    if (verdict == CALL_RETURNED) {
        char place[CALL_PLACE_MAX];
        call_find_place(lua, place);
        blame_overrun(script_of(lua), place);
        verdict = CALL_FAILED;
    }
    lua_pushboolean(lua, false);
    return lua_error(lua);
}

static void on_hook(lua_State *lua, UNUSED lua_Debug *frame) {
    call_stop(lua);
}

/* lua_sethook is the one function of Lua's that is made to be called from a signal handler. */
static void begin_stopping(lua_State *lua) {
    call.stopping = true;
    lua_sethook(lua, on_hook, LUA_MASKCALL | LUA_MASKCOUNT, 1);
}

int call_refuse(lua_State *lua, const char *cause) {
    set_text_here(lua, cause);
    verdict = CALL_REFUSED;
    begin_stopping(lua);
    return call_stop(lua);
}

static int64_t read_us(clockid_t clock) {
    return clock_read_ns(clock) / 1000;
}

/* Time counts from the first tick in a call, so a call is stopped a little late, never early. */
static void on_tick(UNUSED int signal_number) {
    static int64_t last_tick_us;
    lua_State *lua = call.lua;
    int64_t now_us = read_us(CLOCK_THREAD_CPUTIME_ID);
    if (lua && !is_timed)
        sampled_ns = sampled_ns + (now_us - last_tick_us) * 1000;
    last_tick_us = now_us;
    if (!lua || call.stopping)
        return;
    call.ticked = call.ticked + 1;
    if (call.ticked == 1) {
        first_tick_us = now_us;
    } else if ((uint64_t)(now_us - first_tick_us) / 1000 >= call.time_ms) {
        begin_stopping(lua);
    }
}

static void forgive(struct script *script) {
    int64_t now_us = read_us(CLOCK_MONOTONIC);
    int64_t forgiven_us = (now_us - script->debt_at_us) / FORGIVENESS_DIVISOR;
    script->debt_at_us += forgiven_us * FORGIVENESS_DIVISOR;
    script->debt_us = script->debt_us > forgiven_us ? script->debt_us - forgiven_us : 0;
}

/* The time spent earns nothing, or on a busy machine it would pay for itself. */
static void add_debt(struct script *script, int64_t start_us) {
    if (!is_timed)
        forgive(script);
    script->debt_at_us = read_us(CLOCK_MONOTONIC);
    script->debt_us += read_us(CLOCK_THREAD_CPUTIME_ID) - start_us;
    script->is_watched = true;
}

static uint64_t room_bytes(const struct script *script) {
    return script->memory_limit_bytes - script->extension.memory_bytes;
}

static bool is_full(const struct script *script) {
    return room_bytes(script) < script->memory_limit_bytes / FULL_DIVISOR;
}

static void collect(struct script *script) {
    turn_spend(script->extension.memory_bytes / TURN_BYTES_PER_UNIT);
    lua_gc(script->lua, LUA_GCCOLLECT);
    script->most_room_bytes = room_bytes(script);
}

static void count_outcome(struct script *script, enum call_outcome outcome) {
    if (effects.is_dry_run || outcome == CALL_RETURNED)
        return;
    if (outcome == CALL_REFUSED) {
        script->extension.refusals++;
        return;
    }
    char text[sizeof script->extension.last_failure.text];
    (void)snprintf(text, sizeof text, "%.*s%s", BYTES_ARGS(script->folder), call.text);
    extension_note_failure(&script->extension, text);
    if (call.ticked)
        add_debt(script, first_tick_us);
}

static void explain_status(lua_State *lua, int status, const char *origin) {
    if (status == LUA_ERRMEM && call.stopping) {
        blame_overrun(script_of(lua), origin);
    } else if (status == LUA_ERRMEM) {
        char cause[96];
        (void)snprintf(cause, sizeof cause, "not enough memory: a script may use %" PRIu64 " bytes",
                       script_of(lua)->memory_limit_bytes);
        set_text(origin, cause);
        /* Lua collects before it gives up on an object, but not for a string buffer. */
        collect(script_of(lua));
    } else if (status == LUA_ERRERR) {
        set_text(origin, "stack overflow");
    }
}

static enum call_outcome conclude(lua_State *lua, int status, const char *origin) {
    enum call_outcome outcome = verdict;
    /* Ticks are samples: the slower a script, the sooner one lands in it and ends the share. */
    turn_spend((size_t)call.ticked * TURN_SHARE_UNITS);
    lua_sethook(lua, NULL, 0, 0);
    if (outcome == CALL_RETURNED && status != LUA_OK) {
        explain_status(script_of(lua)->lua, status, origin);
        outcome = CALL_FAILED;
    }
    /* A syntax error has no frame, but names its file. */
    if (outcome != CALL_RETURNED && !text_has_place && !starts_with_file(call.text, origin))
        set_text(origin, call.text);
    count_outcome(script_of(lua), outcome);
    script_of(lua)->extension.time_ns += (uint64_t)sampled_ns;
    sampled_ns = 0;
    call.ticked = 0;
    call.stopping = false;
    verdict = CALL_RETURNED;
    return outcome;
}

enum call_outcome call_conclude(lua_State *lua, int status, const char *origin) {
    lua_settop(lua, CALL_HANDLER_INDEX);
    return conclude(lua, status, origin);
}

/* Lua lets garbage grow as large as what is in use, which may be past the cap. It then collects if
 * an object does not fit, but its string buffers and PCRE2 just fail. So that collection is made a
 * little earlier, between calls. One step starts it, and Lua takes the others as it allocates, so
 * other clients get their turns. Where there is no room left for that, it is made at once. A leak
 * makes those ever more frequent, so their time is wasted like an overrun's if they leave the heap
 * full. */
void call_tend_heap(struct script *script) {
    const uint64_t *bytes = &script->extension.memory_bytes;
    if (room_bytes(script) < script->most_room_bytes / COLLECTING_DIVISOR) {
        int64_t start_us = read_us(CLOCK_THREAD_CPUTIME_ID);
        collect(script);
        if (is_full(script))
            add_debt(script, start_us);
    } else if (room_bytes(script) < script->most_room_bytes / STEPPING_DIVISOR &&
               !is_full(script)) {
        turn_spend(TURN_SHARE_UNITS);
        lua_gc(script->lua, LUA_GCSTEP, 0);
        script->most_room_bytes = 0;
    }
    if (room_bytes(script) > script->most_room_bytes)
        script->most_room_bytes = room_bytes(script);
    /* Any call may still have to collect all garbage at once, as after a table has grown. */
    if (*bytes >= LARGE_HEAP_BYTES && call.time_ms >= script->time_ms)
        call.time_ms += *bytes / COLLECTED_BYTES_PER_MS;
}

static int64_t begin_timing(void) {
    is_timed = true;
    return read_us(CLOCK_THREAD_CPUTIME_ID);
}

static void end_timing(struct script *script, int64_t start_us) {
    script->extension.time_ns += (uint64_t)(read_us(CLOCK_THREAD_CPUTIME_ID) - start_us) * 1000;
    is_timed = false;
}

static void set_ticks(timer_t timer, long period_ns) {
    timer_settime(timer, 0, &(struct itimerspec){{0, period_ns}, {0, period_ns}}, NULL);
}

static enum call_outcome run_in_debt(lua_State *lua, int argument_count, int64_t excess_us,
                                     const char *origin) {
    if (excess_us > (int64_t)script_of(lua)->time_ms * 1000 + DEBT_MARGIN_US) {
        set_text(origin, is_full(script_of(lua))
                             ? "suspended for a moment: not enough memory is left"
                             : "suspended for a moment: its calls keep running out of CPU time");
        return call_conclude(lua, LUA_ERRRUN, origin);
    }
    set_ticks(short_ticker, SHORT_TICK_NS);
    enum call_outcome outcome = call_run_for(lua, argument_count, SHORT_CALL_MS, origin);
    set_ticks(short_ticker, 0);
    return outcome;
}

enum call_outcome call_run_watched(lua_State *lua, int argument_count, const char *origin) {
    struct script *script = script_of(lua);
    forgive(script);
    int64_t excess_us = script->debt_us - DEBT_BUDGETS * (int64_t)script->time_ms * 1000;
    script->is_watched = excess_us > 0 || script->extension.calls < CALLS_TIMED;
    int64_t start_us = begin_timing();
    enum call_outcome outcome = excess_us > 0
                                    ? run_in_debt(lua, argument_count, excess_us, origin)
                                    : call_run_for(lua, argument_count, script->time_ms, origin);
    end_timing(script, start_us);
    return outcome;
}

static void push_host(lua_State *lua, lua_CFunction body, void *context) {
    lua_pushcfunction(lua, body);
    lua_pushlightuserdata(lua, context);
}

enum call_outcome call_run_host(lua_State *lua, lua_CFunction body, void *context,
                                const char *origin) {
    push_host(lua, body, context);
    return call_run(lua, 1, origin);
}

enum call_outcome call_run_chore(lua_State *lua, lua_CFunction body, void *context,
                                 const char *origin) {
    push_host(lua, body, context);
    return call_run_for(lua, 1, script_of(lua)->time_ms, origin);
}

enum call_outcome call_set_up(lua_State *lua, lua_CFunction body, void *context,
                              const char *origin) {
    uint64_t time_ms = script_of(lua)->time_ms;
    bool was_dry_run = effects.is_dry_run;
    push_host(lua, body, context);
    effects.is_dry_run = true;
    enum call_outcome outcome =
        call_run_for(lua, 1, time_ms > CALL_SET_UP_MS ? time_ms : CALL_SET_UP_MS, origin);
    effects.is_dry_run = was_dry_run;
    return outcome;
}

/* A thread has no message handler, but keeps its frames when it dies. */
enum call_outcome call_resume(lua_State *thread, int argument_count, int *result_count,
                              const char *origin) {
    forgive(script_of(thread));
    int64_t start_us = begin_timing();
    call_begin_budget(script_of(thread), script_of(thread)->time_ms);
    call.lua = thread;
    int status = lua_resume(thread, NULL, argument_count, result_count);
    call.lua = NULL;
    turn_spend(CALL_UNITS);
    if (status == LUA_ERRRUN && verdict == CALL_RETURNED)
        describe(thread, lua_type(thread, -1) == LUA_TSTRING
                             ? lua_tostring(thread, -1)
                             : "raised an error that is not a string");
    enum call_outcome outcome = conclude(thread, status == LUA_YIELD ? LUA_OK : status, origin);
    end_timing(script_of(thread), start_us);
    if (outcome == CALL_RETURNED)
        script_of(thread)->settled_bytes = script_of(thread)->extension.memory_bytes;
    return outcome == CALL_RETURNED && status == LUA_YIELD ? CALL_YIELDED : outcome;
}

bool call_report(struct script *script, enum call_outcome outcome, const char *what,
                 const struct destination *object, struct error *error) {
    if (outcome == CALL_REFUSED)
        return error_set(error, REPLY_PRECONDITION_FAILED, "%s", call.text + call.cause_offset);
    if (object)
        log_limited(&script->failure_lines, LOG_LEVEL_ERROR,
                    "%s failed for " OBJECT_FORMAT ": %.*s%s", what, DESTINATION_ARGS(object),
                    BYTES_ARGS(script->folder), call.text);
    else
        log_limited(&script->failure_lines, LOG_LEVEL_ERROR, "%s failed: %.*s%s", what,
                    BYTES_ARGS(script->folder), call.text);
    return error_set(error, REPLY_PRECONDITION_FAILED, "%s failed: %s", what, call.text);
}

/* A thread's CPU clock stands still while it waits, so an idle broker gets no ticks. */
static bool start_ticker(struct error *error) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = TICK_SIGNAL};
    event.sigev_notify_thread_id = gettid();
    bool has_first = timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &ticker) == 0;
    if (!has_first || timer_create(CLOCK_MONOTONIC, &event, &short_ticker) != 0) {
        error_format(error, 0, "cannot create the timers for scripts: %s", strerror(errno));
        if (has_first)
            timer_delete(ticker);
        return false;
    }

    struct sigaction action = {.sa_handler = on_tick, .sa_flags = SA_RESTART};
    sigaction(TICK_SIGNAL, &action, NULL);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, TICK_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    set_ticks(ticker, TICK_NS);
    return true;
}

bool call_open(lua_State *lua, struct error *error) {
    if (open_count == 0 && !start_ticker(error))
        return false;
    open_count++;
    struct script *script = script_of(lua);
    uint64_t half_bytes = script->memory_limit_bytes / 2;
    script->large_heap_bytes = half_bytes < LARGE_HEAP_BYTES ? half_bytes : LARGE_HEAP_BYTES;
    script->most_room_bytes = half_bytes;
    script->is_watched = true;
    lua_pushcfunction(lua, describe_error);
    return true;
}

void call_close(void) {
    if (--open_count > 0)
        return;
    timer_delete(ticker);
    timer_delete(short_ticker);
}
