/* moonhare.command, moonhare.on and moonhare.every.
 *
 * They are written in Lua, in lua/host/, as is the `broker` object. Those files are loaded only
 * into a script that uses one of the three, and get a table of the host's functions that the script
 * never sees. This file has those by which they offer commands, handlers and timers. */
#include "script/admin.h"

#include "base/memory.h"
#include "script/admin_call.h"
#include "script/admin_events.h"
#include "script/admin_walk.h"
#include "script/shipped.h"

#define LIBRARY_KEY "moonhare.admin"

enum { OFFERS_MAX = 1000, TITLE_BYTES_MAX = 80 };

struct script_command {
    struct command command;
    struct script *script;
    int reference;
    struct buffer options;
    struct buffer help;
    char title[TITLE_BYTES_MAX]; /* for the log */
};

struct repetition {
    struct script *script;
    int reference;
    int64_t period_ms;
    int64_t began_at_ms;
    struct timer timer;
    struct routine *routine;
};

struct admin {
    struct hearing hearing;
    struct vector repetitions;
    size_t offer_count;
    bool is_active;
};

/* Keeps the value alive, and returns its reference. */
static int keep(lua_State *lua, int index) {
    lua_pushvalue(lua, index);
    return luaL_ref(lua, LUA_REGISTRYINDEX);
}

/* Commands */

static void begin_command(lua_State *lua, struct routine *routine) {
    lua_rawgeti(lua, LUA_REGISTRYINDEX, ((struct script_command *)routine->owner)->reference);
    script_push_table(lua, routine->options);
}

static bool end_command(struct routine *routine, const struct error *failure) {
    routine->output->end(routine->output, failure);
    return false;
}

static void start_command(const struct command *offered, struct bytes options,
                          UNUSED struct user *user, struct command_output *output) {
    static const struct routine_methods methods = {begin_command, end_command};
    struct script_command *command = CONTAINER_OF(offered, struct script_command, command);
    struct routine *routine = routine_start(command->script, &methods, command, command->title);
    routine->output = output;
    routine->options = memory_copy_bytes(options);
}

/* (name, summary, options, their names, help, function). */
static int offer_command(lua_State *lua) {
    struct script *script = script_of(lua);
    const struct command offered = {.name = luaL_checkstring(lua, 1),
                                    .summary = luaL_checkstring(lua, 2),
                                    .start = start_command};
    keep(lua, 1);
    keep(lua, 2);
    int reference = keep(lua, 6);
    struct script_command *command = memory_alloc(sizeof *command);
    *command =
        (struct script_command){.command = offered, .script = script, .reference = reference};
    (void)snprintf(command->title, sizeof command->title, "the command '%s'", offered.name);
    vector_push(&script->extension.commands, &command->command);
    admin_put_ordered(lua, &command->options, 3, 4);
    admin_put_ordered(lua, &command->help, 5, 4);
    command->command.options = buffer_bytes(&command->options);
    command->command.help = buffer_bytes(&command->help);
    return 0;
}

/* Timers */

static void begin_repetition(lua_State *lua, struct routine *routine) {
    lua_rawgeti(lua, LUA_REGISTRYINDEX, ((struct repetition *)routine->owner)->reference);
}

static bool end_repetition(struct routine *routine, UNUSED const struct error *failure) {
    struct repetition *repetition = routine->owner;
    int64_t left_ms = repetition->began_at_ms + repetition->period_ms - clock_steady_ms;
    repetition->routine = NULL;
    if (routine->script->admin->is_active)
        timer_start(&repetition->timer, left_ms > 0 ? left_ms : 0);
    return false;
}

static void on_period(struct timer *timer) {
    static const struct routine_methods methods = {begin_repetition, end_repetition};
    struct repetition *repetition = CONTAINER_OF(timer, struct repetition, timer);
    repetition->began_at_ms = clock_steady_ms;
    if (!routines_are_stopped && !repetition->routine)
        repetition->routine =
            routine_start(repetition->script, &methods, repetition, "a function of moonhare.every");
}

/* (milliseconds, function) */
static int offer_timer(lua_State *lua) {
    struct script *script = script_of(lua);
    int64_t period_ms = script_check_ms(lua, 1, "the period");
    if (period_ms == 0)
        return luaL_error(lua, "the period must be at least 1 millisecond");
    int reference = keep(lua, 2);
    struct repetition *repetition = memory_alloc(sizeof *repetition);
    *repetition =
        (struct repetition){.script = script, .reference = reference, .period_ms = period_ms};
    timer_init(&repetition->timer, on_period);
    vector_push(&script->admin->repetitions, repetition);
    return 0;
}

/* The library */

static int offer_handler(lua_State *lua) {
    hearing_add_handler(lua, &script_of(lua)->admin->hearing);
    return 0;
}

static int push_place(lua_State *lua) {
    char place[CALL_PLACE_MAX];
    call_find_place(lua, place);
    lua_pushstring(lua, place);
    return 1;
}

