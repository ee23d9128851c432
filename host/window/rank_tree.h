// Keeps weighted items in order, and finds the one at any rank, each in logarithmic time. It is a treap, whose nodes
// lie in the items. NULL is the empty tree.
#pragma once

#include <stdint.h>

struct rank_node {
  struct rank_node *children[2];
  uint64_t priority;
  int64_t weight;
  int64_t total; // of it and the nodes below it
};

// Below, at or above 0. No two nodes of a tree are equal.
typedef int rank_order(const struct rank_node *one, const struct rank_node *other);

// These two give the new root.
struct rank_node *rank_tree_add(struct rank_node *root, struct rank_node *node, rank_order *order);
struct rank_node *rank_tree_remove(struct rank_node *root, struct rank_node *node, rank_order *order);
void rank_tree_reweigh(struct rank_node *root, struct rank_node *node, int64_t change, rank_order *order);
// The node that equals `wanted`, or NULL.
struct rank_node *rank_tree_find(struct rank_node *root, const struct rank_node *wanted, rank_order *order);
// The node at which the weights, added up in order, reach `rank`. That is from 1 to the root's total, and becomes the
// rank within the node's own weight.
struct rank_node *rank_tree_locate(struct rank_node *root, int64_t *rank);

static inline struct rank_node *rank_tree_at(struct rank_node *root, int64_t rank) {
  return rank_tree_locate(root, &rank);
}
