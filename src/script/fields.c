/* AMQP fields as Lua values. Validation has bounded their depth, and so the recursion here. */
#include <math.h>

#include "script/call.h"

enum { SLOTS_PER_LEVEL = 4 };

static void begin_level(lua_State *lua) {
    luaL_checkstack(lua, SLOTS_PER_LEVEL, NULL);
    lua_newtable(lua);
}

/* Of entries with the same name the first counts, as in table_find. */
void script_push_table(lua_State *lua, struct bytes table) {
    struct bytes name;
    struct field field;
    begin_level(lua);
    while (table_next(&table, &name, &field)) {
        call_check_time(lua);
        script_push_bytes(lua, name);
        lua_pushvalue(lua, -1);
        if (lua_rawget(lua, -3) == LUA_TNIL) {
            script_push_field(lua, field);
            lua_replace(lua, -2);
            lua_rawset(lua, -3);
        } else {
            lua_pop(lua, 2);
        }
    }
}

static void push_array(lua_State *lua, struct bytes array) {
    struct field field;
    begin_level(lua);
    for (lua_Integer position = 1; array_next(&array, &field); position++) {
        script_push_field(lua, field);
        lua_rawseti(lua, -2, position);
    }
}

void script_push_field(lua_State *lua, struct field field) {
    int64_t integer = 0;
    double real = 0;
    if (field_is_text(field))
        script_push_bytes(lua, field.value);
    else if (field_to_integer(field, &integer))
        lua_pushinteger(lua, integer);
    else if (field_to_real(field, &real))
        lua_pushnumber(lua, real);
    else if (field.type == FIELD_BOOLEAN)
        lua_pushboolean(lua, field.value.data[0]);
    else if (field.type == FIELD_TIMESTAMP)
        lua_pushinteger(lua, (lua_Integer)load_64(field.value.data));
    else if (field.type == FIELD_DECIMAL)
        lua_pushnumber(lua, (int32_t)load_32(field.value.data + 1) / pow(10, field.value.data[0]));
    else if (field.type == FIELD_TABLE)
        script_push_table(lua, field.value);
    else if (field.type == FIELD_ARRAY)
        push_array(lua, field.value);
    else
        lua_pushnil(lua);
}
