// The inside of a core (core_ffi.h). core.c goes through the events and the deadlines in order of time, and leaves
// each to the core's shape:
//
//   event ──> columns ──> its key's group ──> aggregates, panes or waiting events
//   deadline ──> row ──> the group is held until the floor has passed it, so that an older event is known to be late
#pragma once

#include "stream/batch.h"
#include "stream/time.h"
#include "value/selection.h"
#include "window/aggregate.h"
#include "window/grid.h"
#include "window/snapshots.h"

#include "rule/deadline_queue.h"
#include "window/core_ffi.h"

enum { COLUMN_WANTED, COLUMN_KEY, COLUMNS_BEFORE_AGGREGATES };

struct condition {
  struct selection *selection; // NULL passes everything
  struct filter filter;
};

struct column {
  enum column_kind kind;
  int field;
  struct condition condition;
  struct bytes answer;
  uint64_t answered_turn;
  struct value value;         // in the event in hand
  struct aggregate aggregate; // if it has one
};

struct row_field {
  int32_t part;
  size_t key_size; // in the layout
};

// One key's state. The shape's own fields follow.
struct group {
  struct keyed key;
  double latest; // an older event is late
  struct stored stored;
};

struct shape {
  // Deals with the event in hand. STEP_DONE goes on to the next; otherwise it is called again for the same one.
  enum step_outcome (*take)(struct core *core, double time);
  // These two get an item that has been taken off `open`, or off `held`.
  void (*close)(struct core *core, struct deadline_item *item);
  void (*forget)(struct core *core, struct deadline_item *item);
  // The group that an item is or belongs to. It must read no more than the item.
  struct group *(*group_of)(const struct deadline_item *item);
  void (*remove)(struct core *core, struct group *group);
  // Writes rows, and changes nothing.
  void (*list)(struct core *core, struct group *group, int32_t limit);
  void (*save)(struct core *core, const struct stored *item, struct bytes *out);
  struct stored *(*load)(struct core *core, const struct snapshot_index *index, struct stored item, struct span bytes);
  // The rest may be NULL.
  bool (*add_again)(struct core *core, struct stored *item, struct span bytes);
  void (*note_members_changed)(struct core *core, struct group *group);
  void (*retire)(struct core *core, struct group *group);
};

extern const struct shape SEPARATE_WINDOWS, OVERLAPPING_WINDOWS, JOIN;

enum { MOST_FORESEEN = 64 };

// The keys of the next events, which are read early so that the waits for their groups' memory overlap.
struct foreseen_keys {
  int32_t first;
  int32_t end;
  struct {
    const char *start; // of its packed value
    uint64_t hash;
  } keys[MOST_FORESEEN];
};

struct rows {
  struct bytes packed;
  struct bytes ends;
  struct bytes times;
};

struct core {
  struct core_status status;
  struct core_settings settings;
  const struct shape *shape;
  struct grid grid;
  struct column *columns;
  size_t states_size;
  size_t running_size;
  struct bytes layout;
  struct bytes row_fields;
  struct condition when;
  struct fields *when_fields;
  int32_t column_count;
  bool grows; // some aggregate does
  bool is_when_decided;

  const struct timed_events *events;
  int32_t end;
  enum core_room room;
  double clock;
  double floor;
  uint64_t turn; // counts the events, from 1
  uint64_t folded_turn;
  struct foreseen_keys foreseen;
  double taken_serial; // of the last event that changed it
  struct {
    struct waiting_event *next; // NULL unless an event's pairs have been cut short
    int side;
    bool has_partner[2];
  } pairing;

  struct word_table groups;
  double shrunk_at;
  struct deadline_queue open[2]; // a join has one for each side, so that each stays in order
  struct deadline_queue held;
  double next_due; // nothing that is open is due before this
  struct {
    uint64_t last_id;
    double forgotten; // an event that is older may belong to a group that was not held for long enough
    double latest;    // the time that it has come to
  } totals;
  struct stored stored_totals;
  struct snapshots snapshots;
  bool is_retired;
  const struct core *earlier;

  struct rows rows;
  bool awaits_judgement;
  bool *matched; // for a sliding window: whether the key's row before the one that is being judged matched
  struct bytes scratch;
  struct fields fields;
};

static inline void core_look_at(struct core *core, int32_t place) {
  fields_look_at(&core->fields, batch_packed(core->events->batch, core->events->first + place));
}
