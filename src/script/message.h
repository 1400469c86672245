/* The message that `route` is given, and its headers.
 *
 * Neither is an object, so routing allocates nothing. Each is a light userdata that holds a serial
 * number, and is good only while that is the number of the running call. Fields are decoded from
 * the broker's message each time that they are read. */
#pragma once

#include "broker/route.h"
#include "script/bindings.h"

/* Handles are odd, so none is the address of a binding's table. */
enum { VIEW_FIRST_HANDLE = 1, VIEW_HEADERS_OFFSET = 2, VIEW_HANDLE_STEP = 4 };

struct message_view {
    uintptr_t handle; /* between calls, that of the next one, which no script has seen */
    struct route *route;
    const struct script_bindings *bindings;
};

extern struct message_view message_view;

void message_view_open(lua_State *lua);

/* Pushes the message, which lasts until message_view_end. Does not raise. */
static ALWAYS_INLINE void message_view_begin(lua_State *lua, struct route *route,
                                             const struct script_bindings *bindings) {
    message_view.route = route;
    message_view.bindings = bindings;
    lua_pushlightuserdata(lua, (void *)message_view.handle); // NOLINT(performance-no-int-to-ptr)
}

static ALWAYS_INLINE void message_view_end(void) {
    message_view.handle += VIEW_HANDLE_STEP;
}
