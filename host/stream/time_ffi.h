// The parts of the time stage that touch every event. lua/eddy/stream/time/init.lua explains the whole.
// Times are epoch milliseconds. One thread at a time may use each struct.
struct batch;
struct zone;

// Events are given in order of `time`, then `rank`, then `serial`. The store holds this struct.
struct time_stamp {
  double time;
  double serial;  // counts the events that the stage has taken
  int32_t rank;   // its input's place among the inputs
  int32_t origin; // Lua's number for its source
};

// Events in order of time. Of the batch only the packed values and the lines are valid.
struct timed_events {
  const struct batch *batch;
  int32_t first;
  int32_t count;
  bool has_ids;                    // an event's text, unless it is empty, is its packed id, which replaces its line
  const struct time_stamp *stamps; // the first is that of event `first`
};

// Reading times (time_reader.c).

enum time_unit { TIME_UNIT_UNKNOWN, TIME_UNIT_S, TIME_UNIT_MS, TIME_UNIT_US, TIME_UNIT_NS };

struct time_reader;
// `path`, `zone` and `format` may be NULL. The strings are copied.
struct time_reader *time_reader_new(const char *path, enum time_unit unit, const struct zone *zone, const char *format);
void time_reader_free(struct time_reader *reader);
// Fills `times`, with NaN for each event that is broken, skipped or has no readable time. `near` is the input's last
// time, or NaN, and is kept up to date. Gives how many are NaN.
int32_t time_read_batch(struct time_reader *reader, const struct batch *batch, int32_t first, int32_t count,
                        double *times, double *near);
// These read one value in the same way.
double time_read_packed(struct time_reader *reader, const char *packed, size_t size, double *near);
double time_read_number(const struct time_reader *reader, double number);

// Judging one input's times (time_input.c).

enum {
  // An event is sorted if at most 100,000 later ones came before it, so the blocks together have a few more.
  TIME_BLOCK_EVENTS = 4096,
  TIME_BLOCKS = 25,
  TIME_CONFIRMING_EVENTS = 100,
  // How far a writer's clock may be ahead of ours before its events count as being in the future.
  TIME_SKEW_MS = 1000,
};

struct time_input {
  double latest; // the greatest time that is believed
  double bound;  // an event that is older is late
  // While the last events were all far ahead of `latest`: what it becomes if they are confirmed. Otherwise NaN.
  double candidate;
  double first_candidate;
  double greatest_candidate;
  int32_t confirmations;
  double most_behind; // the lateness that would have taken every event so far
  double count;       // of the events that were taken
  double earliest;    // among those that the last call took
  int32_t block;
  int32_t block_count;
  double block_least[TIME_BLOCKS];
};

struct time_limits {
  double lateness;     // infinite if it sorts by count, or sorts everything
  double max_ahead;    // may be infinite
  double floor;        // an event that is older is late, whatever its input's bound
  double latest;       // of all inputs
  double real_now;     // infinite if the input's times need not be in the past
  bool sorts_by_count; // the bound follows the least time of the last TIME_BLOCKS blocks
  bool believes_first; // the input's first event needs no second one to confirm it
};

struct time_refusal {
  int32_t index; // in `times`
  bool is_early;
  double by_ms; // how far it is behind the latest, or ahead of the real clock
};

void time_input_init(struct time_input *input);
// Passes over each NaN. Sets the times of late and early events to NaN, lists them, and gives their count.
int32_t time_input_judge(struct time_input *input, const struct time_limits *limits, double *times, int32_t count,
                         struct time_refusal *refusals);
// Believes the candidate.
void time_input_confirm(struct time_input *input);

// Sorting (time_sorter.c). All the sorters of the process share one allowance of memory, and then use the disk.

struct time_sorter;
struct time_journal;
struct time_sorter *time_sorter_new(void);
void time_sorter_free(struct time_sorter *sorter);
// Sets the allowance, and gives the former one.
double time_sorter_allow(double bytes);
// From now on the sorter tells the journal what enters and leaves. The journal may be NULL, and must outlive its use.
void time_sorter_set_journal(struct time_sorter *sorter, struct time_journal *journal);

// Takes the events whose time is not NaN. `stamp` has their rank and origin, and the first of `count` serials.
void time_sorter_add(struct time_sorter *sorter, const struct batch *batch, int32_t first, int32_t count,
                     const double *times, const struct time_stamp *stamp);
// Takes one event. It has no id but its line if `id_size` is 0.
void time_sorter_add_one(struct time_sorter *sorter, const struct time_stamp *stamp, double line, const char *packed,
                         size_t packed_size, const char *id, size_t id_size);
// Takes what another sorter gave.
void time_sorter_add_timed(struct time_sorter *sorter, const struct timed_events *events);
// The next events, up to and including those of this time and rank, or NULL. They are valid until the sorter is next
// changed. There are no more than `most`.
const struct timed_events *time_sorter_take(struct time_sorter *sorter, double time, int32_t rank, int32_t most);
// Infinite if it is empty.
double time_sorter_next_time(const struct time_sorter *sorter);
double time_sorter_count(const struct time_sorter *sorter);
// 0, or the errno with which its file failed. It has then lost events, and gives no more.
int time_sorter_error(const struct time_sorter *sorter);

// Storing what is being sorted (time_journal.c): chunks of events, and the marks that say which of them have left.

struct time_journal *time_journal_new(void);
void time_journal_free(struct time_journal *journal);
// The events that have entered since the last cut and have not left, and the stamp of the one that will leave last.
// The bytes are valid until the next call.
const char *time_journal_cut(struct time_journal *journal, size_t *size, struct time_stamp *last);
bool time_journal_has_left(const struct time_journal *journal, const struct time_stamp *stamp);
const char *time_journal_marks(const struct time_journal *journal, size_t *size);
// `last_serial` is that of the last event that has entered.
void time_journal_set_marks(struct time_journal *journal, const char *marks, size_t size, double last_serial);
// Gives the sorter the chunk's events that have not left, without telling its journal. False if the chunk is corrupt.
bool time_sorter_restore(struct time_sorter *sorter, const char *chunk, size_t size, struct time_stamp *last);
