#include "window/columns.h"

#include <math.h>

#include "window/groups.h"

static const char PACKED_NULL_VALUE = PACKED_NULL;

static struct column *first_aggregate(const struct core *core) {
  return core->columns + COLUMNS_BEFORE_AGGREGATES;
}

static struct column *end_of(const struct core *core) {
  return core->columns + core->column_count;
}

bool columns_read_other(struct core *core, struct column *column) {
  struct span from = {0};
  if (column->kind == COLUMN_PATHS) {
    column->value.scalar = *fields_value(&core->fields, column->field);
    return true;
  }
  if (column->answered_turn == core->turn) {
    from = (struct span){column->answer.data, column->answer.size};
  } else if (filter_passes(column->condition.filter, &core->fields)) {
    core->status.column = (int32_t)(column - core->columns);
    if (column->kind == COLUMN_COMPUTED) return false;
    from = core->fields.packed;
  }
  value_read(&column->value, from);
  return true;
}

// False if the value can be no key.
static inline __attribute__((always_inline)) bool identify(const struct core *core, struct value *key,
                                                           struct identity *identity) {
  const struct scalar *scalar = &key->scalar;
  if (core->settings.takes_any_key) {
    if (scalar->kind == SCALAR_MISSING) key->from = (struct span){&PACKED_NULL_VALUE, 1};
    identity->kind = SCALAR_OTHER;
    identity->bytes = value_packed(key);
    return true;
  }
  identity_of(identity, key);
  return scalar->kind > SCALAR_OTHER && !(scalar->kind == SCALAR_NUMBER && isnan(scalar->number));
}

void columns_foresee_keys(struct core *core) {
  struct foreseen_keys *foreseen = &core->foreseen;
  const struct column *column = &core->columns[COLUMN_KEY];
  if (column->kind != COLUMN_PATH) return;
  int32_t count = core->end - core->status.place < MOST_FORESEEN ? core->end - core->status.place : MOST_FORESEEN;
  foreseen->first = core->status.place;
  foreseen->end = foreseen->first + count;
  for (int32_t number = 0; number < count; number++) {
    struct value key;
    struct identity identity;
    core_look_at(core, foreseen->first + number);
    value_read(&key, fields_find(&core->fields, column->field));
    foreseen->keys[number].start = key.from.size > 0 ? key.from.data : NULL;
    identify(core, &key, &identity);
    identity_hash(&identity);
    word_table_prefetch(&core->groups, foreseen->keys[number].hash = identity.hash);
  }
  for (int32_t number = 0; number < count; number++) {
    groups_prefetch((const void *)word_table_guess(&core->groups, foreseen->keys[number].hash));
  }
}

enum step_outcome columns_read_key(struct core *core, int first, struct identity *identity, bool *is_wanted) {
  struct column *key = &core->columns[first + COLUMN_KEY];
  if (!columns_read(core, &core->columns[first + COLUMN_WANTED])) return STEP_COMPUTE;
  *is_wanted = core->columns[first + COLUMN_WANTED].value.scalar.kind != SCALAR_MISSING;
  if (!*is_wanted) return STEP_DONE;
  int32_t number = core->status.place - core->foreseen.first;
  bool is_foreseen = core->status.place < core->foreseen.end && key->kind == COLUMN_PATH &&
                     key->field == core->columns[COLUMN_KEY].field;
  if (is_foreseen) {
    const char *start = core->foreseen.keys[number].start;
    struct span event = core->fields.packed;
    value_read(&key->value, (struct span){start, start ? event.data + event.size - start : 0});
    identity->hash = core->foreseen.keys[number].hash;
  } else if (!columns_read(core, key)) {
    return STEP_COMPUTE;
  }
  *is_wanted = identify(core, &key->value, identity);
  if (*is_wanted && !is_foreseen) identity_hash(identity);
  core->status.column = first + COLUMN_KEY;
  // The core that has taken over from a retired one says what is wrong, if that still matters.
  return *is_wanted || core->is_retired ? STEP_DONE : STEP_NO_KEY;
}

struct span columns_shown_key(struct core *core, int first) {
  struct column *key = &core->columns[first + COLUMN_KEY];
  if (key->kind != COLUMN_PATHS) return value_packed(&key->value);
  const struct field_path *path = &core->fields.paths[key->field];
  key->answer.size = 0;
  value_put_head(&key->answer, PACKED_ARRAY, path->part_count);
  for (int number = 0; number < path->part_count; number++) {
    struct span rest = fields_find(&core->fields, path->parts[number]);
    struct span part = value_take(&rest);
    bytes_append(&key->answer, part.data, part.size);
  }
  return (struct span){key->answer.data, key->answer.size};
}

