// Hopping and sliding windows. An event is added to one *pane*, however many windows it is in: a stretch of time in
// which no hopping window starts or ends, or for a sliding window the event alone. A key's panes wait in a queue. Each
// enters the key's running states once and leaves them once, and rows are written from those.
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "cell/heap.h"
#include "window/columns.h"
#include "window/groups.h"
#include "window/rows.h"

struct pane {
  struct stored stored;
  struct pane *next;
  uint64_t group_id;
  double position; // the event's time, or the number of the last hopping window that it is in
  char states[];
};

// The store holds this.
struct progress {
  double next_window; // the number of the next hopping window to close
  // After a reload, a key's rows that end by some time come from the earlier core, and its later ones from the new.
  double silent_until;
  double gives_until;
  bool matched; // its last row did
};

struct series {
  struct group group;
  struct deadline_item deadline;
  struct progress progress;
  struct pane *first;
  struct pane *last;
  struct pane *waiting; // the first pane that has not entered the running states
  char running[];
};

static bool is_sliding(const struct core *core) {
  return core->settings.shape == SHAPE_SLIDING;
}

static bool is_open(const struct core *core, const struct series *series) {
  return series && series->deadline.queue == &core->open[0];
}

static struct pane *add_pane(const struct core *core, struct series *series, struct stored stored, double position) {
  size_t size = sizeof(struct pane) + core->states_size;
  struct pane *pane = memset(heap_block_new(size), 0, size);
  *pane = (struct pane){.stored = stored, .group_id = series->group.stored.id, .position = position};
  *(series->first ? &series->last->next : &series->first) = pane;
  series->last = pane;
  if (!series->waiting) series->waiting = pane;
  return pane;
}

static void remove_first_pane(struct core *core, struct series *series) {
  struct pane *pane = series->first;
  series->first = pane->next;
  snapshots_note_removal(&core->snapshots, &pane->stored);
  columns_free_states(core, pane->states);
  heap_block_free(pane, sizeof *pane + core->states_size);
}

// Makes the running states those of the panes after that position.
static void move_past(struct core *core, struct series *series, double position) {
  for (; series->waiting; series->waiting = series->waiting->next) {
    columns_enter(core, series->running, series->waiting->states);
  }
  while (series->first && series->first->position <= position) {
    columns_leave(core, series->running, series->first->states);
    remove_first_pane(core, series);
  }
}

static void clear(struct core *core, struct series *series) {
  columns_free_running(core, series->running);
  while (series->first) {
    remove_first_pane(core, series);
  }
  series->waiting = NULL;
}

static void remove_series(struct core *core, struct group *group) {
  struct series *series = (struct series *)group;
  deadline_queue_remove(&series->deadline);
  clear(core, series);
  groups_remove(core, group);
}

static void schedule(struct core *core, struct series *series) {
  double due = is_sliding(core) ? series->group.latest + core->settings.size
                                : grid_end(&core->grid, series->progress.next_window);
  groups_schedule(core, 0, &series->deadline, &series->group.stored, due);
}

static struct series *open_series(struct core *core, const struct identity *identity) {
  struct series *series = groups_add(core, sizeof *series + core->running_size, identity, 0);
  series->progress = (struct progress){.silent_until = -INFINITY, .gives_until = INFINITY};
  for (const struct core *earlier = core->earlier; earlier; earlier = earlier->earlier) {
    const struct series *former = earlier->shape == core->shape ? keyed_find(&earlier->groups, identity) : NULL;
    if (!is_open(earlier, former)) continue;
    series->progress.silent_until = fmax(series->progress.silent_until, former->progress.gives_until);
  }
  return series;
}

// A row that the earlier core gives is still tested, so that a burst which goes on is not given again.
static void slide(struct core *core, struct series *series, double time) {
  double from = time - core->settings.size;
  if (series->group.latest <= from) series->progress.matched = false;
  move_past(core, series, from);
  series->group.latest = time;
  schedule(core, series);
  bool is_silent = time <= series->progress.silent_until;
  if (is_silent && !core->when.selection) return;
  if (is_silent) series->progress.matched = true;
  rows_write(core, &(struct window_row){&series->group, from, time, series->running, true}, time);
  rows_filter(core, &series->progress.matched);
}

static enum step_outcome take(struct core *core, double time) {
  struct identity identity;
  bool is_wanted = false;
  enum step_outcome outcome = columns_read_key(core, 0, &identity, &is_wanted);
  if (outcome != STEP_DONE || !is_wanted) return outcome;
  struct series *series = keyed_find(&core->groups, &identity);
  if (core->is_retired && (!is_open(core, series) || time > series->progress.gives_until)) return STEP_DONE;
  if (groups_is_counted_earlier(core)) return STEP_DONE;
  if (groups_is_late(core, (struct group *)series, time)) return STEP_LATE;
  outcome = columns_read_aggregates(core);
  if (outcome != STEP_DONE) return outcome;
  if (core->room == ROOM_FOR_NOTHING || (core->room != ROOM_FOR_ALL && !series)) return STEP_NO_ROOM;
  if (!series) series = open_series(core, &identity);
  double position = is_sliding(core) ? time : grid_latest(&core->grid, time);
  bool is_new = is_sliding(core) || !series->waiting || series->last->position != position;
  if (is_new) add_pane(core, series, (struct stored){.id = ++core->totals.last_id, .is_member = true}, position);
  columns_add(core, series->last->states, &series->last->stored, time);
  snapshots_note_change(&core->snapshots, &series->group.stored);
  groups_note_taken(core);
  if (is_sliding(core)) {
    slide(core, series, time);
    return STEP_DONE;
  }
  series->group.latest = time;
  if (is_open(core, series)) return STEP_DONE;
  series->progress.next_window = grid_earliest(&core->grid, time);
  schedule(core, series);
  return STEP_DONE;
}

