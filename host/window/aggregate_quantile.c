// quantile: counts each number. Past AGGREGATE_MOST_EXACT different ones, it drops as few of their last bits as bring
// them down to half as many. Eight bits of the fraction always stay, so no number moves by more than 0.4%.
//
// The running state keeps the numbers of a band around the quantile in a tree, and only counts the others. When the
// quantile leaves the band, it goes through its panes for a new one, which the changes since the last have paid for.
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "cell/heap.h"
#include "window/aggregate.h"
#include "window/fifo.h"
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
  // Adding 0 makes -0 the same bits as 0.
  memcpy(&bits, &(double){value->scalar.number + 0.0}, sizeof bits);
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

struct running_quantile {
  struct fifo panes;
  int64_t count;
  int64_t count_below; // the band
  double least;
  double most;
  struct rank_node *root;
  int64_t node_count;
};

static void change_weight(struct running_quantile *all, double number, int64_t change) {
  struct number_node wanted = {.node.weight = change, .number = number};
  struct rank_node *node = rank_tree_find(all->root, &wanted.node, order_numbers);
  if (!node) {
    all->root = rank_tree_add(all->root, memcpy(heap_block_new(sizeof wanted), &wanted, sizeof wanted), order_numbers);
    all->node_count++;
  } else if (node->weight + change > 0) {
    rank_tree_reweigh(all->root, node, change, order_numbers);
  } else {
    all->root = rank_tree_remove(all->root, node, order_numbers);
    all->node_count--;
    heap_block_free(node, sizeof wanted);
  }
}

static void change_weights(struct running_quantile *all, const struct word_table *numbers, int sign) {
  for (uint32_t place = 0; place < numbers->capacity; place++) {
    double number = number_of(numbers->slots[place].key);
    int64_t change = sign * numbers->slots[place].value;
    all->count += change;
    all->count_below += number < all->least ? change : 0;
    if (change != 0 && number >= all->least && number <= all->most) change_weight(all, number, change);
  }
}

static void free_tree(struct rank_node *root) {
  if (!root) return;
  free_tree(root->children[0]);
  free_tree(root->children[1]);
  heap_block_free(root, sizeof(struct number_node));
}

// `reach` is how many numbers the band has on each side of that rank.
static void choose_band(struct running_quantile *all, int64_t rank, int64_t reach) {
  struct word_table numbers = {0};
  struct span panes = fifo_contents(&all->panes);
  for (const struct word_table *pane = NULL; packed_take(&panes, (void *)&pane, sizeof(void *));) {
    for (uint32_t place = 0; place < pane->capacity; place++) {
      if (pane->slots[place].value) word_table_add(&numbers, pane->slots[place].key, pane->slots[place].value);
    }
  }
  struct word_slot *list = list_numbers(&numbers);
  double least = rank > reach ? select_rank(list, numbers.size, rank - reach) : -INFINITY;
  free(list);
  list = list_numbers(&numbers);
  double most = rank + reach < all->count ? select_rank(list, numbers.size, rank + reach) : INFINITY;
  free(list);
  free_tree(all->root);
  *all = (struct running_quantile){.panes = all->panes, .least = least, .most = most};
  change_weights(all, &numbers, 1);
  word_table_free(&numbers);
}

static void review_band(const struct aggregate *aggregate, struct running_quantile *all) {
  enum { LEAST_REACH = 64, NUMBERS_FOR_EACH_IN_REACH = 16 };
  int64_t rank = rank_of(aggregate, all->count);
  int64_t reach = LEAST_REACH + all->count / NUMBERS_FOR_EACH_IN_REACH;
  bool is_in_band = rank > all->count_below && all->root && rank <= all->count_below + all->root->total;
  if (all->count > 0 && (!is_in_band || all->node_count > 4 * reach)) choose_band(all, rank, reach);
}

static void enter(const struct aggregate *aggregate, void *running, const void *state) {
  struct running_quantile *all = running;
  const struct word_table *numbers = &((const struct quantile *)state)->numbers;
  if (numbers->size == 0) return;
  if (all->count == 0) *all = (struct running_quantile){.panes = all->panes, .least = -INFINITY, .most = INFINITY};
  fifo_push(&all->panes, (const void *)&numbers, sizeof(void *));
  change_weights(all, numbers, 1);
  review_band(aggregate, all);
}

static void leave(const struct aggregate *aggregate, void *running, const void *state) {
  struct running_quantile *all = running;
  const struct word_table *numbers = &((const struct quantile *)state)->numbers;
  if (numbers->size == 0) return;
  fifo_drop(&all->panes, sizeof(void *));
  change_weights(all, numbers, -1);
  review_band(aggregate, all);
}

static bool write_running(const struct aggregate *aggregate, const void *running, struct bytes *out) {
  const struct running_quantile *all = running;
  if (all->count == 0) return false;
  const struct rank_node *node = rank_tree_at(all->root, rank_of(aggregate, all->count) - all->count_below);
  value_put_number(out, ((const struct number_node *)node)->number);
  return true;
}

static void free_running(void *running) {
  struct running_quantile *all = running;
  free_tree(all->root);
  fifo_free(&all->panes);
}

const struct aggregate_kind QUANTILE_AGGREGATE = {
    .takes_numbers = true,
    .grows = true,
    .state = {sizeof(struct quantile), write_state, free_state},
    .add = add,
    .save = save,
    .load = load,
    .running = {sizeof(struct running_quantile), write_running, free_running},
    .enter = enter,
    .leave = leave,
};
