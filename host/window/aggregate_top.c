// top: counts every value exactly. The running state also keeps the commonest in a tree, so that a row need not go
// through all the values, and a change to any of the others costs one comparison.
#include <math.h>

#include "window/aggregate.h"
#include "window/rank_tree.h"

struct counted {
  struct keyed value;
  double count;
  struct rank_node node;
};

// The table's own size is that of its hashes, which values such as true and false share.
struct tally {
  struct word_table table;
  uint32_t value_count;
};

static struct counted *counted_of(const struct rank_node *node) {
  return (struct counted *)((const char *)node - offsetof(struct counted, node));
}

// Tables, then booleans, numbers and strings.
static int order_values(struct span one, struct span other) {
  struct scalar left = scalar_of_packed(one);
  struct scalar right = scalar_of_packed(other);
  if (left.kind != right.kind) return (int)left.kind - (int)right.kind;
  if (left.kind != SCALAR_NUMBER) return span_order(left.text, right.text);
  if (left.number < right.number || left.number > right.number) return left.number < right.number ? -1 : 1;
  if (isnan(left.number) != isnan(right.number)) return isnan(left.number) ? 1 : -1;
  return left.residue != right.residue ? left.residue - right.residue : span_order(one, other);
}

static int order_counted(const struct rank_node *one, const struct rank_node *other) {
  const struct counted *left = counted_of(one);
  const struct counted *right = counted_of(other);
  if (left->count != right->count) return left->count > right->count ? -1 : 1;
  return order_values(keyed_packed(&left->value), keyed_packed(&right->value));
}

static struct counted *find_or_add(struct tally *tally, const struct value *value) {
  struct identity identity;
  identity_of(&identity, value);
  identity_hash(&identity);
  struct counted *counted = keyed_find(&tally->table, &identity);
  if (counted) return counted;
  tally->value_count++;
  return keyed_add(&tally->table, sizeof *counted, &identity, value_packed(value));
}

static void add(const struct aggregate *aggregate, void *state, const struct value *value) {
  (void)aggregate;
  find_or_add(state, value)->count++;
}

static struct rank_node *rank(struct rank_node *root, struct counted *counted) {
  counted->node.weight = 1;
  return rank_tree_add(root, &counted->node, order_counted);
}

static struct rank_node *unrank(struct rank_node *root, struct rank_node *node) {
  root = rank_tree_remove(root, node, order_counted);
  node->weight = 0;
  return root;
}

static bool write_tree(const struct aggregate *aggregate, struct rank_node *root, struct bytes *out) {
  static const char layout[] = "\12count\12value";
  int64_t count = root ? (int64_t)fmin((double)root->total, aggregate->parameter) : 0;
  value_put_head(out, PACKED_ARRAY, count);
  for (int64_t place = 1; place <= count; place++) {
    const struct counted *counted = counted_of(rank_tree_at(root, place));
    struct span packed = keyed_packed(&counted->value);
    value_put_head(out, PACKED_OBJECT, sizeof layout - 1);
    bytes_append(out, layout, sizeof layout - 1);
    value_put_number(out, counted->count);
    bytes_append(out, packed.data, packed.size);
  }
  return true;
}

// A tree of the commonest `limit` values. The others get a weight of 0.
static struct rank_node *rank_commonest(const struct tally *tally, double limit) {
  struct rank_node *root = NULL;
  struct rank_node *last = NULL; // once the tree is full
  for (struct counted *counted = NULL; (counted = keyed_next(&tally->table, (struct keyed *)counted));) {
    counted->node.weight = 0;
    if (last && order_counted(&counted->node, last) > 0) continue;
    root = rank(last ? unrank(root, last) : root, counted);
    if ((double)root->total == limit) last = rank_tree_at(root, root->total);
  }
  return root;
}

static bool write_state(const struct aggregate *aggregate, const void *state, struct bytes *out) {
  return write_tree(aggregate, rank_commonest(state, aggregate->parameter), out);
}

