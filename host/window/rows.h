// Writes a core's rows, in the packed form.
#pragma once

#include "window/core.h"

struct window_row {
  const struct group *group;
  double from;
  double to;
  const char *states;
  bool is_running; // the states are running ones
};

// Appends the row. `time` is when it counts as having happened, for a loop that reads this one.
void rows_write(struct core *core, const struct window_row *row, double time);
// A join's row. One of the two events may be empty.
void rows_write_pair(struct core *core, struct span left, struct span right, double time);
// Keeps the last row only if it matches `when`, which Lua may have to tell. If `matched` is not NULL, the row is also
// dropped if that is true, and it is set to whether this row matches.
void rows_filter(struct core *core, bool *matched);
void rows_judge(struct core *core, bool matches);
struct span rows_at(const struct rows *rows, int32_t place);

static inline int32_t rows_count(const struct rows *rows) {
  return (int32_t)(rows->times.size / sizeof(double));
}

static inline bool rows_are_many(const struct rows *rows) {
  enum { MOST_HELD_BYTES = 64 * 1024 };
  return rows->packed.size >= MOST_HELD_BYTES;
}
