// Reads the event in hand into a core's columns, and adds what it finds to the aggregates.
#pragma once

#include "window/core.h"

// False if Lua must answer first.
bool columns_read_other(struct core *core, struct column *column);

static inline __attribute__((always_inline)) bool columns_read(struct core *core, struct column *column) {
  if (column->kind == COLUMN_TRUE) {
    // Its packed form is true from the start, and is not read if it is missing.
    bool passes = column->condition.filter.count == 0 || filter_passes(column->condition.filter, &core->fields);
    column->value.scalar.kind = passes ? SCALAR_TRUE : SCALAR_MISSING;
    return true;
  }
  if (column->kind != COLUMN_PATH) return columns_read_other(core, column);
  value_read(&column->value, fields_find(&core->fields, column->field));
  return true;
}

// Fills `foreseen`, from the event in hand on, if the key is a plain path.
void columns_foresee_keys(struct core *core);
// Reads the two columns from `first` on. With STEP_DONE, `is_wanted` says whether `identity` has been set.
enum step_outcome columns_read_key(struct core *core, int first, struct identity *identity, bool *is_wanted);
// The key that was just read, as rows are to show it.
struct span columns_shown_key(struct core *core, int first);
enum step_outcome columns_read_aggregates(struct core *core);
// Adds the values that were read to the states of `item`, and notes that for the next cut.
void columns_add(struct core *core, char *states, struct stored *item, double time);
// Does what columns_add has logged, and gives its time. NaN if the bytes are corrupt.
double columns_add_again(struct core *core, char *states, struct span bytes);

void columns_save(const struct core *core, const char *states, struct bytes *out);
bool columns_load(const struct core *core, char *states, struct span *rest);
// Leaves them zeroed.
void columns_free_states(const struct core *core, char *states);
void columns_free_running(const struct core *core, char *running);
void columns_enter(const struct core *core, char *running, const char *states);
void columns_leave(const struct core *core, char *running, const char *states);