/* It is stripped of its line numbers, so that each error is laid at a line of the script's. */
static void push_host_file(lua_State *lua, const char *path) {
    struct bytes text = shipped_text(path);
    if (luaL_loadbufferx(lua, (const char *)text.data, text.size, path, "t") != LUA_OK)
        lua_error(lua);
    struct buffer code = loader_dump(lua);
    lua_pop(lua, 1);
    int status = luaL_loadbufferx(lua, (const char *)code.data, code.size, path, "b");
    buffer_free(&code);
    if (status != LUA_OK)
        lua_error(lua);
}

static void push_host(lua_State *lua) {
    static const luaL_Reg functions[] = {{"command", offer_command},
                                         {"every", offer_timer},
                                         {"on", offer_handler},
                                         {"place", push_place},
                                         {NULL, NULL}};
    lua_newtable(lua);
    luaL_setfuncs(lua, functions, 0);
    luaL_setfuncs(lua, admin_call_functions, 0);
    luaL_setfuncs(lua, admin_walk_functions, 0);
    luaL_setfuncs(lua, admin_message_functions, 0);
    walks_prepare(lua);
    lua_newtable(lua);
    walk_messages_prepare(lua, lua_gettop(lua));
    lua_setfield(lua, -2, "message_methods");
}

static void push_library(lua_State *lua) {
    if (lua_getfield(lua, LUA_REGISTRYINDEX, LIBRARY_KEY) != LUA_TNIL)
        return;
    lua_pop(lua, 1);
    struct script *script = script_of(lua);
    if (!script->admin) {
        script->admin = memory_alloc_zeroed(sizeof *script->admin);
        hearing_init(&script->admin->hearing, script);
    }
    push_host_file(lua, SHIPPED_PREFIX "host/admin.lua");
    push_host(lua);
    push_host_file(lua, SHIPPED_PREFIX "host/broker.lua");
    lua_pushvalue(lua, -2);
    lua_call(lua, 1, 1);
    lua_call(lua, 2, 1);
    lua_pushvalue(lua, -1);
    lua_setfield(lua, LUA_REGISTRYINDEX, LIBRARY_KEY);
}

/* Calls the library's function whose name is the upvalue. */
static int forward(lua_State *lua) {
    const char *name = lua_tostring(lua, lua_upvalueindex(1));
    if (!script_of(lua)->loading)
        return luaL_error(lua, "call moonhare.%s at the top of the file, not in a call", name);
    push_library(lua);
    if (++script_of(lua)->admin->offer_count > OFFERS_MAX)
        return luaL_error(lua, "a script may have %d commands, handlers and timers", OFFERS_MAX);
    lua_getfield(lua, -1, name);
    lua_insert(lua, 1);
    lua_pop(lua, 1);
    lua_call(lua, lua_gettop(lua) - 1, LUA_MULTRET);
    return lua_gettop(lua);
}

/* The life of a script */

void admin_open(lua_State *lua) {
    static const char *const names[] = {"command", "on", "every"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        lua_pushstring(lua, names[i]);
        lua_pushcclosure(lua, forward, 1);
        lua_setfield(lua, -2, names[i]);
    }
}

void admin_finish(lua_State *lua) {
    if (!script_of(lua)->admin)
        return;
    push_library(lua);
    lua_getfield(lua, -1, "finish");
    lua_call(lua, 0, 0);
    lua_pop(lua, 1);
}

void admin_activate(struct script *script, bool is_start) {
    struct admin *admin = script->admin;
    routines_are_stopped &= !is_start;
    if (!admin || admin->is_active)
        return;
    admin->is_active = true;
    hearing_start(&admin->hearing, is_start);
    for (size_t i = 0; i < admin->repetitions.count; i++) {
        struct repetition *repetition = admin->repetitions.items[i];
        timer_start(&repetition->timer, repetition->period_ms);
    }
}

void admin_deactivate(struct script *script) {
    struct admin *admin = script->admin;
    if (!admin)
        return;
    admin->is_active = false;
    hearing_stop(&admin->hearing);
    for (size_t i = 0; i < admin->repetitions.count; i++) {
        struct repetition *repetition = admin->repetitions.items[i];
        timer_stop(&repetition->timer);
        if (repetition->routine)
            repetition->routine->ends_at_ms = 0;
    }
}

void admin_free(struct script *script) {
    struct admin *admin = script->admin;
    if (!admin)
        return;
    admin_deactivate(script);
    hearing_deinit(&admin->hearing);
    for (size_t i = 0; i < admin->repetitions.count; i++)
        memory_free(admin->repetitions.items[i], sizeof(struct repetition));
    vector_free(&admin->repetitions);
    for (size_t i = 0; i < script->extension.commands.count; i++) {
        struct script_command *command = script->extension.commands.items[i];
        buffer_free(&command->options);
        buffer_free(&command->help);
        memory_free(command, sizeof *command);
    }
    memory_free(admin, sizeof *admin);
    script->admin = NULL;
}