static struct group *group_of(const struct deadline_item *item) {
  return &CONTAINER_OF(item, struct series, deadline)->group;
}

static void forget(struct core *core, struct deadline_item *item) {
  remove_series(core, group_of(item));
}

static void close_window(struct core *core, struct deadline_item *item) {
  struct series *series = CONTAINER_OF(item, struct series, deadline);
  // A sliding window's panes are held too: it has given no row that an older event would make wrong.
  if (is_sliding(core)) return groups_hold(core, item);
  struct progress *progress = &series->progress;
  double number = progress->next_window++;
  move_past(core, series, number - 1);
  if (item->due > progress->silent_until) {
    struct window_row row = {&series->group, grid_start(&core->grid, number), item->due, series->running, true};
    rows_write(core, &row, item->due - 1);
    rows_filter(core, NULL);
  }
  series->group.latest = item->due;
  snapshots_note_change(&core->snapshots, &series->group.stored);
  if (series->last->position > number && item->due < progress->gives_until) return schedule(core, series);
  clear(core, series);
  groups_hold(core, item);
}

static void list(struct core *core, struct group *group, int32_t limit) {
  struct series *series = (struct series *)group;
  if (!is_open(core, series)) return;
  double number = is_sliding(core) ? series->last->position : series->progress.next_window;
  char *running = memory_new(core->running_size + 1);
  for (struct pane *pane = series->first; pane; pane = pane->next) {
    columns_enter(core, running, pane->states);
  }
  for (struct pane *pane = series->first; number <= series->last->position && rows_count(&core->rows) < limit;) {
    struct window_row row = {group, number - core->settings.size, number, running, true};
    for (; !is_sliding(core) && pane && pane->position < number; pane = pane->next) {
      columns_leave(core, running, pane->states);
    }
    if (!is_sliding(core)) {
      row = (struct window_row){group, grid_start(&core->grid, number), grid_end(&core->grid, number), running, true};
    }
    if (row.to > series->progress.silent_until && row.to <= series->progress.gives_until) rows_write(core, &row, 0);
    number++;
  }
  columns_free_running(core, running);
  free(running);
}

static void save(struct core *core, const struct stored *item, struct bytes *out) {
  if (item->is_member) {
    const struct pane *pane = (const struct pane *)item;
    bytes_append(out, &pane->group_id, sizeof pane->group_id);
    bytes_append(out, &pane->position, sizeof pane->position);
    return columns_save(core, pane->states, out);
  }
  const struct series *series = CONTAINER_OF(item, struct series, group.stored);
  groups_save(&series->group, out);
  bytes_append(out, &series->progress, offsetof(struct progress, matched) + sizeof(bool));
}

// A series is held until its first pane is loaded.
static struct stored *load(struct core *core, const struct snapshot_index *index, struct stored item,
                           struct span bytes) {
  if (!item.is_member) {
    struct series *series = groups_load(core, sizeof *series + core->running_size, item, &bytes);
    if (!series || !packed_take(&bytes, &series->progress, offsetof(struct progress, matched) + sizeof(bool))) {
      return NULL;
    }
    series->deadline.due = series->group.latest;
    deadline_queue_add(&core->held, &series->deadline);
    return &series->group.stored;
  }
  struct series *series = groups_find_loaded(index, &bytes);
  double position = 0;
  if (!series || !packed_take(&bytes, &position, sizeof position)) return NULL;
  if (!series->first) schedule(core, series);
  struct pane *pane = add_pane(core, series, item, position);
  return columns_load(core, pane->states, &bytes) ? &pane->stored : NULL;
}

static bool add_again(struct core *core, struct stored *item, struct span bytes) {
  return item->is_member && !isnan(columns_add_again(core, ((struct pane *)item)->states, bytes));
}

static void note_members_changed(struct core *core, struct group *group) {
  for (struct pane *pane = ((struct series *)group)->first; pane; pane = pane->next) {
    snapshots_note_change(&core->snapshots, &pane->stored);
  }
}

// It goes on for as long as a window has any of the events that it has now.
static void retire(struct core *core, struct group *group) {
  struct series *series = (struct series *)group;
  if (!is_open(core, series) || series->progress.gives_until < INFINITY) return;
  series->progress.gives_until =
      is_sliding(core) ? nextafter(series->deadline.due, -INFINITY) : grid_end(&core->grid, series->last->position);
  snapshots_note_change(&core->snapshots, &group->stored);
}

const struct shape OVERLAPPING_WINDOWS = {
    .take = take,
    .close = close_window,
    .forget = forget,
    .group_of = group_of,
    .remove = remove_series,
    .list = list,
    .save = save,
    .load = load,
    .add_again = add_again,
    .note_members_changed = note_members_changed,
    .retire = retire,
};
