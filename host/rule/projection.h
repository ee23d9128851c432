// A *projection* is the few fields of a starting event that a rule's `run` can read (lua/eddy/rule/fields_read.lua).
// Building only those spares most of what an instance costs.
#pragma once

#include <lua.h>

#include "value/fields.h"

enum { PROJECTION_MOST_FIELDS = 8 };

// A zeroed one stands for the whole event.
struct projection {
  bool is_partial;
  int8_t count;
  int8_t fields[PROJECTION_MOST_FIELDS];
};

// The value at `index` has the names as its keys, or is no table if all fields are needed.
struct projection projection_of(lua_State *lua, int index, struct fields *fields);
// Pushes a table of the projection's fields in the event that `fields` looks at, which also has the instance's slot
// under the key that projection_push_key gives. False, with nothing pushed, if the whole event has to be built.
bool projection_push(lua_State *lua, const struct projection *projection, struct fields *fields, int32_t slot);
// No event has this key.
void projection_push_key(lua_State *lua);
