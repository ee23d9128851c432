// A hash table from 64-bit keys to counts or addresses, in the cell's heap. A zeroed one is empty.
#pragma once

#include "base/bytes.h"
#include "value/packed.h"

struct word_slot {
  uint64_t key;
  int64_t value; // 0 in a free slot
};

struct word_table {
  struct word_slot *slots;
  uint32_t capacity;
  uint32_t size; // how many keys it has; keyed items (value.h) may share one
};

extern uint64_t word_table_seed;

// The seed keeps any input from being made to collide. The capacity counts too, or copying one table into a smaller
// one in the order of its slots would pile the keys up.
static inline uint32_t word_table_home(const struct word_table *table, uint64_t key) {
  uint64_t mixed = (key ^ word_table_seed ^ table->capacity) * UINT64_C(0x9e3779b97f4a7c15);
  mixed = (mixed ^ mixed >> 32) * UINT64_C(0xd6e8feb86659fd93);
  return (uint32_t)(mixed >> 32) & (table->capacity - 1);
}

// The slot that has the key, or the free one that it belongs in. The table must have slots.
static inline struct word_slot *word_table_slot(const struct word_table *table, uint64_t key) {
  for (uint32_t place = word_table_home(table, key);; place = (place + 1) & (table->capacity - 1)) {
    struct word_slot *slot = &table->slots[place];
    if (slot->value == 0 || slot->key == key) return slot;
  }
}

// 0 for a key that it lacks.
static inline int64_t word_table_get(const struct word_table *table, uint64_t key) {
  return table->slots ? word_table_slot(table, key)->value : 0;
}

// The key's value if it is in one of the first two slots that it could be in, or else any other. It takes no branch.
static inline int64_t word_table_guess(const struct word_table *table, uint64_t key) {
  uint32_t home = word_table_home(table, key);
  return table->slots[(home + (table->slots[home].key != key)) & (table->capacity - 1)].value;
}

static inline void word_table_prefetch(const struct word_table *table, uint64_t key) {
  if (table->slots) __builtin_prefetch(&table->slots[word_table_home(table, key)]);
}

// Changes the key's value by that much. A key whose value comes to 0 is removed. Only a new key makes the table
// grow, so a caller may remove keys while it goes through the slots.
void word_table_add(struct word_table *table, uint64_t key, int64_t change);
// Adds each of the other table's values, times `sign`.
void word_table_merge(struct word_table *table, const struct word_table *other, int sign);
// Gives back the slots that removals have left spare. It is apart, since a table that empties often fills again.
// It leaves or makes at least `least` slots, a power of two: among few keys, spare slots spare most collisions.
void word_table_fit(struct word_table *table, uint32_t least);
void word_table_free(struct word_table *table);
void word_table_save(const struct word_table *table, struct bytes *out);
// Takes what word_table_save wrote from the front of `rest`. False if that is too short.
bool word_table_load(struct word_table *table, struct span *rest);
