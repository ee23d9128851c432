// Keeps the app's `pcall` and `xpcall` from catching a runaway. To raise it again afterwards is not enough, since after
// `return pcall(...)` the next instruction is already the library's.
#pragma once

#include <lua.h>

// Call it before Lua's libraries are opened. It puts a second `pcall` and `xpcall` into the registry's table
// "eddy.protected_calls", for eddy's library, so that its frames can be told from the app's.
void protected_calls_make_own(lua_State *lua);
// Raises the value on top of the stack, past the app's protected calls.
int protected_calls_raise_past(lua_State *lua);
// The module eddy.base.raise_past_app, which is that function.
int protected_calls_open(lua_State *lua);
