#include "window/core.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "value/packed_json.h"
#include "window/columns.h"
#include "window/groups.h"
#include "window/rows.h"

// Then Lua gets a chance to let other handlers run, and to look at the memory.
enum { MOST_WORK_A_STEP = 4096 };
// About so many stay in the processor's cache.
enum { MOST_CACHED_GROUPS = 1024 };
enum { FEWEST_GROUP_SLOTS = 256 };

static const struct aggregate_kind *const AGGREGATE_KINDS[] = {
    [AGGREGATE_COUNT] = &COUNT_AGGREGATE,       [AGGREGATE_SUM] = &SUM_AGGREGATE,
    [AGGREGATE_MEAN] = &MEAN_AGGREGATE,         [AGGREGATE_MIN] = &MIN_AGGREGATE,
    [AGGREGATE_MAX] = &MAX_AGGREGATE,           [AGGREGATE_STDDEV] = &STDDEV_AGGREGATE,
    [AGGREGATE_FIRST] = &FIRST_AGGREGATE,       [AGGREGATE_LAST] = &LAST_AGGREGATE,
    [AGGREGATE_LIST] = &LIST_AGGREGATE,         [AGGREGATE_DISTINCT] = &DISTINCT_AGGREGATE,
    [AGGREGATE_QUANTILE] = &QUANTILE_AGGREGATE, [AGGREGATE_TOP] = &TOP_AGGREGATE,
};

// False if `fields` has no room.
static bool set_condition(struct condition *condition, struct selection *selection, struct fields *fields) {
  struct condition former = *condition;
  *condition = (struct condition){selection_retain(selection), {0}};
  if (selection) condition->filter = selection_filter_for(selection, fields);
  selection_release(former.selection);
  free((void *)former.filter.tests);
  return !selection || condition->filter.tests;
}

void core_set_when(struct core *core, struct selection *when, bool is_decided) {
  if (core->when_fields) fields_free(core->when_fields);
  free(core->when_fields);
  core->when_fields = when ? memory_new(sizeof *core->when_fields) : NULL;
  set_condition(&core->when, when, core->when_fields);
  core->is_when_decided = is_decided;
}

struct core *core_new(const struct core_settings *settings) {
  struct core *core = memory_new(sizeof *core);
  enum core_shape shape = settings->shape;
  core->settings = *settings;
  core->shape = shape == SHAPE_JOIN ? &JOIN : shape >= SHAPE_HOPPING ? &OVERLAPPING_WINDOWS : &SEPARATE_WINDOWS;
  core->grid = (struct grid){.size = settings->size, .step = settings->step, .zone = settings->zone};
  core->snapshots.is_durable = settings->is_durable;
  core->floor = core->clock = core->shrunk_at = core->totals.forgotten = core->totals.latest = -INFINITY;
  core->next_due = INFINITY;
  core->taken_serial = NAN;
  core->turn = 1;
  core->grows = settings->has_folds;
  word_table_fit(&core->groups, FEWEST_GROUP_SLOTS);
  return core;
}

static void remove_group(void *core, void *group) {
  ((struct core *)core)->shape->remove(core, group);
}

static void free_rows(struct rows *rows) {
  bytes_free(&rows->packed);
  bytes_free(&rows->ends);
  bytes_free(&rows->times);
}

void core_free(struct core *core) {
  core->snapshots.is_durable = false;
  keyed_remove_all(&core->groups, remove_group, core);
  for (int32_t number = 0; number < core->column_count; number++) {
    set_condition(&core->columns[number].condition, NULL, NULL);
    bytes_free(&core->columns[number].answer);
  }
  core_set_when(core, NULL, true);
  snapshots_free(&core->snapshots);
  fields_free(&core->fields);
  free_rows(&core->rows);
  bytes_free(&core->layout);
  bytes_free(&core->row_fields);
  bytes_free(&core->scratch);
  free(core->columns);
  free(core);
}

const struct core_status *core_status(const struct core *core) {
  return &core->status;
}

