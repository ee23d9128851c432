// Counts 64-bit keys, in the cell's heap. A zeroed one is empty.
#pragma once

#include "base/bytes.h"
#include "value/packed.h"

struct tally_slot {
  uint64_t key;
  int64_t count; // 0 in a free slot
};

struct tally {
  struct tally_slot *slots;
  uint32_t capacity;
  uint32_t size; // how many keys it has
};

// A key whose count comes to 0 is removed.
void tally_add(struct tally *tally, uint64_t key, int64_t change);
void tally_free(struct tally *tally);
void tally_save(const struct tally *tally, struct bytes *out);
// Takes what tally_save wrote from the front of `rest`. False if that is too short.
bool tally_load(struct tally *tally, struct span *rest);
