// A rule's *first wait*: the wait that its `run` begins with, if the code before it has no side effect and the wait
// depends only on the starting event's fields. lua/eddy/rule/first_wait.lua finds out whether a rule has one.
//
// The engine then begins that wait by itself. The instance is *dormant*, with no coroutine and nothing for Lua's
// collector to mark, until the wait has its outcome. Only then is `run` called, and its wait returns at once.
#pragma once

#include "rule/partial_event.h"
#include "rule/wait.h"

// A test whose value is a field of the starting event.
struct placeholder {
  int32_t test;
  int field;
};

struct first_wait {
  struct wait *model; // begun at the time 0; NULL while the first wait is spare
  struct bytes placeholders;
  uint64_t fields;                // all that `run` reads before the wait
  uint64_t numbers;               // those of them that must be numbers
  uint64_t bounds;                // and those that must be numbers or strings
  struct read_fields read_fields; // its rule's at the time
  int32_t dependency_values;      // the length of its eddy.FirstWait
  bool ignores_trace;             // `run` reads only the outcome
  size_t references;              // its rule's, and one for each dormant instance
  int32_t number;                 // Lua's, from 1; a spare one's is used again
};

// Reuses a spare entry of `first_waits`, a list of pointers, or adds one. It has one reference, and owns the model.
struct first_wait *first_wait_new(struct bytes *first_waits, struct wait *model, double limit_ms);
void first_wait_release(struct first_wait *first_wait);
void first_waits_free(struct bytes *first_waits);

// The wait that begins at `now`, for the event that `fields` looks at. It must not outlast the first wait. NULL if it
// has its outcome at once, or a field is missing or is no plain value. `run` then has to be called at once.
struct wait *first_wait_begin(const struct first_wait *first_wait, struct fields *fields, double now);
