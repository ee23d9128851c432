// A rule's *opening*: the wait that its `run` begins with, when nothing that it does before can be seen and the wait
// depends only on the starting event's fields. lua/eddy/rule/first_wait.lua finds that out.
//
// The engine then begins the wait by itself. The instance is *dormant*, with no coroutine and nothing for Lua's
// collector to mark, until the wait has its outcome. Only then is `run` called, and given that outcome at once.
#pragma once

#include "rule/wait.h"

// A test whose value is a field of the starting event.
struct blank {
  int32_t test;
  int field;
};

struct opening {
  struct wait *model; // never begun; NULL while the opening is spare
  double limit_ms;
  struct bytes blanks;
  uint64_t fields;  // all that `run` reads before the wait
  uint64_t numbers; // those of them that must be numbers
  size_t holds;     // its watch's, and one for each dormant instance
  int32_t number;   // Lua's, from 1; a spare one's is used again
};

// One with a hold, out of a list of their addresses that gains one if none is spare. It takes over the model.
struct opening *opening_new(struct bytes *openings, struct wait *model, double limit_ms);
void opening_release(struct opening *opening);
void openings_free(struct bytes *openings);

// The wait, not yet begun, for the event that `fields` looks at. It must not outlast the opening. NULL if a field is
// missing or is no plain value: what `run` makes of that, only running it can tell.
struct wait *opening_fill(const struct opening *opening, struct fields *fields);
