#include "value/keys.h"

#include <sys/auxv.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static uint64_t seed;

__attribute__((constructor)) static void choose_seed(void) {
  seed = XXH3_64bits((const void *)getauxval(AT_RANDOM), 16);
}

uint64_t keys_hash(struct span text) {
  return XXH3_64bits_withSeed(text.data, text.size, seed);
}

void keys_reset(struct keys *keys, size_t most) {
  size_t slots = 16;
  while (slots < most * (most <= KEYS_FEW ? 4 : 2)) {
    slots *= 2;
  }
  keys->count = 0;
  keys->mask = (uint32_t)(slots - 1);
  if (keys->slots.capacity < slots * sizeof(int32_t)) {
    bytes_reserve(&keys->slots, slots * sizeof(int32_t));
    bytes_reserve(&keys->spans, keys->slots.capacity / sizeof(int32_t) / 2 * sizeof(struct span));
  }
  memset(keys->slots.data, KEYS_ABSENT, slots * sizeof(int32_t));
}

void keys_free(struct keys *keys) {
  bytes_free(&keys->spans);
  bytes_free(&keys->slots);
}
