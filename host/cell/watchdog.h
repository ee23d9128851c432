// Finds handlers that compute past their time limit, from a thread of its own.
//
//   a cell's beat stands still ──> its thread's CPU time passes the limit ──> an interrupt, until the beat moves
//
// CPU time is what counts, so neither a busy machine nor a blocking call makes a handler a runaway. The thread sleeps
// while no cell runs.
#pragma once

#include <lua.h>
#include <stdint.h>

#include "cell/interrupt.h"

struct watchdog;
struct watch;

struct watchdog *watchdog_new(void);

// One for each cell, made on its first turn.
struct watch *watchdog_watch(struct watchdog *watchdog, lua_State *lua, int32_t cell);
// Around each turn, on its thread.
void watch_enter(struct watch *watch);
void watch_leave(struct watch *watch);

struct watch_report {
  int32_t cell;
  double stuck_ms;     // for how long it has been in one handler, or 0
  const char *handler; // the kind of that handler
  bool is_unstoppable; // it is a runaway that the interrupt does not reach
  double busy_ms;      // in all, as far as looking now and then tells
  double memory_bytes; // after its last turn
};

// Any thread. `visit` gets each cell that has had a turn, under the watchdog's lock.
void watchdog_report(struct watchdog *watchdog, void (*visit)(const struct watch_report *, void *), void *argument);
// Any thread. A number that changes whenever any cell gets on to another handler or turn.
uint32_t watchdog_beats(struct watchdog *watchdog);
// Any thread. Treats each handler of this kind that is running now as a runaway.
void watchdog_cut_short(struct watchdog *watchdog, const char *kind);
