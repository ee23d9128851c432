// The module eddy.base.move_call, which moves a call in progress from one coroutine to another.
//
// `move_call(from, to, callee)` takes two coroutines that are suspended in a yield. The innermost call of `callee` in
// `from`, with all that it has called, changes places with the yield of `to`:
//
//   from: a > b > callee > c > yield          from: a > b > yield
//   to:   d > yield                     ==>   to:   d > callee > c > yield
//
// So the next resume of `from` is a return from `callee`, and when `callee` does return, that is a return from the
// yield of `to`. `callee` is a Lua function without `...`. No C function can be among the frames, since they have
// yielded.
#pragma once

#include <lua.h>

int move_call_open(lua_State *lua);
