#include "script/call.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

/* The manual's name for this member, which older releases of glibc lack. */
#ifndef sigev_notify_thread_id
#define sigev_notify_thread_id _sigev_un._tid
#endif

enum { TICK_SIGNAL = SIGVTALRM, TICK_NS = 4000000, LEVELS_SEARCHED = 16 };

struct call call;

static timer_t ticker;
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

/* The message handler. It runs no code of the script's, such as a __tostring. */
static int describe_error(lua_State *lua) {
    if (verdict != CALL_RETURNED)
        return 1;
    const char *text = lua_tostring(lua, 1);
    if (!text)
        text = lua_pushfstring(lua, "raised a %s value as an error", luaL_typename(lua, 1));
    if (starts_with_place(lua, text)) {
        set_text("", text);
        text_has_place = true;
    } else {
        set_text_here(lua, text);
    }
    return 1;
}

int call_stop(lua_State *lua) {
    if (verdict == CALL_RETURNED) {
        char cause[64];
        (void)snprintf(cause, sizeof cause, "used more than %" PRIu64 " ms of CPU time",
                       call.time_ms);
        set_text_here(lua, cause);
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

/* Time counts from the first tick in a call, so a call is stopped a little late, never early. */
static void on_tick(UNUSED int signal_number) {
    static uint64_t first_tick_us;
    lua_State *lua = call.lua;
    if (!lua || call.stopping)
        return;
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    uint64_t now_us = (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
    if (!call.ticked) {
        call.ticked = true;
        first_tick_us = now_us;
    } else if ((now_us - first_tick_us) / 1000 >= call.time_ms) {
        begin_stopping(lua);
    }
}

static void explain_status(lua_State *lua, int status, const char *origin) {
    if (status == LUA_ERRMEM) {
        char cause[96];
        (void)snprintf(cause, sizeof cause, "not enough memory: a script may use %" PRIu64 " bytes",
                       script_of(lua)->memory_limit_bytes);
        set_text(origin, cause);
        /* Lua collects before it gives up on an object, but not for a string buffer. */
        lua_gc(lua, LUA_GCCOLLECT);
    } else if (status == LUA_ERRERR) {
        set_text(origin, "stack overflow");
    }
}

enum call_outcome call_conclude(lua_State *lua, int status, const char *origin) {
    enum call_outcome outcome = verdict;
    /* Ticks are samples: the slower a script, the sooner one lands in it and ends the share. */
    if (call.ticked)
        turn_spend(TURN_SHARE_UNITS);
    lua_sethook(lua, NULL, 0, 0);
    lua_settop(lua, CALL_HANDLER_INDEX);
    call.ticked = false;
    call.stopping = false;
    verdict = CALL_RETURNED;

    if (outcome == CALL_RETURNED && status != LUA_OK) {
        explain_status(lua, status, origin);
        outcome = CALL_FAILED;
    }
    /* A syntax error has no frame, but names its file. */
    if (outcome != CALL_RETURNED && !text_has_place && !starts_with_file(call.text, origin))
        set_text(origin, call.text);
    return outcome;
}

enum call_outcome call_run_host(lua_State *lua, lua_CFunction body, void *context, uint64_t time_ms,
                                const char *origin) {
    lua_pushcfunction(lua, body);
    lua_pushlightuserdata(lua, context);
    return call_run(lua, 1, time_ms, origin);
}

/* A thread's CPU clock stands still while it waits, so an idle broker gets no ticks. */
static bool start_ticker(struct error *error) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = TICK_SIGNAL};
    event.sigev_notify_thread_id = gettid();
    if (timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &ticker) != 0)
        return error_set(error, 0, "cannot create the timer for scripts: %s", strerror(errno));

    struct sigaction action = {.sa_handler = on_tick, .sa_flags = SA_RESTART};
    sigaction(TICK_SIGNAL, &action, NULL);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, TICK_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    timer_settime(ticker, 0, &(struct itimerspec){{0, TICK_NS}, {0, TICK_NS}}, NULL);
    return true;
}

bool call_open(lua_State *lua, struct error *error) {
    if (open_count == 0 && !start_ticker(error))
        return false;
    open_count++;
    lua_pushcfunction(lua, describe_error);
    return true;
}

void call_close(void) {
    if (--open_count == 0)
        timer_delete(ticker);
}
