// What Lua's side of the engine needs for first waits and dormant instances. See rule/first_wait.h.
#include "rule/handle.h"

enum { ARGUMENT_MEMBER = 3, ARGUMENT_LIMIT, ARGUMENT_PATHS, ARGUMENT_IGNORES_TRACE, ARGUMENT_DEPENDENCY_VALUES };

// False if the engine has no room for the fields.
static bool find_placeholders(lua_State *lua, struct first_wait *first_wait) {
  const struct wait *model = first_wait->model;
  for (lua_pushnil(lua); lua_next(lua, ARGUMENT_PATHS);) {
    lua_getfield(lua, -1, "needs_number");
    uint64_t needs_number = lua_toboolean(lua, -1);
    lua_getfield(lua, -2, "is_bound");
    uint64_t is_bound = lua_toboolean(lua, -1);
    lua_pop(lua, 2);
    struct placeholder placeholder = {.field = pattern_pop_path(lua, &engine_of(lua)->fields)};
    if (placeholder.field == FIELD_NONE) return false;
    first_wait->fields |= UINT64_C(1) << placeholder.field;
    first_wait->numbers |= needs_number << placeholder.field;
    first_wait->bounds |= is_bound << placeholder.field;
    struct scalar dummy = {.kind = SCALAR_NUMBER, .number = lua_tonumber(lua, -1)};
    for (; placeholder.test < model->test_count; placeholder.test++) {
      if (scalar_equals(&model->tests[placeholder.test].value, &dummy))
        bytes_append(&first_wait->placeholders, &placeholder, sizeof placeholder);
    }
  }
  return true;
}

int handle_set_first_wait(lua_State *lua) {
  struct engine *engine = engine_of(lua);
  struct rule_state *rule = &engine->rules[luaL_checkinteger(lua, 2) - 1];
  first_wait_release(rule->first_wait);
  rule->first_wait = NULL;
  if (lua_isnoneornil(lua, ARGUMENT_MEMBER)) return 0;
  struct wait *model = compile_wait(&handle_of(lua)->compiler, &engine->fields, lua, ARGUMENT_MEMBER);
  if (!model) return 0;
  struct first_wait *first_wait = first_wait_new(&engine->first_waits, model, lua_tonumber(lua, ARGUMENT_LIMIT));
  if (!lua_isnil(lua, -1) || !find_placeholders(lua, first_wait)) {
    first_wait_release(first_wait);
    return 0;
  }
  first_wait->read_fields = rule->read_fields;
  first_wait->ignores_trace = lua_toboolean(lua, ARGUMENT_IGNORES_TRACE);
  first_wait->dependency_values = (int32_t)lua_tointeger(lua, ARGUMENT_DEPENDENCY_VALUES);
  rule->first_wait = first_wait;
  lua_pushinteger(lua, first_wait->number);
  return 1;
}

static int count_entries(lua_State *lua, int table) {
  int count = 0;
  for (lua_pushnil(lua); lua_next(lua, table); lua_pop(lua, 1)) {
    count++;
  }
  return count;
}

// A dependency of an eddy.FirstWait is on the stack, from `holder` on. Leaves more values there.
static bool is_unchanged(lua_State *lua, int holder) {
  int value = holder + 2;
  if (lua_isfunction(lua, holder)) {
    lua_getupvalue(lua, holder, (int)lua_tointeger(lua, holder + 1));
  } else if (lua_toboolean(lua, holder + 1)) {
    lua_pushvalue(lua, holder + 1);
    lua_rawget(lua, holder);
  } else {
    int count = 0;
    for (lua_pushnil(lua); lua_next(lua, value); lua_pop(lua, 2), count++) {
      lua_pushvalue(lua, -2);
      lua_rawget(lua, holder);
      if (!lua_rawequal(lua, -1, -2)) return false;
    }
    return count == count_entries(lua, holder);
  }
  return lua_rawequal(lua, -1, value);
}

bool handle_first_wait_is_valid(lua_State *lua, int first_waits, const struct first_wait *first_wait) {
  if (first_wait->dependency_values == 0) return true;
  lua_rawgeti(lua, first_waits, first_wait->number);
  int list = lua_gettop(lua);
  bool is_valid = true;
  for (int at = 1; is_valid && at < first_wait->dependency_values; at += 3, lua_settop(lua, list)) {
    for (int part = 0; part < 3; part++) {
      lua_rawgeti(lua, list, at + part);
    }
    is_valid = is_unchanged(lua, list + 1);
  }
  lua_pop(lua, 1);
  return is_valid;
}

int handle_next_dormant(lua_State *lua) {
  const struct engine *engine = engine_of(lua);
  for (int32_t slot = (int32_t)lua_tointeger(lua, 2) + 1; (size_t)slot <= engine->slots.size / sizeof(void *); slot++) {
    const struct instance *instance = engine_instance(engine, slot);
    if (!instance || !instance->first_wait) continue;
    lua_pushinteger(lua, slot);
    lua_pushinteger(lua, instance->key_state->rule->number);
    lua_pushinteger(lua, instance->first_wait->number);
    return 3;
  }
  return 0;
}
