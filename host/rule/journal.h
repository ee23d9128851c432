// What it takes to rebuild a durable engine: a record for each live instance, and for each event that has yet to be
// offered to its key. An instance's record is its starting event, then its later events, deadlines and calls.
//
//   records that changed ──journal_next_change──> chunks for their log ──> lua/eddy/rule/durable/journal.lua
//
// A log has a few thousand records that began at about the same time, on one version of one rule's code. They tend to
// end together, which leaves little to copy when the log is replaced. A record that begins and ends between two commits
// is never written.
#pragma once

#include <stdbool.h>

#include "rule/event.h"

#include "rule/journal_ffi.h"

struct ring {
  struct ring *before;
  struct ring *after;
};

// It is in its cell's heap, and so counts towards the memory limit.
struct record {
  struct ring ring; // among its log's changed or unchanged records
  struct record *next_held;
  struct log *log;
  struct event *event; // retained, and shared with a dormant instance
  char *entries;
  size_t entries_size;
  size_t logged; // how much of its stored form the log has
  double id;
  uint64_t number; // as in its record_head
  int16_t kind;
  int16_t kept;  // events, while its instance is parked
  int32_t steps; // the waits and calls that its instance has begun, those of a replay included
};

struct journal *journal_new(int32_t rule_count);
void journal_free(struct journal *journal);

// Rules are numbered from 1.
struct record *record_new(struct journal *journal, int32_t rule, enum record_kind kind, struct event *event,
                          uint64_t number);
// These two do nothing for NULL.
void record_add(struct record *record, enum entry_kind kind, double time, struct span text);
void record_end(struct record *record);

// Reads a stored log, and appends a pointer to each of its records to `records`. NULL if the log is damaged.
struct log *log_load(struct journal *journal, int32_t rule, int32_t code, double id, struct span chunks,
                     struct bytes *records);
// Frees the log and its records, and leaves what is stored of it to another shard.
void log_disown(struct log *log);
// Moves the record to a log that its rule is filling.
void record_move(struct record *record);
void record_move_to_present_code(struct record *record);
int32_t record_code(const struct record *record);
// Appends a chunk with the record's stored form from that offset on, which is 0 or lies in the entries.
void record_write(struct bytes *output, const struct record *record, size_t from);
