// Joins. Each key has a queue of waiting events for each side. An event is paired with those in the other side's queue,
// and then waits in its own for as long as a partner can come.
#include <math.h>

#include "cell/heap.h"
#include "window/columns.h"
#include "window/groups.h"
#include "window/rows.h"

enum { LEFT, RIGHT, SIDES };

struct waiting_event {
  struct deadline_item deadline;
  struct stored stored;
  struct waiting_event *next;
  struct sides *sides;
  uint32_t size;
  uint8_t side;
  bool is_owed; // it is to be given alone at its deadline
  char packed[];
};

struct sides {
  struct group group;
  struct waiting_event *first[SIDES];
  struct waiting_event *last[SIDES];
};

static struct span packed_of(const struct waiting_event *event) {
  return (struct span){event->packed, event->size};
}

static struct waiting_event *add_event(struct core *core, struct sides *sides, int side, struct stored stored,
                                       struct span packed, double due) {
  struct waiting_event *event = heap_block_new(sizeof *event + packed.size);
  *event = (struct waiting_event){.stored = stored, .sides = sides, .size = packed.size, .side = side};
  memcpy(event->packed, packed.data, packed.size);
  *(sides->first[side] ? &sides->last[side]->next : &sides->first[side]) = event;
  sides->last[side] = event;
  groups_schedule(core, side, &event->deadline, &stored, due);
  return event;
}

static void remove_first(struct core *core, struct sides *sides, int side) {
  struct waiting_event *event = sides->first[side];
  sides->first[side] = event->next;
  deadline_queue_remove(&event->deadline);
  snapshots_note_removal(&core->snapshots, &event->stored);
  heap_block_free(event, sizeof *event + event->size);
}

static void remove_until(struct core *core, struct sides *sides, int side, double time) {
  while (sides->first[side] && sides->first[side]->deadline.due <= time) {
    remove_first(core, sides, side);
  }
}

static void remove_sides(struct core *core, struct group *group) {
  remove_until(core, (struct sides *)group, LEFT, INFINITY);
  remove_until(core, (struct sides *)group, RIGHT, INFINITY);
  groups_remove(core, group);
}

// Deadlines fall in the order of the queue, so the event is the first of its side.
static void forget(struct core *core, struct deadline_item *item) {
  struct sides *sides = ((struct waiting_event *)item)->sides;
  remove_first(core, sides, ((struct waiting_event *)item)->side);
  if (!sides->first[LEFT] && !sides->first[RIGHT]) groups_remove(core, &sides->group);
}

static struct group *group_of(const struct deadline_item *item) {
  return &((const struct waiting_event *)item)->sides->group;
}

static void write_pair(struct core *core, int side, struct span own, struct span other, double time) {
  rows_write_pair(core, side == LEFT ? own : other, side == LEFT ? other : own, time);
}

static void settle(struct core *core, struct waiting_event *event) {
  if (event->is_owed) snapshots_note_change(&core->snapshots, &event->stored);
  event->is_owed = false;
}

// Goes on from `pairing.next`. False if the rows have to be taken first.
static bool pair(struct core *core, int side, double time) {
  for (struct waiting_event *other = core->pairing.next; other; other = core->pairing.next = other->next) {
    if (rows_are_many(&core->rows)) return false;
    // Such an event is only being held.
    if (other->deadline.due <= time) continue;
    write_pair(core, side, core->fields.packed, packed_of(other), time);
    settle(core, other);
    core->pairing.has_partner[side] = true;
  }
  return true;
}

static bool had_earlier_partner(const struct core *core, int side) {
  for (const struct core *earlier = core->earlier; earlier; earlier = earlier->earlier) {
    if (earlier->taken_serial == groups_serial_in_hand(core) && earlier->pairing.has_partner[side]) return true;
  }
  return false;
}

static bool is_owed(const struct core *core, int side) {
  return core->settings.gives_alone[side] && !core->pairing.has_partner[side] && !had_earlier_partner(core, side);
}

// Whether it would be forgotten before the next event, as one with no reach mostly is.
static bool is_spent(const struct core *core, int side, double time) {
  double end = time + core->settings.reach[side];
  int32_t next = core->status.place + 1;
  return end < core->floor && next < core->end && end < core->events->stamps[next].time && !is_owed(core, side);
}

static void begin_waiting(struct core *core, struct sides *sides, int side, double time) {
  for (int each = LEFT; each < SIDES && core->held.count > 0; each++) {
    remove_until(core, sides, each, time);
  }
  // A partner may come at the very end of the reach.
  double due = nextafter(time + core->settings.reach[side], INFINITY);
  struct stored stored = {.id = ++core->totals.last_id, .is_member = true};
  struct waiting_event *event = add_event(core, sides, side, stored, core->fields.packed, due);
  event->is_owed = is_owed(core, side);
  sides->group.latest = time;
  snapshots_note_change(&core->snapshots, &sides->group.stored);
  snapshots_note_change(&core->snapshots, &event->stored);
}

