// The Lua module `eddy.rule.host`, for lua/eddy/rule alone. Its functions use the stack API, since they read and build
// tables.
#pragma once

#include <lua.h>

// Pushes the function that takes one of `eddy.value.native`'s, whose upvalues it shares, and gives the module.
int rule_native_open(lua_State *lua);
