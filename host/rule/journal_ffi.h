// docs/durability.md describes what is stored. A change to these structs needs a new format.
struct journal;
struct engine;

// A log is chunks. Each adds `size` bytes to a record, or with a size of 0 removes it.
struct __attribute__((packed)) chunk_head {
  double record;
  uint32_t size;
};

enum record_kind {
  RECORD_INSTANCE,
  RECORD_SORTED, // an event within `lateness`; only in format 1
  RECORD_HELD,   // an event whose key is held for a call-out
};

// A record begins with this, the packed event and its packed id. That of an instance goes on with entries.
struct __attribute__((packed)) record_head {
  double time;
  double number; // an instance's age; of a held event, the age of the last instance that has seen it, or 0
  double line;   // the event's id, if `id_size` is 0
  uint32_t event_size;
  uint32_t id_size;
  int32_t source;
  int32_t kind;
};

enum entry_kind {
  ENTRY_EVENT,    // a wait took it
  ENTRY_DEADLINE, // a wait reached it
  ENTRY_CALL,     // lua/eddy/rule/durable/history.lua explains these and the rest
  ENTRY_VOID,
  ENTRY_AGAIN,
  ENTRY_KEPT,
  ENTRY_PARKED,
  ENTRY_RESUMED,
  ENTRY_ENDING,
};

struct __attribute__((packed)) entry_head {
  double time;
  uint32_t size; // of the bytes that follow
  int32_t kind;
};

struct log_change {
  double log; // its id
  int32_t code;
  bool replaces; // the chunks are the whole log, rather than an addition; with none, the log is gone
  const char *chunks;
  size_t size;
};

// The engine frees it. From now on the engine does not block, however much it holds.
struct journal *journal_open(struct engine *engine);
// An id for a log, which is above `used` and above every id that any cell has had.
double journal_new_id(double used);
// The rule's new records go to logs that have this number, which stands for the rule and the version of its code.
void journal_use_code(struct journal *journal, int32_t rule, int32_t code);
// The next log that has changed since it was last given, or NULL. It is valid until the next call. Call this only when
// the engine's last step gave ACTION_NONE.
const struct log_change *journal_next_change(struct journal *journal);
void journal_note(struct engine *engine, int32_t slot, enum entry_kind kind, double time, const char *text,
                  size_t size);
// The instance begins a wait or a call. Sets `steps` to how many it has begun, and gives the size of its entries.
size_t journal_count_step(struct engine *engine, int32_t slot, int32_t *steps);

// For a replay: these act on an instance's wait without adding to its record. The first gives the deadline that it
// fired, or NaN if none is due by then.
double recover_deadline(struct engine *engine, int32_t slot, double time);
enum recovered_event { EVENT_SKIPPED, EVENT_TAKEN, EVENT_TO_TEST };
enum recovered_event recover_event(struct engine *engine, int32_t slot, double time, const char *packed, size_t size);