// The group of an event that comes soon has been fetched by now, so its waiting events can be.
static void prefetch_partners(const struct core *core) {
  enum { EVENTS_AHEAD = 6 };
  int32_t place = core->status.place + EVENTS_AHEAD;
  if (place >= core->foreseen.end) return;
  const struct sides *sides =
      (const struct sides *)word_table_get(&core->groups, core->foreseen.keys[place - core->foreseen.first].hash);
  for (int side = LEFT; sides && side < SIDES; side++) {
    if (core->open[side].count > 0) groups_prefetch(sides->first[side]);
  }
}

static enum step_outcome take(struct core *core, double time) {
  prefetch_partners(core);
  struct identity identities[SIDES];
  struct sides *found[SIDES] = {0};
  bool is_wanted[SIDES] = {0};
  for (int side = LEFT; side < SIDES; side++) {
    enum step_outcome outcome =
        columns_read_key(core, side * COLUMNS_BEFORE_AGGREGATES, &identities[side], &is_wanted[side]);
    if (outcome != STEP_DONE) return outcome;
    if (is_wanted[side]) found[side] = keyed_find(&core->groups, &identities[side]);
    if (is_wanted[side] && groups_is_late(core, (struct group *)found[side], time)) return STEP_LATE;
  }
  if (!is_wanted[LEFT] && !is_wanted[RIGHT]) return STEP_DONE;
  if (!core->pairing.next) {
    if (core->room != ROOM_FOR_ALL && !core->is_retired) return STEP_NO_ROOM;
    core->pairing.side = LEFT;
    core->pairing.has_partner[LEFT] = core->pairing.has_partner[RIGHT] = false;
  }
  // It waits only once it has been paired on both sides, so that it never meets itself.
  for (int side = core->pairing.side; side < SIDES; side = ++core->pairing.side) {
    if (!core->pairing.next && found[side]) core->pairing.next = found[side]->first[!side];
    if (!pair(core, side, time)) return STEP_PAUSED;
  }
  for (int side = LEFT; side < SIDES && !core->is_retired; side++) {
    if (!is_wanted[side] || is_spent(core, side, time)) continue;
    struct sides *sides = found[side] || !is_wanted[!side] ? found[side] : keyed_find(&core->groups, &identities[side]);
    if (!sides) sides = groups_add(core, sizeof *sides, &identities[side], side * COLUMNS_BEFORE_AGGREGATES);
    begin_waiting(core, sides, side, time);
  }
  groups_note_taken(core);
  return STEP_DONE;
}

static void close_event(struct core *core, struct deadline_item *item) {
  struct waiting_event *event = (struct waiting_event *)item;
  struct group *group = &event->sides->group;
  if (event->is_owed) {
    write_pair(core, event->side, packed_of(event), (struct span){0}, nextafter(item->due, -INFINITY));
    settle(core, event);
    group->latest = fmax(group->latest, item->due);
    snapshots_note_change(&core->snapshots, &group->stored);
  }
  groups_hold(core, item);
}

static void list(struct core *core, struct group *group, int32_t limit) {
  for (int side = LEFT; side < SIDES; side++) {
    const struct waiting_event *event = ((struct sides *)group)->first[side];
    for (; event && rows_count(&core->rows) < limit; event = event->next) {
      if (event->deadline.queue != &core->held) write_pair(core, side, packed_of(event), (struct span){0}, 0);
    }
  }
}

static void save(struct core *core, const struct stored *item, struct bytes *out) {
  (void)core;
  if (!item->is_member) return groups_save(CONTAINER_OF(item, struct group, stored), out);
  const struct waiting_event *event = CONTAINER_OF(item, struct waiting_event, stored);
  bytes_append(out, &event->sides->group.stored.id, sizeof(uint64_t));
  bytes_append(out, &event->deadline.due, sizeof(double));
  bytes_append(out, (uint8_t[]){event->side, event->is_owed}, 2);
  bytes_append(out, event->packed, event->size);
}

static struct stored *load(struct core *core, const struct snapshot_index *index, struct stored item,
                           struct span bytes) {
  struct sides *sides =
      item.is_member ? groups_find_loaded(index, &bytes) : groups_load(core, sizeof *sides, item, &bytes);
  if (!sides || !item.is_member) return sides ? &sides->group.stored : NULL;
  double due = 0;
  uint8_t flags[2];
  if (!packed_take(&bytes, &due, sizeof due) || !packed_take(&bytes, flags, sizeof flags)) return NULL;
  struct waiting_event *event = add_event(core, sides, flags[0] ? RIGHT : LEFT, item, bytes, due);
  event->is_owed = flags[1];
  return &event->stored;
}

static void note_members_changed(struct core *core, struct group *group) {
  for (int side = LEFT; side < SIDES; side++) {
    for (struct waiting_event *event = ((struct sides *)group)->first[side]; event; event = event->next) {
      snapshots_note_change(&core->snapshots, &event->stored);
    }
  }
}

const struct shape JOIN = {
    .take = take,
    .close = close_event,
    .forget = forget,
    .group_of = group_of,
    .remove = remove_sides,
    .list = list,
    .save = save,
    .load = load,
    .note_members_changed = note_members_changed,
};
