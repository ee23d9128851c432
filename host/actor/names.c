// Actors' names: an index by parent and name, and the paths that they make.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "actor/actor.h"
#include "base/memory.h"

enum { FIRST_BUCKETS = 64, DEEPEST_REMEMBERED = 64 };

// FNV-1a.
static uint32_t hash_of(uint32_t parent, const char *name) {
  uint32_t hash = 2166136261U ^ (parent * 2654435761U);
  for (; *name; name++) {
    hash = (hash ^ (uint8_t)*name) * 16777619U;
  }
  return hash ^ (hash >> 15);
}

static uint32_t *bucket_of(const struct names *names, uint32_t hash) {
  return &names->buckets[hash & (names->size - 1)];
}

static void link_name(struct tree *tree, uint32_t index) {
  struct actor_details *details = actor_at(tree, index)->details;
  uint32_t *bucket = bucket_of(&tree->names, details->hash);
  details->next_named = *bucket;
  *bucket = index;
}

static void grow(struct tree *tree) {
  struct names old = tree->names;
  tree->names.size = old.size ? 2 * old.size : FIRST_BUCKETS;
  tree->names.buckets = memory_new(tree->names.size * sizeof(uint32_t));
  for (uint32_t bucket = 0; bucket < old.size; bucket++) {
    for (uint32_t index = old.buckets[bucket], next; index; index = next) {
      next = actor_at(tree, index)->details->next_named;
      link_name(tree, index);
    }
  }
  free(old.buckets);
}

void names_add(struct tree *tree, uint32_t index) {
  struct actor *actor = actor_at(tree, index);
  if (tree->names.count++ == tree->names.size) grow(tree);
  actor->details->hash = hash_of(actor->parent, actor->details->name);
  link_name(tree, index);
}

void names_remove(struct tree *tree, uint32_t index) {
  const struct actor_details *details = actor_at(tree, index)->details;
  uint32_t *link = bucket_of(&tree->names, details->hash);
  while (*link != index) {
    link = &actor_at(tree, *link)->details->next_named;
  }
  *link = details->next_named;
  tree->names.count--;
}

static uint32_t find_by_id(const struct tree *tree, uint32_t parent, const char *digits) {
  char *end = NULL;
  uint64_t id = strtoull(digits, &end, 10);
  uint32_t index = id % TREE_MOST_ACTORS;
  if (*end || index == 0 || index >= tree->size) return 0;
  const struct actor *actor = actor_at(tree, index);
  return actor->behaviour && actor->parent == parent && actor_generation(actor) == id / TREE_MOST_ACTORS ? index : 0;
}

uint32_t names_find(const struct tree *tree, uint32_t parent, const char *name) {
  if (name[0] == '$') return find_by_id(tree, parent, name + 1);
  if (tree->names.count == 0) return 0;
  uint32_t hash = hash_of(parent, name);
  for (uint32_t index = *bucket_of(&tree->names, hash); index;) {
    const struct actor *actor = actor_at(tree, index);
    if (actor->details->hash == hash && actor->parent == parent && strcmp(actor->details->name, name) == 0)
      return index;
    index = actor->details->next_named;
  }
  return 0;
}

static void append_name(struct actor_registry *registry, uint32_t index) {
  const struct actor *actor = actor_at(registry->tree, index);
  const char *name = actor->details ? actor->details->name : NULL;
  char numbered[sizeof "$18446744073709551615"];
  if (!name) {
    (void)snprintf(numbered, sizeof numbered, "$%" PRIu64, actor_id(index, actor_generation(actor)));
    name = numbered;
  }
  bytes_append(&registry->text, name, strlen(name));
}

bool paths_write(struct actor_registry *registry, uint32_t index, size_t most_depth) {
  struct bytes line = {0};
  for (; index && line.size / sizeof index < most_depth; index = actor_at(registry->tree, index)->parent) {
    bytes_append(&line, &index, sizeof index);
  }
  registry->text.size = 0;
  for (size_t depth = line.size / sizeof index; index == 0 && depth > 0; depth--) {
    bytes_append(&registry->text, "/", 1);
    append_name(registry, ((uint32_t *)line.data)[depth - 1]);
  }
  bytes_free(&line);
  return index == 0;
}

void paths_remember(struct actor_registry *registry, uint32_t index) {
  struct tree *tree = registry->tree;
  if (!paths_write(registry, index, DEEPEST_REMEMBERED)) return;
  size_t place = tree->deaths++ % REMEMBERED_PATHS;
  free(tree->remembered_paths[place]);
  tree->remembered_paths[place] = memory_copy_text(registry->text.data, registry->text.size);
  tree->remembered_ids[place] = actor_id(index, actor_generation(actor_at(tree, index)));
}

static bool recall_path(struct actor_registry *registry, uint64_t id) {
  const struct tree *tree = registry->tree;
  for (size_t place = 0; place < REMEMBERED_PATHS && place < tree->deaths; place++) {
    if (tree->remembered_ids[place] != id) continue;
    bytes_append(&registry->text, tree->remembered_paths[place], strlen(tree->remembered_paths[place]));
    return true;
  }
  return false;
}

static void begin_text(struct actor_registry *registry) {
  registry->text.size = 0;
  tree_lock(registry->tree);
}

static bool end_text(struct actor_registry *registry, bool found) {
  tree_unlock(registry->tree);
  registry->dispatch.text = registry->text.data;
  registry->dispatch.text_size = registry->text.size;
  return found;
}

bool tree_path(struct actor_registry *registry, const struct actor_ref *ref, int32_t most_depth) {
  begin_text(registry);
  return end_text(registry, actor_is_alive(registry->tree, ref)
                                ? paths_write(registry, ref->index, most_depth)
                                : recall_path(registry, actor_id(ref->index, ref->generation)));
}

bool tree_name(struct actor_registry *registry, const struct actor_ref *ref) {
  begin_text(registry);
  bool alive = actor_is_alive(registry->tree, ref);
  if (alive) append_name(registry, ref->index);
  return end_text(registry, alive);
}

bool tree_take_arguments(struct actor_registry *registry, const struct actor_ref *ref) {
  begin_text(registry);
  struct actor_details *details =
      actor_is_alive(registry->tree, ref) ? actor_at(registry->tree, ref->index)->details : NULL;
  if (details) {
    bytes_swap(&registry->text, &details->arguments);
    bytes_free(&details->arguments);
  }
  return end_text(registry, registry->text.size > 0);
}
