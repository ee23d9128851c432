// Does what the engine's actions ask, or tells Lua to, and builds the values that each needs.
#include <math.h>

#include "rule/handle.h"
#include "value/build.h"

static void push_packed(lua_State *lua, struct span packed) {
  if (!build_value(lua, &packed)) luaL_error(lua, "a packed event is corrupt");
}

int handle_push_trace(lua_State *lua, const struct wait *wait) {
  int count = (int)wait->trace_count;
  if (count > 0) lua_createtable(lua, count, 0);
  for (int position = 0; position < count; position++) {
    push_packed(lua, wait->trace[position]->packed);
    lua_rawseti(lua, -2, position + 1);
  }
  return count > 0;
}

int handle_push_outcome(lua_State *lua, struct instance *instance) {
  const struct wait *wait = instance->wait;
  int capture_count = (int)(wait->captures.size / sizeof(struct capture));
  instance->now = wait->now;
  lua_pushinteger(lua, wait->outcome);
  int pushed = 1 + handle_push_trace(lua, wait);
  if (capture_count > 0) lua_createtable(lua, 2 * capture_count, 0);
  for (int number = 0; number < 2 * capture_count; number++) {
    const struct capture *capture = (struct capture *)wait->captures.data + number / 2;
    lua_pushinteger(lua, number % 2 ? capture->position : capture->member);
    lua_rawseti(lua, -2, number + 1);
  }
  engine_end_wait(instance);
  return pushed + (capture_count > 0);
}

static int push_place(lua_State *lua, const struct event *event) {
  lua_pushinteger(lua, event->source);
  if (event->packed_id.data) {
    push_packed(lua, event->packed_id);
  } else {
    lua_pushnumber(lua, event->line);
  }
  return 2;
}

int handle_push_event(lua_State *lua, const struct event *event) {
  push_packed(lua, event->packed);
  return 1 + push_place(lua, event);
}

// An event that is only to be tested is built once for all who ask in a row: this pushes nil for the same again.
static int push_shared_event(lua_State *lua, const struct event *event) {
  if (handle_of(lua)->last_shared == event->item.number) {
    lua_pushnil(lua);
  } else {
    push_packed(lua, event->packed);
  }
  handle_of(lua)->last_shared = event->item.number;
  return 1;
}

static int push_details(lua_State *lua, enum action action, const struct step *step) {
  struct engine *engine = engine_of(lua);
  if (action == ACTION_NONE || action == ACTION_BLOCKED) return 0;
  if (action == ACTION_STALLED || action == ACTION_REPLACED) {
    lua_pushinteger(lua, step->instance->slot);
    lua_pushboolean(lua, engine->horizon == INFINITY && step->instance->item.due > step->instance->now);
    return 2;
  }
  if (action == ACTION_PASSED) {
    lua_pushinteger(lua, step->instance->slot);
    return 1 + handle_push_event(lua, step->event);
  }
  lua_pushinteger(lua, step->rule->number);
  if (action == ACTION_LATE) {
    lua_pushnumber(lua, step->late_ms);
    return 2;
  }
  if (action == ACTION_UNIQUE) {
    lua_pushnumber(lua, step->event->item.due);
    return 2 + handle_push_key(lua, &engine->dispatch.key);
  }
  if (action == ACTION_GROWTH || action == ACTION_OVERFLOW) {
    lua_pushinteger(lua, step->instance->slot);
    return 2;
  }
  return 1 + push_shared_event(lua, step->event);
}

enum { ARGUMENT_ENGINE = 2, ARGUMENT_STARTER, ARGUMENT_MOST, ARGUMENT_FIRST_WAITS };

// The instance keeps its packed starting event only if Lua gets no more than a partial event.
static int push_start(lua_State *lua, const struct step *step) {
  struct instance *instance = step->instance;
  const struct read_fields *read_fields =
      instance->first_wait ? &instance->first_wait->read_fields : &step->rule->read_fields;
  struct event *event = instance->first_wait ? instance->start : step->event;
  engine_look_at(engine_of(lua), event);
  bool is_partial = partial_event_push(lua, read_fields, &engine_of(lua)->fields, instance->slot);
  if (!is_partial) push_packed(lua, event->packed);
  int count = 1 + push_place(lua, event);
  if (is_partial && !instance->start) instance->start = event_retain(event);
  if (is_partial) return count;
  event_release(instance->start);
  instance->start = NULL;
  return count;
}

