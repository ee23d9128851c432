// Breaks into the user's Lua, on stock LuaJIT.
//
// A signal to the cell's thread sets a count hook. The hook asks Lua for an error and raises it, but only in the user's
// own functions. For a runaway it does so at every instruction until the beat moves, so nothing can swallow it.
//
// Compiled code ignores hooks. It does check the profiler's flag, at every line, once a profiler has been asked for in
// line mode, even in vain. So a thread that ignores the hook takes the profiler, of which the process has one, and
// trips it. Giving it back throws the cell's compiled code away. A thread that is only ever found in LuaJIT's own C
// code, as in a pattern that backtracks, is not given the profiler, since it might never give it back.
#pragma once

#include <lua.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "cell/heartbeat_ffi.h"

struct interrupt;

// The hook calls the function that `eddy.runtime.watchdog` puts in the registry.
struct interrupt *interrupt_new(lua_State *lua, const struct heartbeat *heartbeat);

// These four are for the cell's own turn.
void interrupt_prepare(struct interrupt *interrupt);
void interrupt_enter(struct interrupt *interrupt);
void interrupt_leave(struct interrupt *interrupt);
void interrupt_for_memory(struct interrupt *interrupt);

// These two are for the watchdog's thread.
void interrupt_for_runaway(struct interrupt *interrupt, uint32_t beat, double limit_ms);
// Takes the next step towards delivering what was asked for. Returns false if nothing was.
bool interrupt_pursue(struct interrupt *interrupt, pthread_t thread);
