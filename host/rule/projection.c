#include "rule/projection.h"

#include <lauxlib.h>

#include "value/build.h"

struct projection projection_of(lua_State *lua, int index, struct fields *fields) {
  struct projection projection = {.is_partial = lua_istable(lua, index)};
  if (!projection.is_partial) return projection;
  for (lua_pushnil(lua); lua_next(lua, index); lua_pop(lua, 1)) {
    struct span name;
    name.data = lua_tolstring(lua, -2, &name.size);
    // Patterns have more need of the engine's fields.
    if (projection.count == PROJECTION_MOST_FIELDS || fields->count >= FIELDS_MOST / 2) projection.is_partial = false;
    if (projection.is_partial) projection.fields[projection.count++] = (int8_t)fields_number(fields, FIELD_NONE, name);
  }
  return projection;
}

void projection_push_key(lua_State *lua) {
  static char key;
  lua_pushlightuserdata(lua, &key);
}

bool projection_push(lua_State *lua, const struct projection *projection, struct fields *fields, int32_t slot) {
  struct span packed = fields->packed;
  if (!projection->is_partial || packed.size == 0 || *packed.data != PACKED_OBJECT) return false;
  // First, since building a value may run a finalizer.
  struct span values[PROJECTION_MOST_FIELDS];
  for (int number = 0; number < projection->count; number++) {
    values[number] = fields_find(fields, projection->fields[number]);
  }
  lua_createtable(lua, 0, projection->count + 1);
  projection_push_key(lua);
  lua_pushinteger(lua, slot);
  lua_rawset(lua, -3);
  for (int number = 0; number < projection->count; number++) {
    if (values[number].size == 0) continue;
    struct span name = fields->paths[projection->fields[number]].name;
    lua_pushlstring(lua, name.data, name.size);
    if (!build_value(lua, &values[number])) luaL_error(lua, "a packed event is corrupt");
    lua_rawset(lua, -3);
  }
  return true;
}
