#include "cell/heap.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "cell/budget.h"
#include "cell/slabs.h"

// The sanitizers must see every block.
#ifdef EDDY_SANITIZE
enum { LARGEST_SLAB_BLOCK = 0 };
#else
enum { LARGEST_SLAB_BLOCK = SLABS_LARGEST_BLOCK };
#endif

// If the system has no smaller block to give, not even the error could be reported.
enum { LEAST_REFUSED_BYTES = 1 << 20 };

// Linking mimalloc replaces the C library's allocator, so larger blocks come from it.
static void *new_block(struct slabs *slabs, size_t size) {
  return size <= LARGEST_SLAB_BLOCK ? slabs_allocate(slabs, size) : memory_try_resize(NULL, size);
}

static void free_block(struct slabs *slabs, void *block, size_t size) {
  if (size > LARGEST_SLAB_BLOCK) {
    free(block);
  } else if (block) {
    slabs_release(slabs, block);
  }
}

static void *resize_block(struct slabs *slabs, void *block, size_t old_size, size_t size) {
  if (old_size > LARGEST_SLAB_BLOCK && size > LARGEST_SLAB_BLOCK) return memory_try_resize(block, size);
  void *moved = new_block(slabs, size);
  if (!moved) return NULL;
  memcpy(moved, block, size < old_size ? size : old_size);
  free_block(slabs, block, old_size);
  return moved;
}

struct heap {
  struct account account;
  struct slabs slabs;
  struct slabs host_slabs; // apart, as what lasts would scatter Lua's short-lived objects
};

static _Thread_local struct heap *selected;

// Apart, so that the usual call saves no registers.
static __attribute__((noinline)) void *allocate_otherwise(struct heap *heap, void *block, size_t old_size,
                                                          size_t size) {
  if (size == 0) {
    free(block);
    return NULL;
  }
  if (block && size > old_size) heap->account.credit -= (ptrdiff_t)(size - old_size);
  if (size > old_size && heap->account.credit < 0 && !budget_report(&heap->account, size - old_size)) return NULL;
  block = block ? resize_block(&heap->slabs, block, old_size, size) : new_block(&heap->slabs, size);
  return heap->account.grants_all || size < LEAST_REFUSED_BYTES ? memory_checked(block) : block;
}

static bool fits_slab(size_t size) {
  return size > 0 && size <= LARGEST_SLAB_BLOCK;
}

static inline void *allocate(void *opaque, void *block, size_t old_size, size_t size) {
  struct heap *heap = opaque;
  heap->account.used += size - old_size;
  if (!block) {
    heap->account.credit -= (ptrdiff_t)size;
    bool is_ready = heap->account.credit >= 0 && fits_slab(size) && slabs_class_of(&heap->slabs, size)->ready;
    if (is_ready) return slabs_take(&heap->slabs, size);
  } else if (size == 0 && fits_slab(old_size)) {
    return slabs_release(&heap->slabs, block);
  }
  return allocate_otherwise(heap, block, old_size, size);
}

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>

// LuaJIT keeps its trace buffer by a pointer beyond the block, which looks like a leak. A suppression would have each
// process read its debug symbols at exit, which takes several times as long as a short run.
void *heap_allocate(void *heap, void *block, size_t old_size, size_t size) {
  __lsan_disable();
  block = allocate(heap, block, old_size, size);
  __lsan_enable();
  return block;
}
#else
void *heap_allocate(void *heap, void *block, size_t old_size, size_t size) {
  return allocate(heap, block, old_size, size);
}
#endif

struct heap *heap_new(void) {
  struct heap *heap = memory_new(sizeof *heap);
  heap->account.grants_all = true;
  return heap;
}

void heap_select(struct heap *heap) {
  selected = heap;
  budget_select(&heap->account);
}

void *heap_block_new(size_t size) {
  struct heap *heap = selected;
  heap->account.used += size;
  heap->account.credit -= (ptrdiff_t)size;
  if (heap->account.credit < 0) budget_report(&heap->account, 0);
  return memory_checked(new_block(&heap->host_slabs, size));
}

void heap_block_free(void *block, size_t size) {
  selected->account.used -= size;
  free_block(&selected->host_slabs, block, size);
}
