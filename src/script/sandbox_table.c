/* The table library, as the Lua manual has it, within the time budget.
 * A range costs time whether or not it holds anything, and a tiny table can have a huge length. */
#include <limits.h>

#include "script/call.h"

static lua_Integer check_length(lua_State *lua) {
    luaL_checktype(lua, 1, LUA_TTABLE);
    return luaL_len(lua, 1);
}

static lua_Integer optional_last(lua_State *lua, int index) {
    luaL_checktype(lua, 1, LUA_TTABLE);
    return lua_isnoneornil(lua, index) ? luaL_len(lua, 1) : luaL_checkinteger(lua, index);
}

static void push_element(lua_State *lua, lua_Integer position) {
    call_check_time(lua);
    lua_geti(lua, 1, position);
}

/* From the first argument to the table at `target`, in an order that is safe if they overlap. */
static void copy_range(lua_State *lua, lua_Integer from, lua_Integer count, int target,
                       lua_Integer to) {
    bool backwards = to > from && to <= from + (count - 1) && lua_rawequal(lua, 1, target);
    for (lua_Integer done = 0; done < count; done++) {
        lua_Integer offset = backwards ? count - 1 - done : done;
        push_element(lua, from + offset);
        lua_seti(lua, target, to + offset);
    }
}

static int table_move(lua_State *lua) {
    lua_Integer first = luaL_checkinteger(lua, 2);
    lua_Integer last = luaL_checkinteger(lua, 3);
    lua_Integer to = luaL_checkinteger(lua, 4);
    int target = lua_isnoneornil(lua, 5) ? 1 : 5;
    luaL_checktype(lua, 1, LUA_TTABLE);
    luaL_checktype(lua, target, LUA_TTABLE);
    if (first <= last) {
        lua_Unsigned span = (lua_Unsigned)last - (lua_Unsigned)first;
        luaL_argcheck(lua, span < LUA_MAXINTEGER, 3, "too many elements to move");
        luaL_argcheck(lua, to <= LUA_MAXINTEGER - (lua_Integer)span, 4, "destination wrap around");
        copy_range(lua, first, (lua_Integer)span + 1, target, to);
    }
    lua_pushvalue(lua, target);
    return 1;
}

static int table_insert(lua_State *lua) {
    lua_Integer length = check_length(lua);
    luaL_argcheck(lua, length < LUA_MAXINTEGER, 1, "too long");
    lua_Integer position = length + 1;
    if (lua_gettop(lua) == 3) {
        position = luaL_checkinteger(lua, 2);
        luaL_argcheck(lua, position >= 1 && position <= length + 1, 2, "position out of bounds");
        if (position <= length)
            copy_range(lua, position, length - position + 1, 1, position + 1);
    } else if (lua_gettop(lua) != 2) {
        return luaL_error(lua, "wrong number of arguments to 'insert'");
    }
    lua_seti(lua, 1, position);
    return 0;
}

static int table_remove(lua_State *lua) {
    lua_Integer length = check_length(lua);
    lua_Integer position = luaL_optinteger(lua, 2, length);
    luaL_argcheck(lua, position == length || (position >= 1 && position - 1 <= length), 2,
                  "position out of bounds");
    push_element(lua, position);
    if (position < length)
        copy_range(lua, position + 1, length - position, 1, position);
    lua_pushnil(lua);
    lua_seti(lua, 1, position < length ? length : position);
    return 1;
}

static int table_concat(lua_State *lua) {
    size_t separator_size = 0;
    const char *separator = luaL_optlstring(lua, 2, "", &separator_size);
    lua_Integer last = optional_last(lua, 4);
    lua_Integer first = luaL_optinteger(lua, 3, 1);
    luaL_Buffer out;
    luaL_buffinit(lua, &out);
    for (lua_Integer position = first; position <= last; position++) {
        push_element(lua, position);
        if (!lua_isstring(lua, -1))
            return luaL_error(lua, "invalid value (%s) at index %I in table for 'concat'",
                              luaL_typename(lua, -1), position);
        luaL_addvalue(&out);
        if (position == last)
            break;
        luaL_addlstring(&out, separator, separator_size);
    }
    luaL_pushresult(&out);
    return 1;
}

static int table_unpack(lua_State *lua) {
    lua_Integer last = optional_last(lua, 3);
    lua_Integer first = luaL_optinteger(lua, 2, 1);
    if (first > last)
        return 0;
    lua_Unsigned span = (lua_Unsigned)last - (lua_Unsigned)first;
    if (span >= INT_MAX || !lua_checkstack(lua, (int)span + 1))
        return luaL_error(lua, "too many results to unpack");
    for (int offset = 0; offset <= (int)span; offset++)
        push_element(lua, first + offset);
    return (int)span + 1;
}

static int less_than(lua_State *lua) {
    lua_pushboolean(lua, lua_compare(lua, 1, 2, LUA_OPLT));
    return 1;
}

/* Lua's own sort will do if it has a function to call, since the hook fires on calls. */
static int table_sort(lua_State *lua) {
    luaL_checktype(lua, 1, LUA_TTABLE);
    if (lua_isnoneornil(lua, 2)) {
        lua_settop(lua, 1);
        lua_pushcfunction(lua, less_than);
    }
    return lua_tocfunction(lua, lua_upvalueindex(1))(lua);
}

const luaL_Reg sandbox_table_functions[] = {
    {"concat", table_concat},
    {"insert", table_insert},
    {"move", table_move},
    {"remove", table_remove},
    {"sort", table_sort},
    {"unpack", table_unpack},
    {NULL, NULL},
};
