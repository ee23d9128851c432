// distinct: the values' 64-bit hashes, and past AGGREGATE_MOST_EXACT of those a HyperLogLog sketch. Its standard error
// is 0.2%, so an error of 1% is five times that.
//
// The running state counts the panes that have each hash, and lists the panes that have become sketches.
#include <math.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "cell/heap.h"
#include "window/aggregate.h"
#include "window/fifo.h"
#include "window/word_table.h"

enum { INDEX_BITS = 18, REGISTERS = 1 << INDEX_BITS, HIGHEST_RANK = 63 - INDEX_BITS };

struct distinct {
  struct word_table hashes;
  uint8_t *sketch; // in place of those
};

static uint8_t *new_sketch(void) {
  return memset(heap_block_new(REGISTERS), 0, REGISTERS);
}

static void sketch_add(uint8_t *sketch, uint64_t hash) {
  uint8_t rank = __builtin_clzll(hash << INDEX_BITS | UINT64_C(1) << (64 - HIGHEST_RANK)) + 1;
  uint8_t *held = &sketch[hash >> (64 - INDEX_BITS)];
  if (rank > *held) *held = rank;
}

static uint8_t *sketch_of(const struct word_table *hashes) {
  uint8_t *sketch = new_sketch();
  for (uint32_t place = 0; place < hashes->capacity; place++) {
    if (hashes->slots[place].value) sketch_add(sketch, hashes->slots[place].key);
  }
  return sketch;
}

// By the estimator of Otmar Ertl (2017), which is unbiased from few values to many.
static double estimate(const uint8_t *sketch) {
  uint64_t scaled_sum = 0;
  uint32_t empty = 0;
  for (int place = 0; place < REGISTERS; place++) {
    scaled_sum += UINT64_C(1) << HIGHEST_RANK >> (sketch[place] & 63);
    empty += sketch[place] == 0;
  }
  double sum = ldexp((double)scaled_sum, -HIGHEST_RANK);
  double share = (double)empty / REGISTERS;
  for (int step = 0; step < 64; step++) {
    share *= share;
    sum += ldexp(share * REGISTERS, step);
  }
  return fmax(round((double)REGISTERS * REGISTERS / (2 * M_LN2 * sum)), AGGREGATE_MOST_EXACT + 1);
}

static void add(const struct aggregate *aggregate, void *state, const struct value *value) {
  (void)aggregate;
  struct distinct *distinct = state;
  struct identity identity;
  identity_of(&identity, value);
  // The store holds these hashes, so they must never change.
  uint64_t hash = XXH3_64bits_withSeed(identity.bytes.data, identity.bytes.size, identity.kind);
  if (distinct->sketch) return sketch_add(distinct->sketch, hash);
  word_table_add(&distinct->hashes, hash, 1);
  if (distinct->hashes.size <= AGGREGATE_MOST_EXACT) return;
  distinct->sketch = sketch_of(&distinct->hashes);
  word_table_free(&distinct->hashes);
}

static bool write_state(const struct aggregate *aggregate, const void *state, struct bytes *out) {
  (void)aggregate;
  const struct distinct *distinct = state;
  value_put_number(out, distinct->sketch ? estimate(distinct->sketch) : distinct->hashes.size);
  return true;
}

static void free_state(void *state) {
  struct distinct *distinct = state;
  word_table_free(&distinct->hashes);
  if (distinct->sketch) heap_block_free(distinct->sketch, REGISTERS);
}

static void save(const void *state, struct bytes *out) {
  const struct distinct *distinct = state;
  word_table_save(&distinct->hashes, out);
  bytes_append(out, &(char){distinct->sketch ? 1 : 0}, 1);
  if (distinct->sketch) bytes_append(out, distinct->sketch, REGISTERS);
}

static bool load(void *state, struct span *rest) {
  struct distinct *distinct = state;
  char has_sketch = 0;
  if (!word_table_load(&distinct->hashes, rest) || !packed_take(rest, &has_sketch, 1)) return false;
  if (has_sketch) distinct->sketch = new_sketch();
  return !has_sketch || packed_take(rest, distinct->sketch, REGISTERS);
}

struct running_distinct {
  struct word_table hashes;
  struct fifo sketches;
};

static void count_hashes(struct word_table *counts, const struct word_table *hashes, int change) {
  for (uint32_t place = 0; place < hashes->capacity; place++) {
    if (hashes->slots[place].value) word_table_add(counts, hashes->slots[place].key, change);
  }
}

static void enter(const struct aggregate *aggregate, void *running, const void *state) {
  (void)aggregate;
  struct running_distinct *all = running;
  const struct distinct *pane = state;
  if (pane->sketch) fifo_push(&all->sketches, (const void *)&pane->sketch, sizeof pane->sketch);
  count_hashes(&all->hashes, &pane->hashes, 1);
}

static void leave(const struct aggregate *aggregate, void *running, const void *state) {
  (void)aggregate;
  struct running_distinct *all = running;
  const struct distinct *pane = state;
  if (pane->sketch) fifo_drop(&all->sketches, sizeof pane->sketch);
  count_hashes(&all->hashes, &pane->hashes, -1);
  word_table_fit(&all->hashes, 0);
}

static void sketch_merge(uint8_t *restrict sketch, const uint8_t *restrict other) {
  for (int place = 0; place < REGISTERS; place++) {
    sketch[place] = sketch[place] > other[place] ? sketch[place] : other[place];
  }
}

static bool write_running(const struct aggregate *aggregate, const void *running, struct bytes *out) {
  const struct running_distinct *all = running;
  struct span sketches = fifo_contents(&all->sketches);
  struct distinct merged = {all->hashes, sketches.size > 0 ? sketch_of(&all->hashes) : NULL};
  for (const uint8_t *sketch = NULL; merged.sketch && packed_take(&sketches, (void *)&sketch, sizeof sketch);) {
    sketch_merge(merged.sketch, sketch);
  }
  write_state(aggregate, &merged, out);
  if (merged.sketch) heap_block_free(merged.sketch, REGISTERS);
  return true;
}

static void free_running(void *running) {
  struct running_distinct *all = running;
  word_table_free(&all->hashes);
  fifo_free(&all->sketches);
}

const struct aggregate_kind DISTINCT_AGGREGATE = {
    .grows = true,
    .state = {sizeof(struct distinct), write_state, free_state},
    .add = add,
    .save = save,
    .load = load,
    .running = {sizeof(struct running_distinct), write_running, free_running},
    .enter = enter,
    .leave = leave,
};
