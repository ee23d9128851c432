// The state of one window or join, and all the work on an event that needs no Lua. lua/eddy/window/core.lua drives it:
// it feeds events or a clock, and calls core_step until that gives STEP_DONE. For one cell only.
struct core;
struct selection;
struct timed_events;
struct zone;

enum core_shape { SHAPE_WHOLE, SHAPE_TUMBLING, SHAPE_SESSION, SHAPE_HOPPING, SHAPE_SLIDING, SHAPE_JOIN };

struct core_settings {
  enum core_shape shape;
  double size; // or a session's gap
  double step;
  const struct zone *zone; // only for windows that follow its days
  double reach[2];         // of a join: how long a left and a right event wait for partners
  bool gives_alone[2];     // of a join: whether such an event is given if it has found none
  bool is_durable;
  bool takes_any_key; // every value is a key of its own, and a missing one is null
  bool has_folds;
};

// A column gives one value for each event. The first says whether the event is wanted, and the second is its key.
// After those, a window has one for each aggregate, and a join has the same two for its right side.
enum column_kind {
  COLUMN_TRUE,     // true, or with a selection, missing for the events that it rules out
  COLUMN_EVENT,    // the whole event
  COLUMN_PATH,     // a field
  COLUMN_PATHS,    // a key of several fields
  COLUMN_COMPUTED, // whatever Lua answers, or missing for the events that a selection rules out
};

enum aggregate_name {
  AGGREGATE_COUNT,
  AGGREGATE_SUM,
  AGGREGATE_MEAN,
  AGGREGATE_MIN,
  AGGREGATE_MAX,
  AGGREGATE_STDDEV,
  AGGREGATE_FIRST,
  AGGREGATE_LAST,
  AGGREGATE_LIST,
  AGGREGATE_DISTINCT,
  AGGREGATE_QUANTILE,
  AGGREGATE_TOP,
};

// What a field of a row holds, if not the aggregate with a number from 0. ROW_GROUP_ID stands in for a fold's total.
enum row_part { ROW_KEY = -1, ROW_FROM = -2, ROW_TO = -3, ROW_GROUP_ID = -4 };

enum step_outcome {
  STEP_DONE,
  STEP_PAUSED,  // it has done a fair share of work, or its rows should be taken
  STEP_COMPUTE, // call core_answer with the value of `column`, or core_pass_over
  STEP_FOLD,    // the event is about to enter the group `group_id`. Call core_answer, or core_pass_over
  STEP_JUDGE,   // call core_judge with whether the last row matches `when`
  // The rest are faults of the event in hand, which has changed nothing. Call core_pass_over.
  STEP_NO_KEY,    // in `column`
  STEP_NO_NUMBER, // in `column`
  STEP_LATE,
  STEP_OUT_OF_RANGE, // its time
  STEP_NO_ROOM,
};

enum core_room { ROOM_FOR_ALL, ROOM_FOR_OPEN_WINDOWS, ROOM_FOR_NOTHING };

// As core_step has left things.
struct core_status {
  int32_t place; // of the event in hand, among those that were fed
  int32_t column;
  double group_id;
  double late_by;
  double open_count;
  double taken_count; // of the events that have ever changed it
  int32_t row_count;
  const char *packed_rows;
  const uint32_t *row_ends; // where each one's packed form ends, and the next one's starts
  const double *row_times;
};

struct core *core_new(const struct core_settings *settings);
void core_free(struct core *core);
const struct core_status *core_status(const struct core *core);
// `selection` may be NULL, and the core keeps a reference. Gives false, and adds nothing, if it has too many paths.
bool core_add_column(struct core *core, enum column_kind kind, const char *const *paths, int32_t path_count,
                     struct selection *selection);
// For the column that was added last.
void core_add_aggregate(struct core *core, enum aggregate_name name, double parameter);
// In the order of their names.
void core_add_row_field(struct core *core, const char *name, size_t size, int32_t part);
// `when` may be NULL, and the core keeps a reference. Unless `is_decided`, it only rules rows out.
void core_set_when(struct core *core, struct selection *when, bool is_decided);

// Events from `first` up to `end`, which must stay valid until STEP_DONE.
void core_feed(struct core *core, const struct timed_events *events, int32_t first, int32_t end, double floor);
void core_advance(struct core *core, double clock, double floor);
// Gives an `enum step_outcome`, which Lua would get as an object rather than a number.
int32_t core_step(struct core *core, enum core_room room);
void core_answer(struct core *core, const char *packed, size_t size);
void core_answer_number(struct core *core, double number);
void core_answer_text(struct core *core, const char *text, size_t size);
void core_pass_over(struct core *core);
void core_judge(struct core *core, bool matches);
double core_next_deadline(const struct core *core);

// The rows from `first` on as lines of JSON, up to one that only Lua can write. Valid until the next call.
const char *core_rows_as_lines(struct core *core, int32_t first, int32_t *count, size_t *size);
void core_clear_rows(struct core *core);
// A packed list of up to `limit` rows, as the open windows would give them now. `key` is packed, or NULL for all.
// Valid until the next call of this or of core_rows_as_lines.
const char *core_list(struct core *core, const char *key, size_t key_size, int32_t limit, size_t *size);

// From now on it opens no window.
void core_retire(struct core *core);
// Leaves to `earlier`, a retired core or NULL, the windows which that has open. Each event must go to that one first.
void core_follow(struct core *core, const struct core *earlier);

// What is to be added to the stored log, or if `replaces`, to replace it. Valid until the core next changes.
const char *core_cut(struct core *core, size_t *size, bool *replaces);
// For a new core. False if the log is corrupt.
bool core_restore(struct core *core, const char *log, size_t size);
