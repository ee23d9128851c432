// The module eddy.base.is_constant_upvalue. Given a function and the number of one of its upvalues, it tells whether
// no code assigns to that variable.
#pragma once

#include <lua.h>

int upvalue_open(lua_State *lua);
