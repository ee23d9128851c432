#include "actor/stats.h"

#include <stdlib.h>
#include <string.h>

#include "actor/actor.h"
#include "base/clock.h"
#include "base/memory.h"

enum { DEEPEST_LISTED = 32, DEEPEST_PATH = 256, ROWS_FOR_EACH_ALIKE = 50, MOST_RANKED = 20 };

static const struct metric_spec live = {"eddy_actors", "Live actors.", "behaviour", METRIC_GAUGE, 0, NULL};
static const struct metric_spec queued = {
    "eddy_actor_queued_messages", "Messages that wait in mailboxes.", "behaviour", METRIC_GAUGE, 0, NULL};

static const struct metric_spec handled_messages = {
    "eddy_actor_messages_total", "Messages taken from mailboxes.", "behaviour", METRIC_COUNTER, 0, NULL};

int32_t stats_next_envelope(const struct actor_registry *registry, const struct actor_ref *ref, int32_t envelope) {
  do {
    envelope = envelope ? registry->envelopes[envelope].next : actor_at(registry->tree, ref->index)->head;
  } while (envelope && registry->envelopes[envelope].kind == ENVELOPE_STOP);
  return envelope;
}

struct stats {
  struct actor_registry scratch; // for the tree's functions, which leave their text in a registry
  uint32_t size;                 // actors and behaviours that come later are left out
  int32_t behaviour_count;
  struct activity *activities;
  cJSON *rows;
};

static struct stats *begin(struct tree *tree) {
  struct stats *stats = memory_new(sizeof *stats);
  stats->scratch.tree = tree;
  tree_lock(tree);
  stats->size = tree->size;
  stats->activities = tree->activities;
  stats->behaviour_count = (int32_t)(tree->behaviours.size / sizeof(struct behaviour));
  tree_unlock(tree);
  return stats;
}

static cJSON *end(struct stats *stats) {
  cJSON *rows = stats->rows;
  bytes_free(&stats->scratch.text);
  free(stats);
  return rows;
}

static int32_t queued_at(const struct stats *stats, uint32_t index) {
  int32_t size = mailbox_size(&stats->scratch, &(struct actor_ref){.index = index});
  return size > 0 ? size : 0;
}

static void visit_all(struct stats *stats, void (*visit)(struct stats *, uint32_t index, void *), void *argument) {
  struct tree *tree = stats->scratch.tree;
  for (uint32_t first = 0; first < stats->size; first += CHUNK_ACTORS) {
    tree_lock(tree);
    for (uint32_t index = first; index < stats->size && index < first + CHUNK_ACTORS; index++) {
      int32_t behaviour = actor_at(tree, index)->behaviour;
      if (behaviour > 0 && behaviour <= stats->behaviour_count) visit(stats, index, argument);
    }
    tree_unlock(tree);
  }
}

// The tree knows it as `behaviour "Account"`. Release it with free().
static char *title_of(struct tree *tree, int32_t behaviour) {
  tree_lock(tree);
  const char *title = strchr(tree_behaviour_at(tree, behaviour)->name, '"') + 1;
  tree_unlock(tree);
  return memory_copy_text(title, strlen(title) - 1);
}

struct total {
  double actors;
  double queued;
};

static void add_to_totals(struct stats *stats, uint32_t index, void *totals) {
  struct total *total = (struct total *)totals + actor_at(stats->scratch.tree, index)->behaviour;
  total->actors++;
  total->queued += queued_at(stats, index);
}

void actor_stats_measure(struct tree *tree, struct metrics *metrics) {
  struct stats *stats = begin(tree);
  struct total *totals = memory_new((stats->behaviour_count + 1) * sizeof *totals);
  visit_all(stats, add_to_totals, totals);
  for (int32_t behaviour = 1; behaviour <= stats->behaviour_count; behaviour++) {
    char *title = title_of(tree, behaviour);
    uint64_t handled = 0;
    for (const struct activity *activity = stats->activities; activity; activity = activity->next) {
      handled += activity->by_behaviour[behaviour];
    }
    metrics_set(metrics, &handled_messages, title, (double)handled);
    metrics_set(metrics, &live, title, totals[behaviour].actors);
    metrics_set(metrics, &queued, title, totals[behaviour].queued);
    free(title);
  }
  free(totals);
  end(stats);
}

