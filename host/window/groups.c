#include "window/groups.h"

#include <math.h>

#include "window/columns.h"

// The floor stands still for as long as any input is silent, which may be for ever.
enum { MOST_HELD = 100000 };

void *groups_add(struct core *core, size_t size, const struct identity *identity, int first) {
  struct group *group = keyed_add(&core->groups, size, identity, columns_shown_key(core, first));
  group->latest = -INFINITY;
  group->stored.id = ++core->totals.last_id;
  return group;
}

void groups_remove(struct core *core, struct group *group) {
  snapshots_note_removal(&core->snapshots, &group->stored);
  keyed_remove(&core->groups, &group->key);
}

void groups_save(const struct group *group, struct bytes *out) {
  keyed_save(&group->key, out);
  bytes_append(out, &group->latest, sizeof group->latest);
}

void *groups_load(struct core *core, size_t size, struct stored stored, struct span *rest) {
  struct group *group = keyed_load(&core->groups, size, rest);
  if (!group) return NULL;
  group->stored = stored;
  return packed_take(rest, &group->latest, sizeof group->latest) ? group : NULL;
}

void *groups_find_loaded(const struct snapshot_index *index, struct span *rest) {
  uint64_t id = 0;
  struct stored *stored = packed_take(rest, &id, sizeof id) && id > 0 ? snapshot_index_find(index, id) : NULL;
  return stored && !stored->is_member ? CONTAINER_OF(stored, struct group, stored) : NULL;
}

void groups_schedule(struct core *core, int side, struct deadline_item *item, const struct stored *stored, double due) {
  deadline_queue_remove(item);
  item->due = due;
  item->number = stored->id;
  deadline_queue_add(&core->open[side], item);
  if (due < core->next_due) core->next_due = due;
}

void groups_hold(struct core *core, struct deadline_item *item) {
  if (item->due <= core->floor) return core->shape->forget(core, item);
  deadline_queue_add(&core->held, item);
  if (core->held.count <= MOST_HELD) return;
  struct deadline_item *oldest = deadline_queue_take_due(&core->held, INFINITY);
  core->totals.forgotten = fmax(core->totals.forgotten, oldest->due);
  core->shape->forget(core, oldest);
}

void groups_release(struct core *core) {
  for (struct deadline_item *item = NULL; (item = deadline_queue_take_due(&core->held, core->floor));) {
    core->shape->forget(core, item);
  }
}
