// A cell is one Lua state, one libuv loop, its timers and an inbox. One thread at a time runs it, in turns:
//
//   poll I/O ──> callbacks only post notices ──> Lua takes notices and due timers, and runs handlers for a while
//
// Only cell_post and the functions that read constants may be called off the cell's turn.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

#include "cell/cell_ffi.h"

// How a turn begins.
enum cell_poll {
  CELL_POLL_NOTHING, // leave I/O and other threads' notices for later, which keeps a virtual run repeatable
  CELL_POLL_INBOX,   // take only the latter, which needs no system call
  CELL_POLL_READY,   // take what is there
  CELL_POLL_WAIT,    // sleep until there is something to do
};

// What the cells of one runtime share.
struct cell_group {
  struct runtime *runtime;
  struct cell *main_cell;
  struct watchdog *watchdog;
  const char *boot_module;
  bool is_virtual;
  double virtual_ms;
  // Counts the busy cells and the inboxes that hold notices. It is raised before each hand-off, so it reaches zero
  // only when every cell is done; the main cell then gets TOKEN_QUIET.
  atomic_long busy;
};

// The first turn loads the Lua side. The cell counts as busy until then. Use runtime_add_cell, which calls this.
struct cell *cell_new(struct cell_group *group, int32_t id);
// Before its first turn.
void cell_make_service(struct cell *cell);
uv_loop_t *cell_loop(struct cell *cell);

// Its scheduler fills this in before anyone else knows of the cell.
struct cell_home {
  const char *scheduler;
  bool may_block;
};

struct cell_home *cell_home(struct cell *cell);

void cell_turn(struct cell *cell, enum cell_poll poll);
// Has another thread's first notice call `wake` on that thread, rather than make the descriptor readable.
void cell_set_waker(struct cell *cell, void (*wake)(void *), void *argument);

// For whoever schedules the cell, between its turns.
bool cell_is_runnable(const struct cell *cell);
bool cell_is_busy(const struct cell *cell);
// How soon the libuv loop must run even if its descriptor stays silent: 0, some milliseconds, or infinity.
double cell_io_due_in_ms(struct cell *cell);
// Readable when the cell has I/O or another thread's notices to take.
int cell_descriptor(struct cell *cell);
