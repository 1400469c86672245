/* Calls into a script: protected, bounded in CPU time, and never nested.
 *
 * A hook doubles the cost of every instruction, so none is set while all is well. A timer on the
 * loop thread's CPU clock ticks every few milliseconds, and its signal handler sets the hook once
 * the same call has been running for too long. From then until the call is over, every instruction
 * and every function call raises, so neither `pcall` nor __close lets the script go on. A refusal
 * ends a call in the same way. */
#pragma once

#include <signal.h>

#include "base/turn.h"
#include "script/host.h"

enum {
    CALL_HANDLER_INDEX = 1, /* where call_open leaves the message handler */
    CALL_UNITS = 3,
    CALL_PLACE_MAX = LUA_IDSIZE + 16,
    /* The least budget for loading and for each call of a replay, which may build large tables. */
    CALL_SET_UP_MS = 2000,
};

enum call_outcome { CALL_RETURNED, CALL_REFUSED, CALL_FAILED };

struct call {
    lua_State *volatile lua; /* NULL between calls */
    volatile uint64_t time_ms;
    volatile sig_atomic_t ticked; /* a tick has landed in it */
    volatile sig_atomic_t stopping;

    /* Of the last call that did not return: "file:line: cause", and where the cause starts. */
    char text[600];
    size_t cause_offset;
};

extern struct call call;

/* Prepares a new interpreter, whose stack is empty. The timer runs while any is open. */
bool call_open(lua_State *lua, struct error *error);
void call_close(void);

enum call_outcome call_conclude(lua_State *lua, int status, const char *origin) COLD;

/* Calls the function that is on the stack below its arguments, and pops them all. Does not raise.
 * `origin` is the place to blame if Lua knows no better, as when memory runs out. */
static ALWAYS_INLINE enum call_outcome call_run(lua_State *lua, int argument_count,
                                                uint64_t time_ms, const char *origin) {
    call.time_ms = time_ms;
    call.lua = lua;
    int status = lua_pcall(lua, argument_count, 0, CALL_HANDLER_INDEX);
    call.lua = NULL;
    turn_spend(CALL_UNITS);
    if (likely(status == LUA_OK && !call.ticked && !call.stopping))
        return CALL_RETURNED;
    return call_conclude(lua, status, origin);
}

/* Runs `body` in the same way, with `context` as a light userdata at index 1. */
enum call_outcome call_run_host(lua_State *lua, lua_CFunction body, void *context, uint64_t time_ms,
                                const char *origin);

static inline uint64_t call_set_up_ms(const struct script *script) {
    return script->time_ms > CALL_SET_UP_MS ? script->time_ms : CALL_SET_UP_MS;
}

/* Each ends the running call. */
int call_refuse(lua_State *lua, const char *cause);
int call_stop(lua_State *lua) COLD;

/* For loops in C, where no hook fires. */
static ALWAYS_INLINE void call_check_time(lua_State *lua) {
    if (unlikely(call.stopping))
        call_stop(lua);
}

/* Writes "file:line" of the innermost Lua function, or nothing if none runs. Does not raise. */
void call_find_place(lua_State *lua, char place[CALL_PLACE_MAX]);
