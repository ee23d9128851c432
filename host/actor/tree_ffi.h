struct tree;
struct actor_registry;

// A cell's handle on an actor. An actor's index is reused with the next generation, so a stale ref reaches nobody.
struct actor_ref {
  int32_t slot; // its number among this cell's live actors, from 1; else 0, or in a search's result FOUND_BY_KEY
  uint32_t index;
  uint32_t generation;
  uint16_t cell;
  uint16_t context; // the behaviour of the context that it is in, or 0
};

enum {
  FOUND_BY_KEY = -1,
  // An actor's id is generation * TREE_MOST_ACTORS + index, which a double holds exactly.
  TREE_MOST_ACTORS = 67108864,
  TREE_LAST_GENERATION = 134217727, // an index that reaches it is never used again
  TREE_MOST_BEHAVIOURS = 65535,
  MAILBOX_UNBOUNDED = 2147483647,
};

enum actor_overflow { OVERFLOW_WAIT, OVERFLOW_ERROR, OVERFLOW_DROP_NEWEST, OVERFLOW_DROP_OLDEST };

enum actor_trait {
  TRAIT_KEYED = 1,
  TRAIT_CONTEXT = 2,
  TRAIT_SORTED = 4,    // Lua chooses which of its messages is next
  TRAIT_IMMEDIATE = 8, // it runs in its sender's turn
  TRAIT_OWN_THREAD = 16,
};

enum restart_strategy { RESTART_NONE, RESTART_ONE_FOR_ONE, RESTART_ONE_FOR_ALL, RESTART_REST_FOR_ONE };

struct restart_policy {
  int32_t strategy;
  int32_t most;
  double within_ms;
  double backoff_ms;
  bool slows_down; // past `most`, it restarts more slowly rather than give up at once
};

struct actor_plan {
  uint16_t behaviour;
  uint8_t overflow;
  uint8_t traits;
  int32_t limit;
  struct restart_policy policy; // the actor's own, which goes before its behaviour's supervisor
};

enum tree_status { TREE_ADDED, TREE_NAME_TAKEN, TREE_PARENT_STOPPED, TREE_FULL };

// The number, from 1, by which every cell knows the behaviour of that name; 0 if there are too many.
int32_t tree_behaviour(struct tree *tree, const char *name);
void tree_set_supervises(struct tree *tree, int32_t behaviour, bool supervises);
// How many live actors have that behaviour.
int32_t tree_count(struct tree *tree, int32_t behaviour);

// Gives a `tree_status` and fills in `ref`, for TREE_NAME_TAKEN with the name's owner. A parent with index 0 is the
// root. `name` and `arguments` are copied, and may be NULL. The actor does nothing until its own cell calls
// mailbox_assign_slot.
int32_t tree_add(struct actor_registry *registry, const struct actor_plan *plan, int32_t cell,
                 const struct actor_ref *parent, const char *name, const char *arguments, size_t arguments_size,
                 struct actor_ref *ref);
bool tree_is_alive(const struct actor_registry *registry, const struct actor_ref *ref);
// 0 unless the actor and its parent both have a slot on this cell.
int32_t tree_parent_slot(const struct actor_registry *registry, const struct actor_ref *ref);

// Searches give how many they found, and leave them in the registry's `found` until the next one.
int32_t tree_parent(struct actor_registry *registry, const struct actor_ref *ref);
// A name of the form "$ID" finds the child with that id.
int32_t tree_child(struct actor_registry *registry, const struct actor_ref *parent, const char *name);
// Oldest first. Only those of one behaviour, unless that is 0.
int32_t tree_children(struct actor_registry *registry, const struct actor_ref *parent, int32_t behaviour);
// The next roots to stop at the end of a run: those of the behaviour that came into use last. Each is given once.
int32_t tree_dismiss_roots(struct actor_registry *registry);

// These leave their text in the registry's `text`, or give false if the actor is gone. The paths of the last few
// thousand actors that had a name, or were asked to be remembered, outlast them.
bool tree_path(struct actor_registry *registry, const struct actor_ref *ref, int32_t most_depth);
bool tree_name(struct actor_registry *registry, const struct actor_ref *ref);
// Gives the `arguments` of tree_add, and forgets them.
bool tree_take_arguments(struct actor_registry *registry, const struct actor_ref *ref);