// Turns a string that is a JSON number into that number.
static inline bool is_fit(struct column *column) {
  struct scalar *scalar = &column->value.scalar;
  if (!column->aggregate.kind->takes_numbers || scalar->kind == SCALAR_MISSING) return true;
  if (scalar->kind != SCALAR_NUMBER) {
    struct scalar text = *scalar;
    if (!scalar_to_number(&text, scalar)) return false;
  }
  return isfinite(scalar->number);
}

enum step_outcome columns_read_aggregates(struct core *core) {
  for (struct column *column = first_aggregate(core); column < end_of(core); column++) {
    if (!columns_read(core, column)) return STEP_COMPUTE;
    if (is_fit(column)) continue;
    core->status.column = (int32_t)(column - core->columns);
    return STEP_NO_NUMBER;
  }
  return STEP_DONE;
}

static inline void add_value(const struct column *column, char *states, const struct value *value) {
  const struct aggregate *aggregate = &column->aggregate;
  if (value->scalar.kind != SCALAR_MISSING) aggregate->kind->add(aggregate, states + aggregate->offset, value);
}

static void log_addition(struct core *core, const struct stored *item, double time) {
  struct bytes *records = &core->snapshots.records;
  size_t start = snapshots_begin_addition(&core->snapshots, item);
  bytes_append(records, &time, sizeof time);
  for (struct column *column = first_aggregate(core); column < end_of(core); column++) {
    bool is_missing = column->value.scalar.kind == SCALAR_MISSING;
    struct span packed = is_missing ? (struct span){&PACKED_NULL_VALUE, 1} : value_packed(&column->value);
    bytes_append(records, packed.data, packed.size);
  }
  snapshots_end_record(&core->snapshots, start);
}

void columns_add(struct core *core, char *states, struct stored *item, double time) {
  for (struct column *column = first_aggregate(core); column < end_of(core); column++) {
    add_value(column, states, &column->value);
  }
  if (snapshots_prefer_addition(item)) return log_addition(core, item, time);
  snapshots_note_change(&core->snapshots, item);
}

double columns_add_again(struct core *core, char *states, struct span bytes) {
  double time = NAN;
  packed_take(&bytes, &time, sizeof time);
  for (struct column *column = first_aggregate(core); column < end_of(core); column++) {
    struct column logged = {.aggregate = column->aggregate};
    value_read(&logged.value, value_take(&bytes));
    if (!is_fit(&logged)) return NAN;
    add_value(&logged, states, &logged.value);
  }
  return time;
}

void columns_save(const struct core *core, const char *states, struct bytes *out) {
  for (struct column *column = first_aggregate(core); column < end_of(core); column++) {
    const struct aggregate_kind *kind = column->aggregate.kind;
    if (kind->save) {
      kind->save(states + column->aggregate.offset, out);
    } else {
      bytes_append(out, states + column->aggregate.offset, kind->state.size);
    }
  }
}

bool columns_load(const struct core *core, char *states, struct span *rest) {
  for (struct column *column = first_aggregate(core); column < end_of(core); column++) {
    const struct aggregate_kind *kind = column->aggregate.kind;
    char *state = states + column->aggregate.offset;
    if (!(kind->load ? kind->load(state, rest) : packed_take(rest, state, kind->state.size))) return false;
  }
  return true;
}

void columns_free_states(const struct core *core, char *states) {
  for (struct column *column = first_aggregate(core); column < end_of(core); column++) {
    if (column->aggregate.kind->state.free) column->aggregate.kind->state.free(states + column->aggregate.offset);
  }
  memset(states, 0, core->states_size);
}

void columns_free_running(const struct core *core, char *running) {
  for (struct column *column = first_aggregate(core); column < end_of(core); column++) {
    const struct aggregate *aggregate = &column->aggregate;
    if (aggregate->kind->running.free) aggregate->kind->running.free(running + aggregate->running_offset);
  }
  memset(running, 0, core->running_size);
}

void columns_enter(const struct core *core, char *running, const char *states) {
  for (struct column *column = first_aggregate(core); column < end_of(core); column++) {
    const struct aggregate *aggregate = &column->aggregate;
    aggregate->kind->enter(aggregate, running + aggregate->running_offset, states + aggregate->offset);
  }
}

void columns_leave(const struct core *core, char *running, const char *states) {
  for (struct column *column = first_aggregate(core); column < end_of(core); column++) {
    const struct aggregate *aggregate = &column->aggregate;
    aggregate->kind->leave(aggregate, running + aggregate->running_offset, states + aggregate->offset);
  }
}
