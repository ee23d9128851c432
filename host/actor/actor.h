// What the files of this layer share. Nothing outside it includes this.
#pragma once

#include <stdatomic.h>

#include "actor/supervision.h"
#include "base/bytes.h"

enum { CHUNK_BITS = 12, CHUNK_ACTORS = 1 << CHUNK_BITS, REMEMBERED_PATHS = 4096, GENERATION_SHIFT = 32 };

// The fields that most actors do not need.
struct actor_details {
  char *name;
  uint32_t hash;
  uint32_t next_named; // in the same bucket
  struct bytes arguments;
  struct restart_policy policy;
  struct bytes restarts; // their times, oldest first
};

// One cache line. Its memory is reused but never freed, so a stale ref can always read the generation.
struct actor {
  // The mailbox holds `reserved + used` messages, modulo 2^32. Other cells add to the first and its own cell changes
  // the second. `reserved` is the low half of `reservation`, below the generation, so that no stale ref adds to it.
  _Atomic uint64_t reservation;
  _Atomic uint32_t used;
  _Atomic int32_t limit;
  _Atomic uint8_t overflow;

  // Fixed while it lives.
  uint8_t traits;
  uint16_t cell;
  uint16_t behaviour;
  uint16_t context;

  // Under the tree's lock.
  struct actor_details *details;
  uint32_t parent;
  uint32_t newest_child;
  uint32_t older; // its sibling, or the next free actor
  uint32_t newer;
  uint8_t marks;

  // Used only by the actor's own cell.
  uint16_t state;
  int32_t slot;
  int32_t head;
  int32_t tail;
};

enum actor_mark { MARK_SEALED = 1, MARK_DISMISSED = 2, MARK_KNOWN_ELSEWHERE = 4 };

struct names {
  uint32_t *buckets;
  uint32_t size; // 0, or a power of two
  uint32_t count;
};

struct behaviour {
  char *name;
  bool supervises;
};

enum { RECENT_MESSAGES = 512 };

// What one cell's actors have handled, for stats.c. It lasts as long as the tree.
struct activity {
  struct activity *next;
  uint64_t handled_before; // these two are written by stats.c
  double before_ms;
  _Atomic uint64_t handled;
  _Atomic(struct actor *) recent[RECENT_MESSAGES];
  _Atomic uint64_t by_behaviour[TREE_MOST_BEHAVIOURS + 1];
};

struct tree {
  atomic_bool is_locked;
  uint32_t size; // actor 0 is the root
  uint32_t free;
  struct names names;
  struct bytes behaviours;
  struct activity *activities;
  size_t deaths;
  uint64_t remembered_ids[REMEMBERED_PATHS];
  char *remembered_paths[REMEMBERED_PATHS];
  struct actor *chunks[TREE_MOST_ACTORS / CHUNK_ACTORS];
};

enum envelope_kind { ENVELOPE_MESSAGE, ENVELOPE_NOTICE, ENVELOPE_STOP };

struct envelope {
  int32_t next;
  int32_t kind : 3;
  int32_t content : 29;
};

struct actor_registry {
  struct dispatch_state dispatch;
  struct tree *tree;
  struct cell *cell;
  int32_t cell_id;
  struct heartbeat *heartbeat;
  struct activity *activity;
  struct bytes kinds; // by behaviour

  struct envelope *envelopes;
  int32_t envelope_count;
  int32_t free_envelope;

  struct actor *running;           // whose turn began last; NULL once that actor is gone
  uint32_t init_beat;              // the heartbeat's beat when the last `init` began
  struct spawn_stack *spawn_stack; // of that actor's family, or NULL
  struct actor **ready;            // a ring; an entry without a slot is a spawn stack's placeholder
  uint32_t ready_mask;
  uint32_t ready_head;
  uint32_t turns; // since the cell's turn was last over

  int32_t slot_count;
  struct bytes free_slots;
  struct bytes found;
  struct bytes text;
};

void tree_wait_for_lock(struct tree *tree);

// An actor's life takes the lock three times, each for a few instructions. A mutex would add a sixth to its cost.
static inline void tree_lock(struct tree *tree) {
  if (atomic_exchange_explicit(&tree->is_locked, true, memory_order_acquire)) tree_wait_for_lock(tree);
}

static inline void tree_unlock(struct tree *tree) {
  atomic_store_explicit(&tree->is_locked, false, memory_order_release);
}

static inline struct actor *actor_at(const struct tree *tree, uint32_t index) {
  return &tree->chunks[index >> CHUNK_BITS][index & (CHUNK_ACTORS - 1)];
}

static inline uint32_t actor_generation(const struct actor *actor) {
  return (uint32_t)(atomic_load_explicit(&actor->reservation, memory_order_acquire) >> GENERATION_SHIFT);
}

static inline bool actor_is_alive(const struct tree *tree, const struct actor_ref *ref) {
  return ref->index && actor_generation(actor_at(tree, ref->index)) == ref->generation;
}

struct activity *activity_new(struct tree *tree);

// Only one cell writes an activity, so this needs no atomic addition.
static inline void activity_count(struct activity *activity, struct actor *actor) {
  uint64_t handled = atomic_load_explicit(&activity->handled, memory_order_relaxed);
  _Atomic uint64_t *alike = &activity->by_behaviour[actor->behaviour];
  atomic_store_explicit(&activity->recent[handled % RECENT_MESSAGES], actor, memory_order_relaxed);
  atomic_store_explicit(&activity->handled, handled + 1, memory_order_relaxed);
  atomic_store_explicit(alike, atomic_load_explicit(alike, memory_order_relaxed) + 1, memory_order_relaxed);
}

// With the tree's lock held.
struct actor_details *tree_details(struct actor *actor);
struct behaviour *tree_behaviour_at(const struct tree *tree, int32_t number);
void names_add(struct tree *tree, uint32_t index);
void names_remove(struct tree *tree, uint32_t index);
uint32_t names_find(const struct tree *tree, uint32_t parent, const char *name);
// Leaves the path in the registry's `text`, unless the actor lies deeper than `most_depth`.
bool paths_write(struct actor_registry *registry, uint32_t index, size_t most_depth);
void paths_remember(struct actor_registry *registry, uint32_t index);

// Creates the stack if it is NULL. Gives a placeholder to queue instead of the actor. Actors with the same `turn` are
// siblings.
struct actor *spawn_stack_add(struct spawn_stack **spawn_stack, struct actor *actor, uint32_t turn);
// The actor that gets this placeholder's turn. Sets `spawn_stack`, or frees the stack and sets NULL if it is empty.
struct actor *spawn_stack_take(struct actor *place, struct spawn_stack **spawn_stack);

// Stops the actor from taking more children, and gives whether it has any.
bool tree_seal(struct tree *tree, struct actor *actor);
// Undoes tree_seal for the actor's next life, which the end of a run must stop again.
void tree_unseal(struct tree *tree, struct actor *actor);
// Gives a set of `actor_ending`.
int32_t tree_remove(struct actor_registry *registry, uint32_t index, bool remember);

int32_t mailbox_append(struct actor_registry *registry, struct actor *actor, enum envelope_kind kind, int32_t content);
// Removes a stop from the head of the mailbox, and gives whether there was one.
bool mailbox_take_stop(struct actor_registry *registry, struct actor *actor);

static inline uint64_t actor_id(uint32_t index, uint32_t generation) {
  return (uint64_t)generation * TREE_MOST_ACTORS + index;
}