static int push_first_outcome(lua_State *lua, struct instance *instance) {
  if (!instance->first_wait->ignores_trace || instance->key_state->rule->is_traced)
    return handle_push_outcome(lua, instance);
  instance->now = instance->wait->now;
  lua_pushinteger(lua, instance->wait->outcome);
  engine_end_wait(instance);
  return 1;
}

// Gives the instance's coroutine, with `count` values moved to it for lua/eddy/rule/instance.lua or calls.lua.
static lua_State *pass_arguments(lua_State *lua, enum action action, const struct step *step, int *count) {
  lua_State *coroutine = step->instance->coroutine;
  const struct first_wait *first_wait = step->instance->first_wait;
  if (action == ACTION_START || first_wait) {
    lua_pushvalue(lua, ARGUMENT_ENGINE);
    lua_pushinteger(lua, step->instance->slot);
    lua_pushinteger(lua, step->instance->key_state->rule->number);
    *count = 3 + push_start(lua, step);
    if (first_wait) {
      lua_rawgeti(lua, ARGUMENT_FIRST_WAITS, first_wait->number);
      lua_pushboolean(lua, handle_first_wait_is_valid(lua, ARGUMENT_FIRST_WAITS, first_wait));
      *count += 2 + push_first_outcome(lua, step->instance);
    }
    // Only now, as building the event may have run a finalizer. The copy keeps it alive.
    lua_rawgeti(lua, ARGUMENT_STARTER, 1);
    coroutine = lua_tothread(lua, -1);
    lua_replace(lua, ARGUMENT_MOST);
  } else if (action == ACTION_TEST) {
    lua_pushboolean(lua, false);
    *count = 1 + push_shared_event(lua, step->event);
  } else {
    *count = handle_push_outcome(lua, step->instance);
  }
  lua_xmove(lua, coroutine, *count);
  return coroutine;
}

// Resuming from here spares each action a return to Lua and a call back. Gives false, and pushes what
// `coroutine.resume` would, unless the instance is waiting, has ended or become dormant.
static bool run_instance(lua_State *lua, enum action action, const struct step *step) {
  struct handle *handle = handle_of(lua);
  struct first_wait *first_wait = action == ACTION_START ? step->rule->first_wait : NULL;
  if (first_wait && handle_first_wait_is_valid(lua, ARGUMENT_FIRST_WAITS, first_wait) &&
      engine_start_dormant(&handle->engine, step, first_wait)) {
    return true;
  }
  int count = 0;
  lua_State *coroutine = pass_arguments(lua, action, step, &count);
  handle->has_yielded = false;
  int status = lua_resume(coroutine, count);
  if (status == LUA_YIELD && handle->has_yielded) {
    lua_settop(coroutine, 0);
    return true;
  }
  lua_pushboolean(lua, status == LUA_YIELD);
  lua_xmove(coroutine, lua, 1);
  return false;
}

int handle_step(lua_State *lua) {
  struct handle *handle = handle_of(lua);
  lua_Integer left = lua_tointeger(lua, ARGUMENT_MOST);
  struct step step = {0};
  enum action action = ACTION_RAN;
  while (action == ACTION_RAN && left > 0) {
    left--;
    action = engine_step(&handle->engine, &step);
    if (action >= ACTION_START) action = run_instance(lua, action, &step) ? ACTION_RAN : ACTION_RETURNED;
  }
  handle->last_event = step.event;
  lua_pushinteger(lua, action);
  lua_pushinteger(lua, left);
  if (action == ACTION_RAN) return 2;
  if (action != ACTION_RETURNED) return 2 + push_details(lua, action, &step);
  lua_pushvalue(lua, -4);
  lua_pushvalue(lua, -4);
  return 4;
}

int handle_refuse_event(lua_State *lua) {
  struct handle *handle = handle_of(lua);
  if (handle->last_refused == handle->last_event->item.number) return 0;
  handle->last_refused = handle->last_event->item.number;
  return handle_push_event(lua, handle->last_event);
}
