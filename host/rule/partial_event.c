#include "rule/partial_event.h"

#include <lauxlib.h>

#include "value/build.h"

struct read_fields read_fields_of(lua_State *lua, int index, struct fields *fields) {
  struct read_fields read_fields = {.is_partial = lua_istable(lua, index)};
  if (!read_fields.is_partial) return read_fields;
  for (lua_pushnil(lua); lua_next(lua, index); lua_pop(lua, 1)) {
    struct span name;
    name.data = lua_tolstring(lua, -2, &name.size);
    // Patterns have more need of the engine's fields.
    if (read_fields.count == MOST_READ_FIELDS || fields->count >= FIELDS_MOST / 2) read_fields.is_partial = false;
    if (read_fields.is_partial)
      read_fields.fields[read_fields.count++] = (int8_t)fields_number(fields, FIELD_NONE, name);
  }
  return read_fields;
}

void partial_event_push_key(lua_State *lua) {
  static char key;
  lua_pushlightuserdata(lua, &key);
}

bool partial_event_push(lua_State *lua, const struct read_fields *read_fields, struct fields *fields, int32_t slot) {
  struct span packed = fields->packed;
  if (!read_fields->is_partial || packed.size == 0 || *packed.data != PACKED_OBJECT) return false;
  // First, since building a value may run a finalizer.
  struct span values[MOST_READ_FIELDS];
  for (int number = 0; number < read_fields->count; number++) {
    values[number] = fields_find(fields, read_fields->fields[number]);
  }
  lua_createtable(lua, 0, read_fields->count + 1);
  partial_event_push_key(lua);
  lua_pushinteger(lua, slot);
  lua_rawset(lua, -3);
  for (int number = 0; number < read_fields->count; number++) {
    if (values[number].size == 0) continue;
    struct span name = fields->paths[read_fields->fields[number]].name;
    lua_pushlstring(lua, name.data, name.size);
    if (!build_value(lua, &values[number])) luaL_error(lua, "a packed event is corrupt");
    lua_rawset(lua, -3);
  }
  return true;
}
