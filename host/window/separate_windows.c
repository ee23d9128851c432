// Tumbling and session windows, and those that last for the whole input. A key has one open window at most, since
// events come in order of time, so the window is the key's group.
#include <math.h>

#include "window/columns.h"
#include "window/groups.h"
#include "window/rows.h"

struct window {
  struct group group;
  struct deadline_item deadline;
  double from; // NaN once it has closed
  char states[];
};

static bool is_open(const struct window *window) {
  return window && !isnan(window->from);
}

static void remove_window(struct core *core, struct group *group) {
  struct window *window = (struct window *)group;
  deadline_queue_remove(&window->deadline);
  columns_free_states(core, window->states);
  groups_remove(core, group);
}

static void schedule(struct core *core, struct window *window, double due) {
  groups_schedule(core, 0, &window->deadline, &window->group.stored, due);
}

static struct window *open_window(struct core *core, const struct identity *identity, double time) {
  struct window *window = groups_add(core, sizeof *window + core->states_size, identity, 0);
  window->from = time;
  if (core->settings.shape == SHAPE_TUMBLING) {
    grid_latest(&core->grid, time);
    window->from = core->grid.from;
    schedule(core, window, core->grid.to);
  } else if (core->settings.shape == SHAPE_WHOLE) {
    schedule(core, window, INFINITY);
  }
  return window;
}

static void extend(struct core *core, struct window *window, double time) {
  window->group.latest = time;
  if (core->settings.shape == SHAPE_SESSION) schedule(core, window, time + core->settings.size);
}

// Whether a window from before a reload stands in the way, so that no event counts twice and no window is given twice.
static bool is_left_to_earlier(const struct core *core, const struct identity *identity) {
  for (const struct core *earlier = core->earlier; earlier; earlier = earlier->earlier) {
    if (earlier->shape == core->shape && is_open(keyed_find(&earlier->groups, identity))) return true;
  }
  return groups_is_counted_earlier(core);
}

static enum step_outcome take(struct core *core, double time) {
  struct identity identity;
  bool is_wanted = false;
  enum step_outcome outcome = columns_read_key(core, 0, &identity, &is_wanted);
  if (outcome != STEP_DONE || !is_wanted) return outcome;
  struct window *window = keyed_find(&core->groups, &identity);
  bool is_new = !is_open(window);
  if ((core->is_retired && !window) || is_left_to_earlier(core, &identity)) return STEP_DONE;
  if (groups_is_late(core, (struct group *)window, time)) return STEP_LATE;
  if (core->is_retired && is_new) return STEP_DONE;
  outcome = columns_read_aggregates(core);
  if (outcome != STEP_DONE) return outcome;
  if (core->folded_turn != core->turn) {
    if (is_new ? core->room != ROOM_FOR_ALL : core->room == ROOM_FOR_NOTHING && core->grows) return STEP_NO_ROOM;
    core->status.group_id = (double)(is_new ? core->totals.last_id + 1 : window->group.stored.id);
    if (core->settings.has_folds) return STEP_FOLD;
  }
  if (is_new && window) remove_window(core, &window->group);
  if (is_new) window = open_window(core, &identity, time);
  extend(core, window, time);
  columns_add(core, window->states, &window->group.stored, time);
  groups_note_taken(core);
  return STEP_DONE;
}

static void write_row(struct core *core, const struct window *window) {
  double due = window->deadline.due;
  double to = core->settings.shape == SHAPE_SESSION ? window->group.latest : due;
  struct window_row row = {&window->group, window->from, to, window->states, false};
  rows_write(core, &row, due < INFINITY ? due - 1 : core->totals.latest);
}

static struct group *group_of(const struct deadline_item *item) {
  return &CONTAINER_OF(item, struct window, deadline)->group;
}

static void forget(struct core *core, struct deadline_item *item) {
  remove_window(core, group_of(item));
}

static void close_window(struct core *core, struct deadline_item *item) {
  struct window *window = CONTAINER_OF(item, struct window, deadline);
  write_row(core, window);
  rows_filter(core, NULL);
  if (item->due <= core->floor || item->due == INFINITY) return forget(core, item);
  window->from = NAN;
  window->group.latest = item->due;
  columns_free_states(core, window->states);
  snapshots_note_change(&core->snapshots, &window->group.stored);
  groups_hold(core, item);
}

static void list(struct core *core, struct group *group, int32_t limit) {
  (void)limit;
  if (is_open((struct window *)group)) write_row(core, (struct window *)group);
}

static void save(struct core *core, const struct stored *item, struct bytes *out) {
  const struct window *window = CONTAINER_OF(item, struct window, group.stored);
  groups_save(&window->group, out);
  bytes_append(out, (double[]){window->from, window->deadline.due}, 2 * sizeof(double));
  columns_save(core, window->states, out);
}

static struct stored *load(struct core *core, const struct snapshot_index *index, struct stored item,
                           struct span bytes) {
  (void)index;
  struct window *window = groups_load(core, sizeof *window + core->states_size, item, &bytes);
  double times[2];
  if (!window || !packed_take(&bytes, times, sizeof times) || !columns_load(core, window->states, &bytes)) return NULL;
  window->from = times[0];
  window->deadline.due = times[1];
  if (is_open(window)) {
    schedule(core, window, times[1]);
  } else {
    deadline_queue_add(&core->held, &window->deadline);
  }
  return &window->group.stored;
}

static bool add_again(struct core *core, struct stored *item, struct span bytes) {
  struct window *window = CONTAINER_OF(item, struct window, group.stored);
  double time = columns_add_again(core, window->states, bytes);
  if (!isnan(time)) extend(core, window, time);
  return !isnan(time);
}

const struct shape SEPARATE_WINDOWS = {
    .take = take,
    .close = close_window,
    .forget = forget,
    .group_of = group_of,
    .remove = remove_window,
    .list = list,
    .save = save,
    .load = load,
    .add_again = add_again,
};