bool core_add_column(struct core *core, enum column_kind kind, const char *const *paths, int32_t path_count,
                     struct selection *selection) {
  static const char packed_true = PACKED_TRUE;
  int parts[FIELDS_MOST_KEY_PARTS] = {0};
  for (int32_t number = 0; number < path_count; number++) {
    parts[number] = fields_path(&core->fields, FIELD_NONE, span_of_string(paths[number]));
    if (kind == COLUMN_PATHS) parts[number] = fields_as_key(&core->fields, parts[number]);
  }
  struct column column = {kind, .field = kind == COLUMN_PATHS ? fields_key(&core->fields, parts, path_count) : *parts};
  if (column.field == FIELD_NONE) return false;
  if (!set_condition(&column.condition, selection, &core->fields)) {
    set_condition(&column.condition, NULL, NULL);
    return false;
  }
  value_read(&column.value, (struct span){&packed_true, 1});
  core->columns = memory_resize(core->columns, (core->column_count + 1) * sizeof column);
  core->columns[core->column_count++] = column;
  return true;
}

void core_add_aggregate(struct core *core, enum aggregate_name name, double parameter) {
  const struct aggregate_kind *kind = AGGREGATE_KINDS[name];
  core->columns[core->column_count - 1].aggregate =
      (struct aggregate){kind, parameter, core->states_size, core->running_size};
  core->states_size += kind->state.size;
  core->running_size += kind->running.size;
  core->grows |= kind->grows;
}

void core_add_row_field(struct core *core, const char *name, size_t size, int32_t part) {
  char *start = bytes_room(&core->layout, PACKED_MOST_SIZE_BYTES + size);
  struct row_field field = {part, packed_put_key(start, (struct span){name, size}, false) - start};
  core->layout.size += field.key_size;
  bytes_append(&core->row_fields, &field, sizeof field);
}

void core_feed(struct core *core, const struct timed_events *events, int32_t first, int32_t end, double floor) {
  core->events = events;
  core->status.place = first;
  core->end = end;
  core->foreseen.end = 0;
  core->clock = -INFINITY;
  core->floor = floor;
  groups_release(core);
}

void core_advance(struct core *core, double clock, double floor) {
  core_feed(core, NULL, 0, 0, floor);
  // A tumbling window's keys all go at once, and as many may be about to come.
  if (clock - core->shrunk_at > 2 * core->settings.size || core->groups.size == 0) {
    word_table_fit(&core->groups, FEWEST_GROUP_SLOTS);
    core->shrunk_at = clock;
  }
  core->clock = clock;
  if (clock < INFINITY && clock > core->totals.latest) core->totals.latest = clock;
}

double core_next_deadline(const struct core *core) {
  return fmin(deadline_queue_next_due(&core->open[0]), deadline_queue_next_due(&core->open[1]));
}

// Asks for the memory of the items that close next. Each step reads only what an earlier call has asked for.
static inline void prefetch_closing(const struct core *core, const struct deadline_item *item) {
  enum { SLOT_AHEAD = 2, GROUP_AHEAD = 4, ITEM_AHEAD = 6 };
  for (int ahead = 1; item && ahead < ITEM_AHEAD; ahead++, item = item->later) {
    if (ahead == SLOT_AHEAD) word_table_prefetch(&core->groups, core->shape->group_of(item)->key.hash);
    if (ahead == GROUP_AHEAD) groups_prefetch(core->shape->group_of(item));
  }
  if (item) groups_prefetch(item);
}

// False if nothing is due by then.
static bool close_next(struct core *core, double time) {
  int side =
      core->open[1].count > 0 && deadline_queue_next_due(&core->open[1]) < deadline_queue_next_due(&core->open[0]);
  struct deadline_item *item = deadline_queue_take_due(&core->open[side], time);
  if (item) {
    if (core->groups.size > MOST_CACHED_GROUPS) prefetch_closing(core, core->open[side].head);
    core->shape->close(core, item);
  } else {
    core->next_due = core_next_deadline(core);
  }
  return item != NULL;
}

void core_pass_over(struct core *core) {
  core->status.place++;
  core->turn++;
}

static inline enum step_outcome take_next(struct core *core, double time) {
  // Beyond this, adding a millisecond may leave a time as it is.
  if (fabs(time) > 0x1p52) return STEP_OUT_OF_RANGE;
  if (core->groups.size > MOST_CACHED_GROUPS && core->status.place >= core->foreseen.end) columns_foresee_keys(core);
  core_look_at(core, core->status.place);
  enum step_outcome outcome = core->shape->take(core, time);
  if (outcome != STEP_DONE) return outcome;
  core->totals.latest = time;
  core_pass_over(core);
  return STEP_DONE;
}

