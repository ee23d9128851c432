#include "cell/slabs.h"

#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
  SLAB_BYTES = 16 << 10,
  REGION_BYTES = 2 << 20,
  WORD_BITS = 64,
  WORDS = SLAB_BYTES / SLABS_GRAIN / WORD_BITS,
  // Each collection empties about half of a heap, and the program then fills it again.
  LEAST_SPARE_SLABS = 256,
  SWEEP_AHEAD_BYTES = 512,
};

struct slab {
  struct slab *older;
  struct slab *newer;
  uint32_t block_size;
  uint32_t reciprocal; // 2^32 / block_size, rounded up
  uint32_t capacity;
  uint32_t free_count;
  uint32_t first_word; // none before it has a bit
  uint64_t free[WORDS];
  _Alignas(64) char blocks[];
};

static void push(struct bytes *stack, void *pointer) {
  bytes_append(stack, &pointer, sizeof pointer);
}

static void *pop(struct bytes *stack) {
  if (stack->size == 0) return NULL;
  stack->size -= sizeof(void *);
  return *(void **)(stack->data + stack->size);
}

static size_t height(const struct bytes *stack) {
  return stack->size / sizeof(void *);
}

static bool add_region(struct slabs *slabs) {
  char *mapped = mmap(NULL, 2 * REGION_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return false;
  size_t before = -(uintptr_t)mapped % REGION_BYTES;
  char *region = mapped + before;
  if (before > 0) munmap(mapped, before);
  munmap(region + REGION_BYTES, REGION_BYTES - before);
  // A small state should not take a whole huge page.
  if (slabs->region_count > 0) madvise(region, REGION_BYTES, MADV_HUGEPAGE);
  slabs->region_count++;
  for (size_t offset = REGION_BYTES; offset > 0; offset -= SLAB_BYTES) {
    push(&slabs->returned, region + offset - SLAB_BYTES);
  }
  return true;
}

static void enlist(struct size_class *class, struct slab *slab) {
  slab->older = class->newest;
  slab->newer = NULL;
  *(class->newest ? &class->newest->newer : &class->oldest) = slab;
  class->newest = slab;
}

static void delist(struct size_class *class, struct slab *slab) {
  *(slab->older ? &slab->older->newer : &class->oldest) = slab->newer;
  *(slab->newer ? &slab->newer->older : &class->newest) = slab->older;
}

static bool add_slab(struct slabs *slabs, uint32_t block_size) {
  struct slab *slab = pop(&slabs->spare);
  if (!slab && slabs->returned.size == 0 && !add_region(slabs)) return false;
  if (!slab) slab = pop(&slabs->returned);
  uint32_t capacity = (SLAB_BYTES - sizeof *slab) / block_size;
  *slab = (struct slab){.block_size = block_size, .capacity = capacity, .free_count = capacity};
  slab->reciprocal = UINT32_MAX / block_size + 1;
  memset(slab->free, 0xff, capacity / WORD_BITS * sizeof(uint64_t));
  slab->free[capacity / WORD_BITS] = (UINT64_C(1) << capacity % WORD_BITS) - 1;
  enlist(slabs_class_of(slabs, block_size), slab);
  return true;
}

static bool refill(struct slabs *slabs, uint32_t block_size) {
  struct size_class *class = slabs_class_of(slabs, block_size);
  if (!class->oldest && !add_slab(slabs, block_size)) return false;
  struct slab *slab = class->oldest;
  while (slab->free[slab->first_word] == 0) {
    slab->first_word++;
  }
  class->ready = slab->free[slab->first_word];
  class->base = slab->blocks + (size_t)slab->first_word * WORD_BITS * block_size;
  slab->free[slab->first_word] = 0;
  slab->free_count -= __builtin_popcountll(class->ready);
  if (slab->free_count == 0) delist(class, slab);
  return true;
}

void *slabs_allocate(struct slabs *slabs, size_t size) {
  return slabs_class_of(slabs, size)->ready || refill(slabs, slabs_block_size(size)) ? slabs_take(slabs, size) : NULL;
}

static void retire(struct slabs *slabs, struct slab *slab) {
  delist(slabs_class_of(slabs, slab->block_size), slab);
  size_t in_use = slabs->region_count * (REGION_BYTES / SLAB_BYTES) - height(&slabs->returned) - height(&slabs->spare);
  push(&slabs->spare, slab);
  while (height(&slabs->spare) > LEAST_SPARE_SLABS + 2 * in_use) {
    push(&slabs->returned, slab = pop(&slabs->spare));
    // The kernel works in whole pages, so with larger pages than slabs it would zero the neighbours too.
    if (getpagesize() <= SLAB_BYTES) madvise(slab, SLAB_BYTES, MADV_DONTNEED);
  }
}

// Apart, so that the usual release saves no registers.
static __attribute__((noinline)) void *refile(struct slabs *slabs, struct slab *slab) {
  if (slab->free_count == 1) {
    enlist(slabs_class_of(slabs, slab->block_size), slab);
  } else {
    retire(slabs, slab);
  }
  return NULL;
}

void *slabs_release(struct slabs *slabs, void *block) {
  struct slab *slab = (struct slab *)((char *)block - (uintptr_t)block % SLAB_BYTES);
  uint32_t index = (uint32_t)((uint64_t)((char *)block - slab->blocks) * slab->reciprocal >> 32);
  slab->free[index / WORD_BITS] |= UINT64_C(1) << index % WORD_BITS;
  slab->first_word = 0;
  // A sweep goes from the newest object to the oldest, and so down the addresses.
  __builtin_prefetch((char *)block - SWEEP_AHEAD_BYTES);
  return ++slab->free_count == 1 || slab->free_count == slab->capacity ? refile(slabs, slab) : NULL;
}
