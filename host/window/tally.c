#include "window/tally.h"

#include <sys/auxv.h>

#include "cell/heap.h"

enum { FEWEST_SLOTS = 2, QUICKLY_GROWN_SLOTS = 4096 };

static uint64_t seed;

__attribute__((constructor)) static void choose_seed(void) {
  memcpy(&seed, (const char *)getauxval(AT_RANDOM) + sizeof seed, sizeof seed);
}

// The seed keeps any input from being made to collide. The capacity counts too, or copying one tally into a smaller
// one in the order of its slots would pile the keys up.
static inline uint32_t home_of(const struct tally *tally, uint64_t key) {
  uint64_t mixed = (key ^ seed ^ tally->capacity) * UINT64_C(0x9e3779b97f4a7c15);
  mixed = (mixed ^ mixed >> 32) * UINT64_C(0xd6e8feb86659fd93);
  return (uint32_t)(mixed >> 32) & (tally->capacity - 1);
}

static inline struct tally_slot *slot_for(const struct tally *tally, uint64_t key) {
  for (uint32_t place = home_of(tally, key);; place = (place + 1) & (tally->capacity - 1)) {
    struct tally_slot *slot = &tally->slots[place];
    if (slot->count == 0 || slot->key == key) return slot;
  }
}

void tally_free(struct tally *tally) {
  if (tally->slots) heap_block_free(tally->slots, tally->capacity * sizeof *tally->slots);
  *tally = (struct tally){0};
}

static void resize(struct tally *tally, uint32_t capacity) {
  size_t size = capacity * sizeof *tally->slots;
  struct tally moved = {memset(heap_block_new(size), 0, size), capacity, tally->size};
  for (uint32_t place = 0; place < tally->capacity; place++) {
    if (tally->slots[place].count) *slot_for(&moved, tally->slots[place].key) = tally->slots[place];
  }
  tally_free(tally);
  *tally = moved;
}

// Moves back the keys that were placed beyond a slot that has become free.
static void close_gap(struct tally *tally, uint32_t gap) {
  uint32_t mask = tally->capacity - 1;
  for (uint32_t place = (gap + 1) & mask; tally->slots[place].count; place = (place + 1) & mask) {
    if (((place - home_of(tally, tally->slots[place].key)) & mask) < ((place - gap) & mask)) continue;
    tally->slots[gap] = tally->slots[place];
    tally->slots[place].count = 0;
    gap = place;
  }
}

void tally_add(struct tally *tally, uint64_t key, int64_t change) {
  if ((uint64_t)tally->size * 8 >= (uint64_t)tally->capacity * 5 || tally->size + 1 == tally->capacity) {
    uint32_t capacity = tally->capacity;
    resize(tally, capacity == 0 ? FEWEST_SLOTS : capacity < QUICKLY_GROWN_SLOTS ? capacity * 4 : capacity * 2);
  }
  struct tally_slot *slot = slot_for(tally, key);
  tally->size += slot->count == 0;
  *slot = (struct tally_slot){key, slot->count + change};
  if (slot->count != 0) return;
  close_gap(tally, (uint32_t)(slot - tally->slots));
  if (--tally->size < tally->capacity / 16) resize(tally, tally->capacity / 2);
}

void tally_save(const struct tally *tally, struct bytes *out) {
  bytes_append(out, &tally->size, sizeof tally->size);
  for (uint32_t place = 0; place < tally->capacity; place++) {
    if (tally->slots[place].count) bytes_append(out, &tally->slots[place], sizeof *tally->slots);
  }
}

bool tally_load(struct tally *tally, struct span *rest) {
  uint32_t left = 0;
  if (!packed_take_count(rest, &left)) return false;
  for (struct tally_slot slot; left > 0 && packed_take(rest, &slot, sizeof slot); left--) {
    tally_add(tally, slot.key, slot.count);
  }
  return left == 0;
}
