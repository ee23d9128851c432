// One call of `cep.wait`: its members and their progress. docs/rules.md states for users what this file does.
//
// The members lie in one array in written order, each group before its own. An event goes through three steps: members
// take it, as they stood when it came; the controls that it matched act; and the wait is *evaluated*, which works out
// what is now met, what can no longer be, and which members act on the next event.
#pragma once

#include "rule/event.h"
#include "value/filter.h"

#include "rule/wait_ffi.h"

enum member_status { MEMBER_OPEN, MEMBER_MET, MEMBER_DEAD };
enum member_mode { MEMBER_ACTIVE, MEMBER_PAUSED, MEMBER_STOPPED };
enum verdict { VERDICT_UNKNOWN, VERDICT_YES, VERDICT_NO };
enum control { CONTROL_PAUSE, CONTROL_RESUME, CONTROL_STOP, CONTROL_COUNT };

enum { MEMBER_NONE = -1, WAIT_SHORT_TRACE = 2 };

struct member_state {
  uint8_t kind;
  uint8_t status;
  uint8_t mode;
  uint8_t verdict; // Lua's answer for the current event
  bool is_optional : 1;
  bool is_control : 1;
  bool is_named : 1;
  bool has_probe : 1;
  bool asks_lua : 1; // its filter is not all of its pattern
  bool is_acting : 1;
  bool has_matched : 1; // the current event
  int32_t after;        // the index that follows this member and all that it contains
  int32_t first_test;
  int32_t test_count;
  int32_t cursor; // of a seq: the first member that still acts
  int32_t targets[CONTROL_COUNT];
  double least; // of a MEMBER_QUIET: its duration
  double most;
  double tally; // of a MEMBER_QUIET: its deadline, and NaN until it is reached
};

// A named member took the event at this place in the trace, from 1.
struct capture {
  int32_t member;
  int32_t position;
};

// One block, which holds its tests and their text too.
struct wait {
  double now;
  double limit;
  double due; // its next deadline
  size_t size;
  struct event **trace; // retained; it is `short_trace` while they fit
  size_t trace_count;
  struct event *short_trace[WAIT_SHORT_TRACE];
  struct bytes captures;
  struct test *tests;
  int32_t count;
  int32_t test_count;
  int32_t asked;    // see wait_question
  bool runs_in_lua; // a member asks Lua, or has a probe
  uint8_t outcome;
  struct member_state members[];
};

static inline struct filter wait_filter(const struct wait *wait, const struct member_state *member) {
  return (struct filter){wait->tests + member->first_test, member->test_count};
}

void wait_begin(struct wait *wait, double now, double limit_ms);
// Has a wait that has only just begun, at the time 0, begin at `now` instead. That is quicker than beginning it.
void wait_postpone(struct wait *wait, double now);
// False if offering the event that `fields` looks at could change nothing.
bool wait_concerns(const struct wait *wait, struct fields *fields);
// The next member whose `verdict` Lua has to give before the event is offered, or MEMBER_NONE.
int32_t wait_question(struct wait *wait, struct fields *fields);
// Gives whether the event entered the trace, which retains it, so it must not be borrowed. Sets `has_matched`.
bool wait_take_event(struct wait *wait, struct fields *fields, struct event *event);
// The time has come to `due`; if that is infinity, the input has ended.
void wait_take_deadline(struct wait *wait);
void wait_free(struct wait *wait);
