// quantile: counts each number. Past AGGREGATE_MOST_EXACT different ones, it drops as few of their last bits as bring
// them down to half as many. Eight bits of the fraction always stay, so no number moves by more than 0.4%.
//
// The running state has the numbers of all its panes in a tree.
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "cell/heap.h"
#include "window/aggregate.h"
#include "window/rank_tree.h"
#include "window/word_table.h"

enum { MOST_DROPPED_BITS = 52 - 8 };

struct quantile {
  struct word_table numbers; // by their bits
  int64_t dropped_bits;
};

static double number_of(uint64_t bits) {
  double number = 0;
  memcpy(&number, &bits, sizeof number);
  return number;
}

static uint64_t shortened(uint64_t bits, int64_t dropped_bits) {
  return bits >> dropped_bits << dropped_bits;
}

// The caller frees the list.
static struct word_slot *list_numbers(const struct word_table *numbers) {
  struct word_slot *list = memory_resize(NULL, (numbers->size + 1) * sizeof *list);
  for (uint32_t place = 0, count = 0; place < numbers->capacity; place++) {
    list[count] = numbers->slots[place];
    count += numbers->slots[place].value != 0;
  }
  return list;
}

static struct word_table shorten_all(const struct word_slot *list, uint32_t count, int64_t dropped_bits) {
  struct word_table fewer = {0};
  for (uint32_t place = 0; place < count; place++) {
    word_table_add(&fewer, shortened(list[place].key, dropped_bits), list[place].value);
  }
  return fewer;
}

static void drop_bits(struct quantile *quantile) {
  struct word_slot *list = list_numbers(&quantile->numbers);
  uint32_t count = quantile->numbers.size;
  int64_t least = quantile->dropped_bits + 1;
  for (int64_t most = MOST_DROPPED_BITS; least < most;) {
    // The first bit is enough unless this is the first time.
    int64_t tried = quantile->dropped_bits > 0 ? least : (least + most) / 2;
    struct word_table fewer = shorten_all(list, count, tried);
    if (fewer.size <= AGGREGATE_MOST_EXACT / 2) {
      most = tried;
    } else {
      least = tried + 1;
    }
    word_table_free(&fewer);
  }
  word_table_free(&quantile->numbers);
  *quantile = (struct quantile){shorten_all(list, count, least), least};
  free(list);
}

static void add(const struct aggregate *aggregate, void *state, const struct value *value) {
  (void)aggregate;
  struct quantile *quantile = state;
  uint64_t bits = 0;
  memcpy(&bits, &value->scalar.number, sizeof bits);
  word_table_add(&quantile->numbers, shortened(bits, quantile->dropped_bits), 1);
  if (quantile->numbers.size > AGGREGATE_MOST_EXACT && quantile->dropped_bits < MOST_DROPPED_BITS) drop_bits(quantile);
}

static int64_t rank_of(const struct aggregate *aggregate, int64_t count) {
  // 0.07 * 100 is a little more than 7.
  int64_t rank = (int64_t)ceil(aggregate->parameter * (double)count * (1 - 0x1p-50));
  return rank < 1 ? 1 : rank;
}

// Moves the numbers that are below the pivot to the front, and gives how many they are.
static uint32_t partition(struct word_slot *list, uint32_t count, double pivot) {
  uint32_t below = 0;
  for (uint32_t place = 0; place < count; place++) {
    struct word_slot slot = list[place];
    list[place] = list[below];
    list[below] = slot;
    below += number_of(slot.key) < pivot;
  }
  return below;
}

static int64_t total_of(const struct word_slot *list, uint32_t count) {
  int64_t total = 0;
  for (uint32_t place = 0; place < count; place++) {
    total += list[place].value;
  }
  return total;
}

// Quickselect. The table's order is random, so any number is a good pivot.
static double select_rank(struct word_slot *list, uint32_t count, int64_t rank) {
  for (;;) {
    struct word_slot pivot = list[--count];
    uint32_t below = partition(list, count, number_of(pivot.key));
    int64_t before = total_of(list, below);
    if (rank <= before) {
      count = below;
    } else if (rank <= before + pivot.value) {
      return number_of(pivot.key);
    } else {
      rank -= before + pivot.value;
      list += below;
      count -= below;
    }
  }
}

static bool write_state(const struct aggregate *aggregate, const void *state, struct bytes *out) {
  const struct word_table *numbers = &((const struct quantile *)state)->numbers;
  if (numbers->size == 0) return false;
  struct word_slot *list = list_numbers(numbers);
  value_put_number(out, select_rank(list, numbers->size, rank_of(aggregate, total_of(list, numbers->size))));
  free(list);
  return true;
}

static void free_state(void *state) {
  word_table_free(&((struct quantile *)state)->numbers);
}

static void save(const void *state, struct bytes *out) {
  const struct quantile *quantile = state;
  bytes_append(out, &(uint8_t){quantile->dropped_bits}, 1);
  word_table_save(&quantile->numbers, out);
}

static bool load(void *state, struct span *rest) {
  struct quantile *quantile = state;
  quantile->dropped_bits = packed_next_tag(rest);
  return quantile->dropped_bits <= MOST_DROPPED_BITS && word_table_load(&quantile->numbers, rest);
}

struct number_node {
  struct rank_node node;
  double number;
};

static int order_numbers(const struct rank_node *one, const struct rank_node *other) {
  double left = ((const struct number_node *)one)->number;
  double right = ((const struct number_node *)other)->number;
  return (left > right) - (left < right);
}

static void change_weight(struct rank_node **root, double number, int64_t change) {
  struct number_node wanted = {.number = number};
  struct rank_node *node = rank_tree_find(*root, &wanted.node, order_numbers);
  if (node) {
    *root = rank_tree_remove(*root, node, order_numbers);
  } else {
    node = memcpy(heap_block_new(sizeof wanted), &wanted, sizeof wanted);
  }
  node->weight += change;
  if (node->weight == 0) return heap_block_free(node, sizeof wanted);
  *root = rank_tree_add(*root, node, order_numbers);
}

static void change_weights(struct rank_node **root, const struct quantile *pane, int sign) {
  for (uint32_t place = 0; place < pane->numbers.capacity; place++) {
    const struct word_slot *slot = &pane->numbers.slots[place];
    if (slot->value) change_weight(root, number_of(slot->key), sign * slot->value);
  }
}

static void enter(const struct aggregate *aggregate, void *running, const void *state) {
  (void)aggregate;
  change_weights(running, state, 1);
}

static void leave(const struct aggregate *aggregate, void *running, const void *state) {
  (void)aggregate;
  change_weights(running, state, -1);
}

static bool write_running(const struct aggregate *aggregate, const void *running, struct bytes *out) {
  struct rank_node *root = *(struct rank_node *const *)running;
  if (root) value_put_number(out, ((struct number_node *)rank_tree_at(root, rank_of(aggregate, root->total)))->number);
  return root != NULL;
}

static void free_running(void *running) {
  struct rank_node *root = *(struct rank_node **)running;
  if (!root) return;
  free_running((void *)&root->children[0]);
  free_running((void *)&root->children[1]);
  heap_block_free(root, sizeof(struct number_node));
}

const struct aggregate_kind QUANTILE_AGGREGATE = {
    .takes_numbers = true,
    .grows = true,
    .state = {sizeof(struct quantile), write_state, free_state},
    .add = add,
    .save = save,
    .load = load,
    .running = {sizeof(void *), write_running, free_running},
    .enter = enter,
    .leave = leave,
};
