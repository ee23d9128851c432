// The cells of one process, and the two ways to run them: by the real clock or by the virtual one.
#pragma once

#include "cell/cell.h"
#include "cell/runtime_ffi.h"

struct scheduler;
struct watchdog;

enum { RUNTIME_MOST_CELLS = 4096 };

// Makes the main cell too. Each cell requires `boot_module`, which returns the function that runs one turn.
struct runtime *runtime_new(bool is_virtual, const char *boot_module, void *owner);
// Runs the main cell, or under the virtual clock every cell, on this thread until runtime_finish.
void runtime_run(struct runtime *runtime);

// Any thread. `adopt` gets the cell before anyone else can post to it. NULL at RUNTIME_MOST_CELLS.
struct cell *runtime_add_cell(struct runtime *runtime, void (*adopt)(struct cell *, void *), void *argument);
// The head of the list of schedulers.
struct scheduler **runtime_lock_schedulers(struct runtime *runtime);
void runtime_unlock_schedulers(struct runtime *runtime);

bool runtime_is_virtual(const struct runtime *runtime);
struct watchdog *runtime_watchdog(const struct runtime *runtime);
