#include "window/word_table.h"

#include <sys/auxv.h>

#include "cell/heap.h"

enum { FEWEST_SLOTS = 2, QUICKLY_GROWN_SLOTS = 4096 };

uint64_t word_table_seed;

__attribute__((constructor)) static void choose_seed(void) {
  memcpy(&word_table_seed, (const char *)getauxval(AT_RANDOM) + sizeof(uint64_t), sizeof(uint64_t));
}

void word_table_free(struct word_table *table) {
  if (table->slots) heap_block_free(table->slots, table->capacity * sizeof *table->slots);
  *table = (struct word_table){0};
}

static void resize(struct word_table *table, uint32_t capacity) {
  size_t size = capacity * sizeof *table->slots;
  struct word_table moved = {memset(heap_block_new(size), 0, size), capacity, table->size};
  for (uint32_t place = 0; place < table->capacity; place++) {
    if (table->slots[place].value) *word_table_slot(&moved, table->slots[place].key) = table->slots[place];
  }
  word_table_free(table);
  *table = moved;
}

// Moves back the keys that were placed beyond a slot that has become free.
static void close_gap(struct word_table *table, uint32_t gap) {
  uint32_t mask = table->capacity - 1;
  for (uint32_t place = (gap + 1) & mask; table->slots[place].value; place = (place + 1) & mask) {
    if (((place - word_table_home(table, table->slots[place].key)) & mask) < ((place - gap) & mask)) continue;
    table->slots[gap] = table->slots[place];
    table->slots[place].value = 0;
    gap = place;
  }
}

static bool is_full(const struct word_table *table) {
  return (uint64_t)table->size * 8 >= (uint64_t)table->capacity * 5 || table->size + 1 == table->capacity;
}

void word_table_add(struct word_table *table, uint64_t key, int64_t change) {
  if (is_full(table) && !word_table_get(table, key)) {
    uint32_t capacity = table->capacity;
    resize(table, capacity == 0 ? FEWEST_SLOTS : capacity < QUICKLY_GROWN_SLOTS ? capacity * 4 : capacity * 2);
  }
  struct word_slot *slot = word_table_slot(table, key);
  table->size += slot->value == 0;
  *slot = (struct word_slot){key, slot->value + change};
  if (slot->value != 0) return;
  close_gap(table, (uint32_t)(slot - table->slots));
  table->size--;
}

void word_table_merge(struct word_table *table, const struct word_table *other, int sign) {
  for (uint32_t place = 0; place < other->capacity; place++) {
    if (other->slots[place].value) word_table_add(table, other->slots[place].key, sign * other->slots[place].value);
  }
}

void word_table_fit(struct word_table *table, uint32_t least) {
  uint32_t capacity = table->capacity;
  while (table->size < capacity / 16) {
    capacity /= 2;
  }
  if (capacity < least) capacity = least;
  if (capacity != table->capacity) resize(table, capacity);
}

void word_table_save(const struct word_table *table, struct bytes *out) {
  bytes_append(out, &table->size, sizeof table->size);
  for (uint32_t place = 0; place < table->capacity; place++) {
    if (table->slots[place].value) bytes_append(out, &table->slots[place], sizeof *table->slots);
  }
}

bool word_table_load(struct word_table *table, struct span *rest) {
  uint32_t left = 0;
  if (!packed_take_count(rest, &left)) return false;
  for (struct word_slot slot; left > 0 && packed_take(rest, &slot, sizeof slot); left--) {
    word_table_add(table, slot.key, slot.value);
  }
  return left == 0;
}
