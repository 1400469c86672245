/* Tells from a function's byte code whether it can keep hold of one of its arguments. */
#pragma once

#include "script/host.h"

/* For the function on top of the stack, and its parameter at `index`, counted from 0. False only if
 * all that the function does with it is to read fields and call methods. Does not raise. */
bool parameter_may_escape(lua_State *lua, unsigned index);