static enum step_outcome run(struct core *core) {
  for (int work = 0; work < MOST_WORK_A_STEP && !core->awaits_judgement && !rows_are_many(&core->rows); work++) {
    bool has_event = core->status.place < core->end;
    double time = has_event ? core->events->stamps[core->status.place].time : core->clock;
    if (time >= core->next_due && close_next(core, time)) continue;
    enum step_outcome outcome = has_event ? take_next(core, time) : STEP_DONE;
    if (outcome != STEP_DONE || !has_event) return outcome;
  }
  return core->awaits_judgement ? STEP_JUDGE : STEP_PAUSED;
}

static void publish(struct core *core) {
  core->status.open_count = (double)(core->open[0].count + core->open[1].count);
  core->status.row_count = rows_count(&core->rows);
  core->status.row_ends = (const uint32_t *)core->rows.ends.data;
  core->status.row_times = (const double *)core->rows.times.data;
  core->status.packed_rows = core->rows.packed.data;
}

int32_t core_step(struct core *core, enum core_room room) {
  core->room = room;
  enum step_outcome outcome = run(core);
  if (outcome == STEP_FOLD) core->status.column = -1;
  publish(core);
  return outcome;
}

static struct bytes *begin_answer(struct core *core) {
  struct column *column = &core->columns[core->status.column];
  column->answer.size = 0;
  column->answered_turn = core->turn;
  return &column->answer;
}

void core_answer(struct core *core, const char *packed, size_t size) {
  if (core->status.column >= 0) return bytes_append(begin_answer(core), packed, size);
  core->folded_turn = core->turn;
}

void core_answer_number(struct core *core, double number) {
  value_put_number(begin_answer(core), number);
}

void core_answer_text(struct core *core, const char *text, size_t size) {
  struct bytes *answer = begin_answer(core);
  char *to = bytes_room(answer, 1 + PACKED_MOST_SIZE_BYTES + size);
  *to = PACKED_STRING;
  answer->size = packed_put_text(to + 1, (struct span){text, size}) - to;
}

void core_judge(struct core *core, bool matches) {
  rows_judge(core, matches);
  publish(core);
}

const char *core_rows_as_lines(struct core *core, int32_t first, int32_t *count, size_t *size) {
  bytes_reserve(&core->rows.packed, PACKED_JSON_PADDING);
  publish(core);
  const char *start = rows_at(&core->rows, first).data;
  struct span rest = {start, core->rows.packed.data + core->rows.packed.size - start};
  core->scratch.size = 0;
  *count = packed_json_write_lines(rest, &core->scratch);
  *size = core->scratch.size;
  return core->scratch.data;
}

void core_clear_rows(struct core *core) {
  core->rows.packed.size = core->rows.ends.size = core->rows.times.size = 0;
  publish(core);
}

const char *core_list(struct core *core, const char *key, size_t key_size, int32_t limit, size_t *size) {
  // Lua may be in the middle of the rows that the core has now.
  struct rows given = core->rows;
  core->rows = (struct rows){0};
  struct value wanted;
  struct identity identity;
  value_read(&wanted, (struct span){key, key_size});
  identity_of(&identity, &wanted);
  if (core->settings.takes_any_key) identity = (struct identity){.kind = SCALAR_OTHER, .bytes = wanted.from};
  identity_hash(&identity);
  struct group *group = key ? keyed_find(&core->groups, &identity) : keyed_next(&core->groups, NULL);
  for (; group && rows_count(&core->rows) < limit; group = key ? NULL : keyed_next(&core->groups, &group->key)) {
    core->shape->list(core, group, limit);
  }
  core->scratch.size = 0;
  value_put_head(&core->scratch, PACKED_ARRAY, rows_count(&core->rows));
  bytes_append(&core->scratch, core->rows.packed.data, core->rows.packed.size);
  free_rows(&core->rows);
  core->rows = given;
  *size = core->scratch.size;
  return core->scratch.data;
}

void core_retire(struct core *core) {
  core->is_retired = true;
  for (struct keyed *group = NULL; core->shape->retire && (group = keyed_next(&core->groups, group));) {
    core->shape->retire(core, (struct group *)group);
  }
}

void core_follow(struct core *core, const struct core *earlier) {
  core->earlier = earlier;
}
