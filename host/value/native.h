// The Lua module `eddy.value.native`, which lua/eddy/value/codec.lua alone uses. Tables are made and read through the
// stack API, whose cost does not depend on how many shapes or types a program has, as that of compiled Lua does.
#pragma once

#include <lua.h>

// Every function of the module has these upvalues.
#define UPVALUE_SHAPES lua_upvalueindex(1)    // userdata: struct shapes
#define UPVALUE_ANCHORS lua_upvalueindex(2)   // each cached shape's metatable
#define UPVALUE_ARRAY lua_upvalueindex(3)     // the metatable of JSON arrays
#define UPVALUE_ERROR lua_upvalueindex(4)     // the metatable of structured errors
#define UPVALUE_HOOKS lua_upvalueindex(5)     // Lua functions, by name
#define UPVALUE_WORKSPACE lua_upvalueindex(6) // each function's own

// LuaJIT's type for FFI values, which its header does not name.
enum { LUA_TYPE_CDATA = 10 };

// Pushes the function that takes the two metatables and the hooks, and gives the module's functions.
int native_open(lua_State *lua);
