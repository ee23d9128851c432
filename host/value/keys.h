// Finds an object's keys by their bytes, in a time that does not grow with their number.
#pragma once

#include "base/bytes.h"
#include "value/packed.h"

enum { KEYS_ABSENT = -1, KEYS_FEW = 32 };

// A zeroed one is ready for keys_reset. It points into the keys, and does not copy them.
struct keys {
  struct bytes spans;
  struct bytes slots;
  uint32_t count;
  uint32_t mask;
};

// Forgets all, and makes room for `most`.
void keys_reset(struct keys *keys, size_t most);
void keys_free(struct keys *keys);

// Differs from one run to the next, so that no input can be made to collide.
uint64_t keys_hash(struct span text);

// The slot that has the key, or the empty one that it belongs in. Among few keys, a crude hash can do little harm.
static inline __attribute__((always_inline)) int32_t *keys_slot(const struct keys *keys, struct span key) {
  const struct span *spans = (const struct span *)keys->spans.data;
  uint64_t position = 0;
  if (keys->mask >= KEYS_FEW * 4) {
    position = keys_hash(key);
  } else if (key.size > 0) {
    position = key.size * 19 + key.data[0] * 7 + key.data[key.size / 2] * 3 + key.data[key.size - 1] * 11;
  }
  for (;; position++) {
    int32_t *slot = (int32_t *)keys->slots.data + (position & keys->mask);
    if (*slot == KEYS_ABSENT || span_equals(spans[*slot], key)) return slot;
  }
}

// Keys are numbered from 0 as they are added. One with no data takes a number and is never found.
static inline void keys_add(struct keys *keys, struct span key) {
  if (key.data) *keys_slot(keys, key) = (int32_t)keys->count;
  ((struct span *)keys->spans.data)[keys->count++] = key;
}

static inline int32_t keys_find(const struct keys *keys, struct span key) {
  return *keys_slot(keys, key);
}
