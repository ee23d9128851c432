// Allocation that cannot fail: the host has no way to go on without memory, so it says so and ends the process.
#pragma once

#include <stddef.h>

#include "base/memory_ffi.h"

// Blocks from this size up are put on huge pages.
enum { MEMORY_HUGE = 32 << 20 };

// Says that memory or address space has run out, and exits with status 1. It allocates nothing.
_Noreturn void memory_run_out(void);
// Gives the block, unless it is NULL.
void *memory_checked(void *block);
// Zeroed. Release all of these with free().
void *memory_new(size_t size);
void *memory_resize(void *block, size_t size);
char *memory_copy_string(const char *text);
// The exception, for Lua, which can raise: NULL if there is no memory.
void *memory_try_resize(void *block, size_t size);