static void remove_counted(void *tally, void *counted) {
  keyed_remove(&((struct tally *)tally)->table, counted);
  ((struct tally *)tally)->value_count--;
}

static void free_state(void *state) {
  keyed_remove_all(&((struct tally *)state)->table, remove_counted, state);
}

static void save(const void *state, struct bytes *out) {
  const struct tally *tally = state;
  bytes_append(out, &tally->value_count, sizeof tally->value_count);
  for (struct counted *counted = NULL; (counted = keyed_next(&tally->table, (struct keyed *)counted));) {
    keyed_save(&counted->value, out);
    bytes_append(out, &counted->count, sizeof counted->count);
  }
}

static bool load(void *state, struct span *rest) {
  struct tally *tally = state;
  for (uint32_t count = packed_next_count(rest); tally->value_count < count; tally->value_count++) {
    struct counted *counted = keyed_load(&tally->table, sizeof *counted, rest);
    if (!counted || !packed_take(rest, &counted->count, sizeof counted->count)) return false;
  }
  return true;
}

// No value outside the tree comes before one that is in it.
struct running_top {
  struct tally tally;
  struct rank_node *root;
  struct rank_node *last; // of the tree
  uint32_t ranked_count;
};

// The more it holds, the more changes it takes to empty it, and those pay for filling it again.
static double tree_size_for(const struct aggregate *aggregate, const struct running_top *all) {
  enum { VALUES_FOR_EACH_RANKED = 32 };
  return 2 * aggregate->parameter + floor((double)all->tally.value_count / VALUES_FOR_EACH_RANKED);
}

static void set_tree(struct running_top *all, struct rank_node *root) {
  all->root = root;
  all->ranked_count = root ? root->total : 0;
  all->last = root ? rank_tree_at(root, root->total) : NULL;
}

static void change_count(struct running_top *all, struct counted *counted, double change) {
  if (counted->node.weight > 0) set_tree(all, unrank(all->root, &counted->node));
  counted->count += change;
  if (counted->count == 0) return remove_counted(&all->tally, counted);
  bool is_only_other = all->ranked_count + 1 == all->tally.value_count;
  if (is_only_other || (all->last && order_counted(&counted->node, all->last) < 0))
    set_tree(all, rank(all->root, counted));
}

static void change_counts(const struct aggregate *aggregate, struct running_top *all, const struct tally *pane,
                          int sign) {
  for (struct counted *own = NULL; (own = keyed_next(&pane->table, (struct keyed *)own));) {
    struct value value;
    value_read(&value, keyed_packed(&own->value));
    change_count(all, find_or_add(&all->tally, &value), sign * own->count);
    bool is_too_large = all->last && all->ranked_count > 2 * tree_size_for(aggregate, all);
    if (is_too_large) set_tree(all, unrank(all->root, all->last));
  }
  word_table_fit(&all->tally.table, 0);
  if (all->ranked_count < fmin(aggregate->parameter, all->tally.value_count)) {
    set_tree(all, rank_commonest(&all->tally, tree_size_for(aggregate, all)));
  }
}

static void enter(const struct aggregate *aggregate, void *running, const void *state) {
  change_counts(aggregate, running, state, 1);
}

static void leave(const struct aggregate *aggregate, void *running, const void *state) {
  change_counts(aggregate, running, state, -1);
}

static bool write_running(const struct aggregate *aggregate, const void *running, struct bytes *out) {
  return write_tree(aggregate, ((const struct running_top *)running)->root, out);
}

static void free_running(void *running) {
  free_state(&((struct running_top *)running)->tally);
}

const struct aggregate_kind TOP_AGGREGATE = {
    .grows = true,
    .state = {sizeof(struct tally), write_state, free_state},
    .add = add,
    .save = save,
    .load = load,
    .running = {sizeof(struct running_top), write_running, free_running},
    .enter = enter,
    .leave = leave,
};
