/* The life of a script, and the cap on its memory. */
#include "script/script.h"

#include <stdlib.h>

#include "base/memory.h"
#include "script/call.h"
#include "script/message.h"

/* Not base/memory.h: garbage that waits for Lua's collector must not hold up the memory alarm. */
static void *allocate(void *context, void *block, size_t size, size_t new_size) {
    struct script *script = context;
    if (!block)
        size = 0; /* Lua passes the kind of object instead */
    if (new_size == 0) {
        free(block);
        script->memory_used_bytes -= size;
        return NULL;
    }
    if (new_size > size && new_size - size > script->memory_limit_bytes - script->memory_used_bytes)
        return NULL;
    void *moved = realloc(block, new_size);
    if (moved)
        script->memory_used_bytes = script->memory_used_bytes - size + new_size;
    return moved;
}

static int run_file(lua_State *lua) {
    const struct script_settings *settings = lua_touserdata(lua, 1);
    sandbox_open(lua);
    module_open(lua, settings->options);
    message_view_open(lua);
    loader_push_file(lua, settings->path + script_of(lua)->folder.size);
    lua_call(lua, 0, 0);
    types_finish(lua);
    return 0;
}

static bool open_interpreter(struct script *script, const char *path, struct error *error) {
    lua_State *lua = lua_newstate(allocate, script);
    if (!lua)
        return error_set(error, 0, "%s: not enough memory for an interpreter", path);
    *(struct script **)lua_getextraspace(lua) = script;
    if (!call_open(lua, error)) {
        lua_close(lua);
        return false;
    }
    script->lua = lua;
    return true;
}

static bool run(struct script *script, struct script_settings settings, struct error *error) {
    const char *name = settings.path + script->folder.size;
    script->loading = true;
    enum call_outcome outcome =
        call_run_host(script->lua, run_file, &settings, call_set_up_ms(script), name);
    script->loading = false;
    return outcome == CALL_RETURNED ||
           error_set(error, 0, "%.*s%s", BYTES_ARGS(script->folder), call.text);
}

struct script *script_load(const struct script_settings *settings, struct error *error) {
    const char *slash = strrchr(settings->path, '/');
    struct bytes folder = bytes_of(settings->path);
    folder.size = slash ? (size_t)(slash + 1 - settings->path) : 0;

    struct script *script = memory_alloc(sizeof *script);
    *script = (struct script){
        .time_ms = settings->time_ms,
        .memory_limit_bytes = settings->memory_bytes,
        .folder = memory_copy_bytes(folder),
    };
    if (open_interpreter(script, settings->path, error) && run(script, *settings, error))
        return script;
    script_free(script);
    return NULL;
}

void script_append_types(const struct script *script, struct vector *types) {
    for (size_t i = 0; i < script->types.count; i++)
        vector_push(types, script->types.items[i]);
}

void script_free(struct script *script) {
    if (!script)
        return;
    if (script->lua) {
        lua_close(script->lua);
        call_close();
    }
    vector_free(&script->types);
    memory_free_bytes(script->folder);
    memory_free(script, sizeof *script);
}
