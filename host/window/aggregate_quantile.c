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
#include "window/wide_integers.h"

enum { MOST_DROPPED_BITS = 52 - 8 };
// In the stored count of dropped bits.
enum { HAS_WIDE_INTEGERS = 0x80 };

struct quantile {
  struct word_table numbers; // by the bits of their nearest doubles
  int64_t dropped_bits;
  struct wide_integers wide; // empty once bits are dropped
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
  wide_integers_free(&quantile->wide);
  *quantile = (struct quantile){.numbers = shorten_all(list, count, least), .dropped_bits = least};
  free(list);
}

static void add(const struct aggregate *aggregate, void *state, const struct value *value) {
  (void)aggregate;
  struct quantile *quantile = state;
  uint64_t bits = 0;
  // Adding 0 makes -0 the same bits as 0.
  memcpy(&bits, &(double){value->scalar.number + 0.0}, sizeof bits);
  word_table_add(&quantile->numbers, shortened(bits, quantile->dropped_bits), 1);
  if (value->scalar.residue != 0 && quantile->dropped_bits == 0) wide_integers_add(&quantile->wide, &value->scalar);
  bool are_many =
      quantile->numbers.size > AGGREGATE_MOST_EXACT || wide_integers_size(&quantile->wide) > AGGREGATE_MOST_EXACT;
  if (are_many && quantile->dropped_bits < MOST_DROPPED_BITS) drop_bits(quantile);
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

// Where a rank falls.
struct ranked {
  double number;
  int64_t count; // of that number
  int64_t rank;  // among those
};

static void put_ranked(struct bytes *out, struct ranked found, const struct wide_integers *wide) {
  value_put_exactly(out, found.number, wide_integers_residue_at(wide, found.number, found.count, found.rank));
}

// Quickselect. The table's order is random, so any number is a good pivot.
static struct ranked select_rank(struct word_slot *list, uint32_t count, int64_t rank) {
  for (;;) {
    struct word_slot pivot = list[--count];
    uint32_t below = partition(list, count, number_of(pivot.key));
    int64_t before = total_of(list, below);
    if (rank <= before) {
      count = below;
    } else if (rank <= before + pivot.value) {
      return (struct ranked){number_of(pivot.key), pivot.value, rank - before};
    } else {
      rank -= before + pivot.value;
      list += below;
      count -= below;
    }
  }
}

static bool write_state(const struct aggregate *aggregate, const void *state, struct bytes *out) {
  const struct quantile *quantile = state;
  uint32_t count = quantile->numbers.size;
  if (count == 0) return false;
  struct word_slot *list = list_numbers(&quantile->numbers);
  put_ranked(out, select_rank(list, count, rank_of(aggregate, total_of(list, count))), &quantile->wide);
  free(list);
  return true;
}

static void free_state(void *state) {
  struct quantile *quantile = state;
  word_table_free(&quantile->numbers);
  wide_integers_free(&quantile->wide);
}

static void save(const void *state, struct bytes *out) {
  const struct quantile *quantile = state;
  bool has_wide = wide_integers_size(&quantile->wide) > 0;
  bytes_append(out, &(uint8_t){quantile->dropped_bits | (has_wide ? HAS_WIDE_INTEGERS : 0)}, 1);
  word_table_save(&quantile->numbers, out);
  if (has_wide) wide_integers_save(&quantile->wide, out);
}

static bool load(void *state, struct span *rest) {
  struct quantile *quantile = state;
  uint8_t head = packed_next_tag(rest);
  quantile->dropped_bits = head & ~HAS_WIDE_INTEGERS;
  return quantile->dropped_bits <= MOST_DROPPED_BITS && word_table_load(&quantile->numbers, rest) &&
         (!(head & HAS_WIDE_INTEGERS) || wide_integers_load(&quantile->wide, rest));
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
  struct wide_integers wide;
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

// It has counted nothing yet.
static void begin_band(struct running_quantile *all, double least, double most) {
  free_tree(all->root);
  *all = (struct running_quantile){.panes = all->panes, .wide = all->wide, .least = least, .most = most};
}

// `reach` is how many numbers the band has on each side of that rank.
static void choose_band(struct running_quantile *all, int64_t rank, int64_t reach) {
  struct word_table numbers = {0};
  struct span panes = fifo_contents(&all->panes);
  for (const struct word_table *pane = NULL; packed_take(&panes, (void *)&pane, sizeof(void *));) {
    word_table_merge(&numbers, pane, 1);
  }
  struct word_slot *list = list_numbers(&numbers);
  double least = rank > reach ? select_rank(list, numbers.size, rank - reach).number : -INFINITY;
  free(list);
  list = list_numbers(&numbers);
  double most = rank + reach < all->count ? select_rank(list, numbers.size, rank + reach).number : INFINITY;
  free(list);
  begin_band(all, least, most);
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
  if (all->count == 0) begin_band(all, -INFINITY, INFINITY);
  fifo_push(&all->panes, (const void *)&numbers, sizeof(void *));
  wide_integers_merge(&all->wide, &((const struct quantile *)state)->wide, 1);
  change_weights(all, numbers, 1);
  review_band(aggregate, all);
}

static void leave(const struct aggregate *aggregate, void *running, const void *state) {
  struct running_quantile *all = running;
  const struct word_table *numbers = &((const struct quantile *)state)->numbers;
  if (numbers->size == 0) return;
  fifo_drop(&all->panes, sizeof(void *));
  wide_integers_merge(&all->wide, &((const struct quantile *)state)->wide, -1);
  change_weights(all, numbers, -1);
  review_band(aggregate, all);
}

static bool write_running(const struct aggregate *aggregate, const void *running, struct bytes *out) {
  const struct running_quantile *all = running;
  if (all->count == 0) return false;
  int64_t rank = rank_of(aggregate, all->count) - all->count_below;
  const struct rank_node *node = rank_tree_locate(all->root, &rank);
  put_ranked(out, (struct ranked){((const struct number_node *)node)->number, node->weight, rank}, &all->wide);
  return true;
}

static void free_running(void *running) {
  struct running_quantile *all = running;
  free_tree(all->root);
  fifo_free(&all->panes);
  wide_integers_free(&all->wide);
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
