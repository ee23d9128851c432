#include "window/rank_tree.h"

#include "value/keys.h"

static int64_t total_of(const struct rank_node *node) {
  return node ? node->total : 0;
}

static struct rank_node *recount(struct rank_node *node) {
  node->total = node->weight + total_of(node->children[0]) + total_of(node->children[1]);
  return node;
}

// Divides a tree into the nodes before `node` and those after it, which become its children.
static void split(struct rank_node *root, struct rank_node *node, rank_order *order) {
  if (!root) return;
  int side = order(root, node) > 0;
  split(root->children[!side], node, order);
  root->children[!side] = node->children[side];
  node->children[side] = recount(root);
}

struct rank_node *rank_tree_add(struct rank_node *root, struct rank_node *node, rank_order *order) {
  uintptr_t address = (uintptr_t)node;
  node->priority = keys_hash((struct span){(const char *)&address, sizeof address});
  node->children[0] = node->children[1] = NULL;
  struct rank_node **link = &root;
  while (*link && (*link)->priority >= node->priority) {
    (*link)->total += node->weight;
    link = &(*link)->children[order(node, *link) > 0];
  }
  split(*link, node, order);
  *link = recount(node);
  return root;
}

static struct rank_node *concatenate(struct rank_node *low, struct rank_node *high) {
  if (!low || !high) return low ? low : high;
  if (low->priority > high->priority) {
    low->children[1] = concatenate(low->children[1], high);
    return recount(low);
  }
  high->children[0] = concatenate(low, high->children[0]);
  return recount(high);
}

struct rank_node *rank_tree_remove(struct rank_node *root, struct rank_node *node, rank_order *order) {
  struct rank_node **link = &root;
  while (*link != node) {
    (*link)->total -= node->weight;
    link = &(*link)->children[order(node, *link) > 0];
  }
  *link = concatenate(node->children[0], node->children[1]);
  return root;
}

struct rank_node *rank_tree_find(struct rank_node *root, const struct rank_node *wanted, rank_order *order) {
  for (int side = 0; root && (side = order(wanted, root)) != 0;) {
    root = root->children[side > 0];
  }
  return root;
}

void rank_tree_reweigh(struct rank_node *root, struct rank_node *node, int64_t change, rank_order *order) {
  for (; root != node; root = root->children[order(node, root) > 0]) {
    root->total += change;
  }
  node->total += change;
  node->weight += change;
}

struct rank_node *rank_tree_locate(struct rank_node *root, int64_t *rank) {
  for (;;) {
    int64_t before = total_of(root->children[0]);
    bool is_after = *rank > before;
    if (is_after) *rank -= before;
    if (is_after && *rank <= root->weight) return root;
    if (is_after) *rank -= root->weight;
    root = root->children[is_after];
  }
}
