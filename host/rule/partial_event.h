// A *partial event* has only the few fields of a starting event that a rule's `run` can read
// (lua/eddy/rule/fields_read.lua). Building only those spares most of what an instance costs.
#pragma once

#include <lua.h>

#include "value/fields.h"

enum { MOST_READ_FIELDS = 8 };

// A zeroed one stands for the whole event.
struct read_fields {
  bool is_partial;
  int8_t count;
  int8_t fields[MOST_READ_FIELDS];
};

// The value at `index` has the names as its keys, or is no table if all fields are needed.
struct read_fields read_fields_of(lua_State *lua, int index, struct fields *fields);
// Pushes a table of those fields of the event that `fields` looks at, which also has the instance's slot
// under the key that partial_event_push_key gives. False, with nothing pushed, if the whole event has to be built.
bool partial_event_push(lua_State *lua, const struct read_fields *read_fields, struct fields *fields, int32_t slot);
// No event has this key.
void partial_event_push_key(lua_State *lua);
