// What Lua's side of the engine needs for openings and dormant instances. See rule/opening.h.
#include "rule/handle.h"

enum { ARGUMENT_MEMBER = 3, ARGUMENT_LIMIT, ARGUMENT_PATHS };

// False if the engine has no room for the fields.
static bool find_blanks(lua_State *lua, struct opening *opening) {
  const struct wait *model = opening->model;
  for (lua_pushnil(lua); lua_next(lua, ARGUMENT_PATHS);) {
    lua_getfield(lua, -1, "needs_number");
    uint64_t needs_number = lua_toboolean(lua, -1);
    lua_pop(lua, 1);
    struct blank blank = {.field = pattern_pop_path(lua, &engine_of(lua)->fields)};
    if (blank.field == FIELD_NONE) return false;
    opening->fields |= UINT64_C(1) << blank.field;
    opening->numbers |= needs_number << blank.field;
    struct scalar stand_in = {.kind = SCALAR_NUMBER, .number = lua_tonumber(lua, -1)};
    for (; blank.test < model->test_count; blank.test++) {
      if (scalar_equals(&model->tests[blank.test].value, &stand_in))
        bytes_append(&opening->blanks, &blank, sizeof blank);
    }
  }
  return true;
}

int handle_set_opening(lua_State *lua) {
  struct engine *engine = engine_of(lua);
  struct watch *watch = &engine->watches[luaL_checkinteger(lua, 2) - 1];
  struct wait *model = compile_wait(&handle_of(lua)->compiler, &engine->fields, lua, ARGUMENT_MEMBER);
  if (!model) return 0;
  struct opening *opening = opening_new(&engine->openings, model, lua_tonumber(lua, ARGUMENT_LIMIT));
  if (!lua_isnil(lua, -1) || !find_blanks(lua, opening)) {
    opening_release(opening);
    return 0;
  }
  watch->opening = opening;
  lua_pushinteger(lua, opening->number);
  return 1;
}

bool handle_opening_holds(lua_State *lua, int openings, const struct opening *opening) {
  int top = lua_gettop(lua);
  lua_rawgeti(lua, openings, opening->number);
  lua_rawgeti(lua, top + 1, 1);
  bool holds = lua_isfunction(lua, top + 2);
  for (int at = 2, count = (int)lua_objlen(lua, top + 1); holds && at < count; at += 2, lua_settop(lua, top + 2)) {
    lua_rawgeti(lua, top + 1, at);
    lua_getupvalue(lua, top + 2, (int)lua_tointeger(lua, -1));
    lua_rawgeti(lua, top + 1, at + 1);
    holds = lua_rawequal(lua, -1, -2);
  }
  lua_settop(lua, top);
  return holds;
}

int handle_next_dormant(lua_State *lua) {
  const struct engine *engine = engine_of(lua);
  for (int32_t slot = (int32_t)lua_tointeger(lua, 2) + 1; (size_t)slot <= engine->slots.size / sizeof(void *); slot++) {
    const struct instance *instance = engine_instance(engine, slot);
    if (!instance || !instance->opening) continue;
    lua_pushinteger(lua, slot);
    lua_pushinteger(lua, instance->partition->watch->number);
    lua_pushinteger(lua, instance->opening->number);
    return 3;
  }
  return 0;
}

int handle_starting_event(lua_State *lua) {
  return handle_push_event(lua, instance_of(lua)->start);
}
