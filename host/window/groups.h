// What the shapes share: making and removing groups, and their deadlines.
#pragma once

#include "window/core.h"

// The struct that has `pointer` as that member.
#define CONTAINER_OF(pointer, type, member) ((type *)((const char *)(pointer)-offsetof(type, member)))

// For the key that columns_read_key has just read from `first` on.
void *groups_add(struct core *core, size_t size, const struct identity *identity, int first);
// Its members must be gone, and it must be in no queue.
void groups_remove(struct core *core, struct group *group);
void groups_save(const struct group *group, struct bytes *out);
// NULL if `rest` is too short.
void *groups_load(struct core *core, size_t size, struct stored stored, struct span *rest);
// The group whose id is at the front of `rest`, or NULL.
void *groups_find_loaded(const struct snapshot_index *index, struct span *rest);

static inline void groups_prefetch(const void *item) {
  enum { CACHE_LINE_BYTES = 64 };
  __builtin_prefetch(item);
  __builtin_prefetch((const char *)item + CACHE_LINE_BYTES);
  __builtin_prefetch((const char *)item + 2 * CACHE_LINE_BYTES);
}

// Of deadlines that fall together, that of the item with the lower id goes first. The item may be in a queue.
void groups_schedule(struct core *core, int side, struct deadline_item *item, const struct stored *stored, double due);
// Keeps an item that has closed until no event can be older than its deadline.
void groups_hold(struct core *core, struct deadline_item *item);
// Forgets the held items that the floor has passed.
void groups_release(struct core *core);

static inline bool groups_is_late(struct core *core, const struct group *group, double time) {
  double reached = group && group->latest > core->totals.forgotten ? group->latest : core->totals.forgotten;
  core->status.late_by = reached - time;
  return time < reached;
}

static inline double groups_serial_in_hand(const struct core *core) {
  return core->events->stamps[core->status.place].serial;
}

// Whether a definition from before a reload has counted the event in hand, so that this one must not. Two whose windows
// overlap both count it, and share out the rows instead.
static inline bool groups_is_counted_earlier(const struct core *core) {
  for (const struct core *earlier = core->earlier; earlier; earlier = earlier->earlier) {
    bool may_share = earlier->shape == &OVERLAPPING_WINDOWS && core->shape == &OVERLAPPING_WINDOWS;
    if (!may_share && earlier->taken_serial == groups_serial_in_hand(core)) return true;
  }
  return false;
}

static inline void groups_note_taken(struct core *core) {
  core->taken_serial = groups_serial_in_hand(core);
  core->status.taken_count++;
}
