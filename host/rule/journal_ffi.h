// docs/durability.md describes what is stored. A change to these structs needs a new format.
struct journal;
struct engine;

enum { JOURNAL_PARTS = 64 };

// A part's log is chunks. Each adds `size` bytes to a record, or with a size of 0 removes it.
struct __attribute__((packed)) chunk_head {
  double record;
  uint32_t size;
};

enum record_kind {
  RECORD_INSTANCE,
  RECORD_SORTED, // an event within `lateness`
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
  ENTRY_CALL,     // these two are lua/eddy/rule/durable/replay.lua's
  ENTRY_VOID,
};

struct __attribute__((packed)) entry_head {
  double time;
  uint32_t size; // of the bytes that follow
  int32_t kind;
};

// The engine frees it. From now on it does not block, however much it holds.
struct journal *journal_open(struct engine *engine);

// Only when the engine's last step gave ACTION_NONE. Gives what the part's log has gained since the last cut, or with
// `whole`, a log to replace it with. The bytes are good until the next call.
const char *journal_cut(struct journal *journal, int32_t number, bool whole, size_t *size);
// The size of a log that held just its present records.
double journal_live_bytes(const struct journal *journal, int32_t part);
// How many keys and events are held for call-outs.
double journal_held(const struct engine *engine);
void journal_note(struct engine *engine, int32_t slot, enum entry_kind kind, const char *text, size_t size);

// Recovery, in which the engine must not step. Held events come first, in order, and then instances, oldest first.
// A record is given whole, with the number that its source has now; a key is packed.
void recover_clock(struct engine *engine, double latest);
void recover_held_event(struct engine *engine, const char *record, int32_t source, const char *key, size_t key_size);
// Gives its slot. Lua then runs it.
int32_t recover_instance(struct engine *engine, const char *record, size_t size, int32_t source, const char *key,
                         size_t key_size);
// These act on its wait without adding to its record. The first gives the deadline that it fired, or NaN if none is
// due by then.
double recover_deadline(struct engine *engine, int32_t slot, double time);
enum recovered_event { EVENT_SKIPPED, EVENT_TAKEN, EVENT_TO_TEST };
enum recovered_event recover_event(struct engine *engine, int32_t slot, double time, const char *packed, size_t size);
// If the instance is in the part, ends its record and gives true. Lua then ends it.
bool forget_instance(struct engine *engine, int32_t slot, int32_t part);
// Discards the part's events that are being sorted or are held.
void forget_events(struct engine *engine, int32_t part);
