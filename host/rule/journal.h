// What it takes to rebuild a durable rule's engine: a record for each live instance, and each event that has yet to be
// offered to its key. An instance's record is its starting event, then its later events, deadlines and calls.
//
//   records that changed ──journal_cut──> chunks for the log of their part ──> lua/eddy/rule/durable/rule_store.lua
//
// A record that begins and ends between two cuts is never written. Its part is the one that its event came with: Lua
// gives each source JOURNAL_PARTS numbers in a row. An engine with a journal has one rule.
#pragma once

#include <stdbool.h>

#include "rule/event.h"

#include "rule/journal_ffi.h"

struct record {
  struct record *before; // in its part's ring of changed or of unchanged ones
  struct record *after;
  struct record *next_held;
  struct bytes data;
  size_t logged; // how much of it the log has
  double id;
  int32_t part;
};

struct journal *journal_new(void);
void journal_free(struct journal *journal);
static inline int32_t journal_part_of(const struct event *event) {
  return (event->source - 1) % JOURNAL_PARTS;
}

struct record *record_new(struct journal *journal, enum record_kind kind, const struct event *event, uint64_t number);
struct record *record_copy(struct journal *journal, struct span stored, int32_t source);
// These two do nothing for NULL.
void record_add(struct journal *journal, struct record *record, enum entry_kind kind, double time, struct span text);
void record_end(struct journal *journal, struct record *record);
struct record_head record_head(const char *data);
