// The module eddy.base.frames, which finds the user's frames on a coroutine's stack. `debug.getinfo` would build a
// table for each of eddy's too, at several times the cost of all else that a failure takes.
#pragma once

#include <lua.h>
#include <stdbool.h>
#include <stdint.h>

#include "cell/frames_ffi.h"

int frames_open(lua_State *lua);
// Whether a hook's frame is in the code of eddy's library, or in a built-in that this has called. Some of those, such
// as `table.move`, are bytecode.
bool frames_runs_for_eddy(lua_State *lua, lua_Debug *frame);