// With `behaviour`, the row stands for the actor's children of that kind. NULL if the actor is gone.
static cJSON *add_row(struct stats *stats, uint32_t index, int32_t behaviour) {
  struct actor_registry *scratch = &stats->scratch;
  tree_lock(scratch->tree);
  const struct actor *actor = actor_at(scratch->tree, index);
  int32_t own_behaviour = actor->behaviour;
  int32_t cell = actor->cell;
  bool has_path = (own_behaviour > 0 || index == 0) && paths_write(scratch, index, DEEPEST_PATH);
  tree_unlock(scratch->tree);
  if (own_behaviour == 0 && index > 0) return NULL;
  bytes_append(&scratch->text, "", 1);
  cJSON *row = cJSON_CreateObject();
  char *title = title_of(scratch->tree, behaviour ? behaviour : own_behaviour);
  cJSON_AddStringToObject(row, "path", has_path ? scratch->text.data : "(too deep to show)");
  cJSON_AddStringToObject(row, "behaviour", title);
  free(title);
  if (!behaviour) cJSON_AddNumberToObject(row, "cell", cell);
  if (!behaviour) cJSON_AddNumberToObject(row, "queued", queued_at(stats, index));
  cJSON_AddItemToArray(stats->rows, row);
  return row;
}

// A copy of the family, in which a long list of siblings can be walked without the lock.
struct family_links {
  uint32_t first_child;
  uint32_t last_child;
  uint32_t next_sibling;
  int32_t behaviour;
};

struct listing {
  struct stats *stats;
  struct family_links *family;
  int most_alike;
  int64_t rows_left;
};

static void add_to_family(struct stats *stats, uint32_t index, void *argument) {
  struct family_links *family = argument;
  const struct actor *actor = actor_at(stats->scratch.tree, index);
  if (actor->parent >= stats->size) return;
  struct family_links *parent = &family[actor->parent];
  family[index].behaviour = actor->behaviour;
  *(parent->last_child ? &family[parent->last_child].next_sibling : &parent->first_child) = index;
  parent->last_child = index;
}

struct siblings {
  int32_t shown;
  int32_t hidden;
};

static void list_children(struct listing *listing, uint32_t parent, int depth) {
  struct stats *stats = listing->stats;
  if (!listing->family[parent].first_child) return;
  struct siblings *by_behaviour = memory_new((stats->behaviour_count + 1) * sizeof *by_behaviour);
  for (uint32_t child = listing->family[parent].first_child; child; child = listing->family[child].next_sibling) {
    struct siblings *alike = &by_behaviour[listing->family[child].behaviour];
    // However many rows there are, the first root of each behaviour has one.
    bool has_space = (listing->rows_left > 0 && depth < DEEPEST_LISTED) || (depth == 0 && alike->shown == 0);
    if (!has_space || alike->shown == listing->most_alike) {
      alike->hidden++;
    } else if (add_row(stats, child, 0)) {
      alike->shown++;
      listing->rows_left--;
      list_children(listing, child, depth + 1);
    }
  }
  for (int32_t behaviour = 1; behaviour <= stats->behaviour_count; behaviour++) {
    cJSON *row = by_behaviour[behaviour].hidden ? add_row(stats, parent, behaviour) : NULL;
    if (row) cJSON_AddNumberToObject(row, "more", by_behaviour[behaviour].hidden);
  }
  free(by_behaviour);
}

cJSON *actor_stats_list(struct tree *tree, int most_alike) {
  struct stats *stats = begin(tree);
  struct family_links *family = memory_new(stats->size * sizeof *family);
  stats->rows = cJSON_CreateArray();
  visit_all(stats, add_to_family, family);
  list_children(&(struct listing){stats, family, most_alike, (int64_t)most_alike * ROWS_FOR_EACH_ALIKE}, 0, 0);
  free(family);
  return end(stats);
}

