// A durable window's state, as a log of records. Each cut adds a snapshot of every item that has changed, and a note
// of every one that has gone. So a commit writes one row however many keys it covers. Once most of the log is out of
// date, a cut replaces it with snapshots of all the items.
//
// A large item would cost too much to write for each event, so what is added to it is logged, and added again when
// the log is read. The store holds these records: a change to them needs a new format there.
#pragma once

#include "base/bytes.h"
#include "value/packed.h"

// Part of whatever is stored.
struct stored {
  uint64_t id;            // from 1, in the order in which the items were made
  uint32_t size;          // of its last snapshot, or 0
  uint32_t changed : 31;  // its place in the list of changed items, from 1, or 0
  uint32_t is_member : 1; // it belongs to a group, rather than being one
};

// A zeroed one is empty and logs nothing.
struct snapshots {
  bool is_durable;
  struct bytes changed;
  struct bytes records; // those since the last cut
  size_t logged_bytes;
  size_t live_bytes;
};

void snapshots_list_as_changed(struct snapshots *snapshots, struct stored *item);

static inline void snapshots_note_change(struct snapshots *snapshots, struct stored *item) {
  if (snapshots->is_durable && !item->changed) snapshots_list_as_changed(snapshots, item);
}

// Before the item is freed.
void snapshots_note_removal(struct snapshots *snapshots, struct stored *item);

static inline bool snapshots_prefer_addition(const struct stored *item) {
  enum { MOST_REWRITTEN_BYTES = 512 };
  return item->size > MOST_REWRITTEN_BYTES && !item->changed;
}

// The caller appends what was added to `records`, and then gives snapshots_end_record what this gave.
size_t snapshots_begin_addition(struct snapshots *snapshots, const struct stored *item);
void snapshots_end_record(struct snapshots *snapshots, size_t start);

bool snapshots_are_mostly_stale(const struct snapshots *snapshots);
// The next cut replaces the log. The caller must note a change of every item.
void snapshots_start_over(struct snapshots *snapshots);

typedef void snapshot_saver(void *context, const struct stored *item, struct bytes *out);
// The records to add to the log. They are valid until anything changes.
struct span snapshots_cut(struct snapshots *snapshots, snapshot_saver *save, void *context);

struct snapshot_index;

struct snapshot_reader {
  void *context;
  // Makes an item, and gives its `stored`, or NULL if the bytes are corrupt. Items come in the order of their ids.
  struct stored *(*load)(void *context, const struct snapshot_index *index, struct stored item, struct span bytes);
  bool (*add)(void *context, struct stored *item, struct span bytes);
};

// False if the log is corrupt.
bool snapshots_restore(struct snapshots *snapshots, struct span log, const struct snapshot_reader *reader);
// An item that has been loaded, or NULL.
struct stored *snapshot_index_find(const struct snapshot_index *index, uint64_t id);
void snapshots_free(struct snapshots *snapshots);
