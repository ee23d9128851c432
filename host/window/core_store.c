// Saves and restores a core, by way of snapshots.h. The item with the id 0 has the core's totals.
#include "window/core.h"

static void save(void *context, const struct stored *item, struct bytes *out) {
  struct core *core = context;
  if (item->id == 0) return bytes_append(out, &core->totals, sizeof core->totals);
  core->shape->save(core, item, out);
}

const char *core_cut(struct core *core, size_t *size, bool *replaces) {
  struct snapshots *snapshots = &core->snapshots;
  bool has_changed = snapshots->changed.size + snapshots->records.size > 0;
  *replaces = has_changed && (core->groups.size == 0 || snapshots_are_mostly_stale(snapshots));
  if (*replaces) snapshots_start_over(snapshots);
  for (struct group *group = NULL; *replaces && (group = keyed_next(&core->groups, (struct keyed *)group));) {
    snapshots_note_change(snapshots, &group->stored);
    if (core->shape->note_members_changed) core->shape->note_members_changed(core, group);
  }
  if (has_changed) snapshots_note_change(snapshots, &core->stored_totals);
  struct span cut = snapshots_cut(snapshots, save, core);
  *size = cut.size;
  return cut.data;
}

static struct stored *load(void *context, const struct snapshot_index *index, struct stored item, struct span bytes) {
  struct core *core = context;
  if (item.id > 0) return core->shape->load(core, index, item, bytes);
  core->stored_totals = item;
  return packed_take(&bytes, &core->totals, sizeof core->totals) ? &core->stored_totals : NULL;
}

static bool add_again(void *context, struct stored *item, struct span bytes) {
  struct core *core = context;
  return item->id > 0 && core->shape->add_again && core->shape->add_again(core, item, bytes);
}

bool core_restore(struct core *core, const char *log, size_t size) {
  struct snapshot_reader reader = {core, load, add_again};
  bool is_sound = snapshots_restore(&core->snapshots, (struct span){log, size}, &reader);
  core->status.open_count = (double)(core->open[0].count + core->open[1].count);
  return is_sound;
}
