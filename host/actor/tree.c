#include "actor/tree.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "actor/actor.h"
#include "base/clock.h"
#include "base/memory.h"

enum { CACHE_LINE = 64 };

_Static_assert(sizeof(struct actor) == CACHE_LINE, "an idle actor's size is a promise");

static uint32_t take_index(struct tree *tree) {
  uint32_t index = tree->free;
  if (index) {
    tree->free = actor_at(tree, index)->older;
    return index;
  }
  if (tree->size == TREE_MOST_ACTORS) return 0;
  if (tree->size % CHUNK_ACTORS == 0) {
    tree->chunks[tree->size >> CHUNK_BITS] = memory_new(CHUNK_ACTORS * sizeof(struct actor));
  }
  return tree->size++;
}

struct tree *tree_new(void) {
  struct tree *tree = memory_new(sizeof *tree);
  take_index(tree);
  return tree;
}

static void free_details(struct actor *actor) {
  if (!actor->details) return;
  free(actor->details->name);
  bytes_free(&actor->details->arguments);
  bytes_free(&actor->details->restarts);
  free(actor->details);
  actor->details = NULL;
}

static int32_t behaviour_count(const struct tree *tree) {
  return (int32_t)(tree->behaviours.size / sizeof(struct behaviour));
}

struct behaviour *tree_behaviour_at(const struct tree *tree, int32_t number) {
  return (struct behaviour *)tree->behaviours.data + number - 1;
}