// Highest first; the places that are not taken have a score of 0.
struct leaders {
  uint32_t indices[MOST_RANKED];
  double scores[MOST_RANKED];
};

static void rank(struct leaders *leaders, uint32_t index, double score) {
  int place = MOST_RANKED - 1;
  if (score <= leaders->scores[place]) return;
  for (; place > 0 && leaders->scores[place - 1] < score; place--) {
    leaders->indices[place] = leaders->indices[place - 1];
    leaders->scores[place] = leaders->scores[place - 1];
  }
  leaders->indices[place] = index;
  leaders->scores[place] = score;
}

static void rank_by_mailbox(struct stats *stats, uint32_t index, void *leaders) {
  rank(leaders, index, queued_at(stats, index));
}

// 0 for one that is newer than this survey.
static uint32_t index_of(const struct stats *stats, uintptr_t actor) {
  for (uint32_t first = 0; first < stats->size; first += CHUNK_ACTORS) {
    uintptr_t offset = (actor - (uintptr_t)actor_at(stats->scratch.tree, first)) / sizeof(struct actor);
    if (offset < CHUNK_ACTORS) return first + offset < stats->size ? first + offset : 0;
  }
  return 0;
}

static int by_address(const void *one, const void *other) {
  return (*(const uintptr_t *)one > *(const uintptr_t *)other) - (*(const uintptr_t *)one < *(const uintptr_t *)other);
}

static void rank_by_rate(const struct stats *stats, struct activity *activity, struct leaders *leaders) {
  uint64_t handled = atomic_load_explicit(&activity->handled, memory_order_relaxed);
  uint64_t fresh = handled - activity->handled_before;
  double now_ms = clock_monotonic_ms();
  double rate = (double)fresh * 1000 / (now_ms - activity->before_ms);
  activity->handled_before = handled;
  activity->before_ms = now_ms;

  uintptr_t sample[RECENT_MESSAGES];
  size_t size = fresh < RECENT_MESSAGES ? fresh : RECENT_MESSAGES;
  for (size_t age = 0; age < size; age++) {
    sample[age] = (uintptr_t)atomic_load(&activity->recent[(handled - 1 - age) % RECENT_MESSAGES]);
  }
  qsort(sample, size, sizeof *sample, by_address);
  for (size_t first = 0, last = 0; last < size; last++) {
    if (last + 1 < size && sample[last + 1] == sample[first]) continue;
    // One appearance in a sample is too little to estimate an actor's rate from.
    uint32_t index = last > first || size == fresh ? index_of(stats, sample[first]) : 0;
    if (index) rank(leaders, index, rate * (double)(last + 1 - first) / (double)size);
    first = last + 1;
  }
}

static bool is_among(const struct leaders *leaders, uint32_t index) {
  for (int place = 0; place < MOST_RANKED; place++) {
    if (leaders->indices[place] == index) return true;
  }
  return false;
}

cJSON *actor_stats_busiest(struct tree *tree) {
  struct stats *stats = begin(tree);
  struct leaders fastest = {0};
  struct leaders fullest = {0};
  stats->rows = cJSON_CreateArray();
  for (struct activity *activity = stats->activities; activity; activity = activity->next) {
    rank_by_rate(stats, activity, &fastest);
  }
  visit_all(stats, rank_by_mailbox, &fullest);
  for (int place = 0; place < MOST_RANKED; place++) {
    cJSON *row = fastest.indices[place] ? add_row(stats, fastest.indices[place], 0) : NULL;
    if (row) cJSON_AddNumberToObject(row, "rate", fastest.scores[place]);
    if (fullest.indices[place] && !is_among(&fastest, fullest.indices[place]))
      add_row(stats, fullest.indices[place], 0);
  }
  return end(stats);
}
