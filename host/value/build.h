// Makes Lua values of packed bytes, which need not be sound. For the functions of native.h.
#pragma once

#include <lua.h>

#include "value/field_names.h"

// Pushes the value at the front of `packed`, and moves past it. False if the bytes are corrupt, with anything left on
// the stack.
bool build_value(lua_State *lua, struct span *packed);
// Stores a run of sound values in the table at `list`, from 1 on. If `names` has a set, an object may become a *partial
// event*: a table with no shape, and only those fields.
bool build_all(lua_State *lua, struct span packed, int list, const struct field_names *names);