struct activity *activity_new(struct tree *tree) {
  // Mapped, so that the counts of the behaviours that an app does not have take no memory.
  struct activity *activity = mmap(NULL, sizeof *activity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (activity == MAP_FAILED) memory_run_out();
  activity->before_ms = clock_monotonic_ms();
  tree_lock(tree);
  activity->next = tree->activities;
  tree->activities = activity;
  tree_unlock(tree);
  return activity;
}

static void activities_free(struct tree *tree) {
  while (tree->activities) {
    struct activity *activity = tree->activities;
    tree->activities = activity->next;
    munmap(activity, sizeof *activity);
  }
}

void tree_free(struct tree *tree) {
  for (uint32_t index = 0; index < tree->size; index++) {
    free_details(actor_at(tree, index));
  }
  for (uint32_t index = 0; index < tree->size; index += CHUNK_ACTORS) {
    free(tree->chunks[index >> CHUNK_BITS]);
  }
  for (int32_t number = 1; number <= behaviour_count(tree); number++) {
    free(tree_behaviour_at(tree, number)->name);
  }
  for (size_t place = 0; place < REMEMBERED_PATHS; place++) {
    free(tree->remembered_paths[place]);
  }
  bytes_free(&tree->behaviours);
  free(tree->names.buckets);
  activities_free(tree);
  free(tree);
}

int32_t tree_behaviour(struct tree *tree, const char *name) {
  tree_lock(tree);
  int32_t number = behaviour_count(tree);
  while (number > 0 && strcmp(tree_behaviour_at(tree, number)->name, name) != 0) {
    number--;
  }
  if (number == 0 && behaviour_count(tree) < TREE_MOST_BEHAVIOURS) {
    struct behaviour added = {memory_copy_string(name), false};
    bytes_append(&tree->behaviours, &added, sizeof added);
    number = behaviour_count(tree);
  }
  tree_unlock(tree);
  return number;
}

void tree_set_supervises(struct tree *tree, int32_t behaviour, bool supervises) {
  tree_lock(tree);
  tree_behaviour_at(tree, behaviour)->supervises = supervises;
  tree_unlock(tree);
}

int32_t tree_count(struct tree *tree, int32_t behaviour) {
  int32_t count = 0;
  tree_lock(tree);
  for (uint32_t index = 1; index < tree->size; index++) {
    count += actor_at(tree, index)->behaviour == behaviour;
  }
  tree_unlock(tree);
  return count;
}

bool tree_is_alive(const struct actor_registry *registry, const struct actor_ref *ref) {
  return actor_is_alive(registry->tree, ref);
}

static bool is_root_or_alive(const struct actor_registry *registry, const struct actor_ref *ref) {
  return ref->index == 0 || tree_is_alive(registry, ref);
}

struct actor_details *tree_details(struct actor *actor) {
  if (!actor->details) actor->details = memory_new(sizeof *actor->details);
  return actor->details;
}

static struct actor_ref describe(const struct actor_registry *registry, uint32_t index) {
  struct actor *actor = actor_at(registry->tree, index);
  if (actor->cell != registry->cell_id) actor->marks |= MARK_KNOWN_ELSEWHERE;
  return (struct actor_ref){0, index, actor_generation(actor), actor->cell, actor->context};
}

static void join_family(struct tree *tree, uint32_t index, uint32_t parent_index) {
  struct actor *actor = actor_at(tree, index);
  struct actor *parent = actor_at(tree, parent_index);
  actor->parent = parent_index;
  actor->context = actor->traits & TRAIT_CONTEXT ? actor->behaviour : parent->context;
  actor->older = parent->newest_child;
  actor->newer = 0;
  if (actor->older) actor_at(tree, actor->older)->newer = index;
  parent->newest_child = index;
}

static struct actor *follow_plan(struct actor *actor, const struct actor_plan *plan, int32_t cell) {
  atomic_store_explicit(&actor->used, 0, memory_order_relaxed);
  atomic_store_explicit(&actor->limit, plan->limit, memory_order_relaxed);
  atomic_store_explicit(&actor->overflow, plan->overflow, memory_order_relaxed);
  actor->traits = plan->traits;
  actor->behaviour = plan->behaviour;
  actor->cell = (uint16_t)cell;
  actor->marks = 0;
  if (plan->policy.strategy) tree_details(actor)->policy = plan->policy;
  return actor;
}

int32_t tree_add(struct actor_registry *registry, const struct actor_plan *plan, int32_t cell,
                 const struct actor_ref *parent, const char *name, const char *arguments, size_t arguments_size,
                 struct actor_ref *ref) {
  struct tree *tree = registry->tree;
  enum tree_status status = TREE_PARENT_STOPPED;
  uint32_t index = 0;
  tree_lock(tree);
  if (is_root_or_alive(registry, parent) && !(actor_at(tree, parent->index)->marks & MARK_SEALED)) {
    index = name ? names_find(tree, parent->index, name) : 0;
    status = index ? TREE_NAME_TAKEN : TREE_FULL;
  }
  if (status == TREE_FULL) index = take_index(tree);
  if (status == TREE_FULL && index) {
    status = TREE_ADDED;
    struct actor *actor = follow_plan(actor_at(tree, index), plan, cell);
    join_family(tree, index, parent->index);
    if (arguments) bytes_append(&tree_details(actor)->arguments, arguments, arguments_size);
    if (name) {
      tree_details(actor)->name = memory_copy_string(name);
      names_add(tree, index);
    }
  }
  if (index) *ref = describe(registry, index);
  tree_unlock(tree);
  return status;
}

bool tree_seal(struct tree *tree, struct actor *actor) {
  tree_lock(tree);
  actor->marks |= MARK_SEALED;
  bool has_children = actor->newest_child != 0;
  tree_unlock(tree);
  return has_children;
}

void tree_unseal(struct tree *tree, struct actor *actor) {
  tree_lock(tree);
  actor->marks &= ~(MARK_SEALED | MARK_DISMISSED);
  tree_unlock(tree);
}

static void begin_search(struct actor_registry *registry) {
  registry->found.size = 0;
  tree_lock(registry->tree);
}

static void add_found(struct actor_registry *registry, uint32_t index) {
  if (!index) return;
  struct actor_ref ref = describe(registry, index);
  if (actor_at(registry->tree, index)->traits & TRAIT_KEYED) ref.slot = FOUND_BY_KEY;
  bytes_append(&registry->found, &ref, sizeof ref);
}

static int32_t end_search(struct actor_registry *registry) {
  tree_unlock(registry->tree);
  registry->dispatch.found = (const struct actor_ref *)registry->found.data;
  return (int32_t)(registry->found.size / sizeof(struct actor_ref));
}

int32_t tree_remove(struct actor_registry *registry, uint32_t index, bool remember) {
  struct tree *tree = registry->tree;
  struct actor *actor = actor_at(tree, index);
  begin_search(registry);
  bool is_named = actor->details && actor->details->name;
  if ((remember || is_named) && !(actor->traits & TRAIT_KEYED)) paths_remember(registry, index);
  if (is_named) names_remove(tree, index);
  free_details(actor);

  struct actor *parent = actor_at(tree, actor->parent);
  if (actor->older) actor_at(tree, actor->older)->newer = actor->newer;
  *(actor->newer ? &actor_at(tree, actor->newer)->older : &parent->newest_child) = actor->older;
  if ((parent->marks & MARK_SEALED) && !parent->newest_child) add_found(registry, actor->parent);

  int32_t ending = ENDING_GONE | (actor->marks & MARK_KNOWN_ELSEWHERE ? ENDING_KNOWN_ELSEWHERE : 0) |
                   (actor->traits & TRAIT_OWN_THREAD ? ENDING_OWN_THREAD : 0);
  uint64_t generation = actor_generation(actor) + 1;
  atomic_store_explicit(&actor->reservation, generation << GENERATION_SHIFT, memory_order_release);
  actor->behaviour = 0;
  if (generation < TREE_LAST_GENERATION) {
    actor->older = tree->free;
    tree->free = index;
  }
  return ending | (end_search(registry) ? ENDING_LAST_CHILD : 0);
}

int32_t tree_parent(struct actor_registry *registry, const struct actor_ref *ref) {
  begin_search(registry);
  if (tree_is_alive(registry, ref)) add_found(registry, actor_at(registry->tree, ref->index)->parent);
  return end_search(registry);
}

// A live actor's parent is fixed and lives too, so this needs no lock.
int32_t tree_parent_slot(const struct actor_registry *registry, const struct actor_ref *ref) {
  if (!ref->slot) return 0;
  const struct actor *parent = actor_at(registry->tree, actor_at(registry->tree, ref->index)->parent);
  return parent->cell == registry->cell_id ? parent->slot : 0;
}

int32_t tree_child(struct actor_registry *registry, const struct actor_ref *parent, const char *name) {
  begin_search(registry);
  if (is_root_or_alive(registry, parent)) add_found(registry, names_find(registry->tree, parent->index, name));
  return end_search(registry);
}

static uint32_t oldest_child(const struct tree *tree, uint32_t parent) {
  uint32_t index = actor_at(tree, parent)->newest_child;
  while (index && actor_at(tree, index)->older) {
    index = actor_at(tree, index)->older;
  }
  return index;
}

int32_t tree_children(struct actor_registry *registry, const struct actor_ref *parent, int32_t behaviour) {
  const struct tree *tree = registry->tree;
  begin_search(registry);
  uint32_t index = is_root_or_alive(registry, parent) ? oldest_child(tree, parent->index) : 0;
  for (; index; index = actor_at(tree, index)->newer) {
    if (behaviour == 0 || actor_at(tree, index)->behaviour == behaviour) add_found(registry, index);
  }
  return end_search(registry);
}

int32_t tree_dismiss_roots(struct actor_registry *registry) {
  const struct tree *tree = registry->tree;
  begin_search(registry);
  bool *seen = memory_new(behaviour_count(tree) + 1);
  uint32_t first = 0;
  for (uint32_t index = oldest_child(tree, 0); index; index = actor_at(tree, index)->newer) {
    const struct actor *actor = actor_at(tree, index);
    if ((actor->marks & MARK_DISMISSED) || seen[actor->behaviour]) continue;
    seen[actor->behaviour] = true;
    first = index;
  }
  free(seen);
  for (uint32_t index = first; index; index = actor_at(tree, index)->newer) {
    struct actor *actor = actor_at(tree, index);
    if ((actor->marks & MARK_DISMISSED) || actor->behaviour != actor_at(tree, first)->behaviour) continue;
    actor->marks |= MARK_DISMISSED;
    add_found(registry, index);
  }
  return end_search(registry);
}
