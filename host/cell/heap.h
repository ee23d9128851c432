// A cell's memory: its Lua state's, and what the host holds for its handlers. All of it counts towards the limit.
#pragma once

#include <stddef.h>

struct heap;

// It lasts as long as the process. It begins as after budget_grant_all(true), since LuaJIT crashes if an allocation
// fails while it makes a state.
struct heap *heap_new(void);
// A lua_Alloc.
void *heap_allocate(void *heap, void *block, size_t old_size, size_t size);
// Before each turn of its cell, on the thread that takes it.
void heap_select(struct heap *heap);

// For the host, out of the selected heap. It cannot fail, and its bytes are not set. `size` is above 0.
void *heap_block_new(size_t size);
// In a turn of the same cell, with the same size.
void heap_block_free(void *block, size_t size);
