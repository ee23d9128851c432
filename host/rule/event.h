// Events as rules hold them: in the packed form, from which fields are read in place. A Lua table is built only for the
// user's code, and anew each time, so that most events never become one and no instance can change what another sees.
#pragma once

#include "rule/deadline_queue.h"
#include "value/fields.h"

struct event {
  struct deadline_item item; // `due` is its time, and `number` its place in the input
  struct span packed;        // no data if it only marks how far the time went
  struct span packed_id;     // no data if `line` is its id
  double line;
  int32_t source;      // Lua's number for it
  uint32_t references; // 0 if it and its bytes are only borrowed
};

// Increments the reference count; a borrowed event is copied first.
struct event *event_retain(struct event *event);
void event_release(struct event *event);
