// Finds a field whose value is nil, as in `{ ip = login.ip }` when the login has no address. To Lua there is no such
// field, but LuaJIT keeps its key in the table until the table grows. This reads LuaJIT's own structures.
#pragma once

#include <lua.h>
#include <stdbool.h>

#include "value/nil_field_ffi.h"

// Whether the table at that place on the stack has one whose key is a string.
bool nil_field_exists(lua_State *lua, int index);

// The module `eddy.value.nil_field`: `exists(table)`, and `name(table)`, which is nil if the name has been collected.
// `name` takes time in proportion to all the strings of the state.
// Its `address(table)` is for nil_field_may_end_in_nil.
int nil_field_open(lua_State *lua);
