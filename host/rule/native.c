#include "rule/native.h"

#include <math.h>

#include "base/counter.h"
#include "rule/handle.h"
#include "value/native.h"

static struct span string_at(lua_State *lua, int index) {
  struct span text = {0};
  text.data = lua_tolstring(lua, index, &text.size);
  return text;
}

static void *pointer_at(lua_State *lua, int index) {
  luaL_checktype(lua, index, LUA_TYPE_CDATA);
  return *(void *const *)lua_topointer(lua, index);
}

static int free_handle(lua_State *lua) {
  engine_free(engine_of(lua));
  compiler_free(&handle_of(lua)->compiler);
  bytes_free(&handle_of(lua)->loaded);
  bytes_free(&handle_of(lua)->recovering);
  return 0;
}

// (rule_count, shard, shard_count, vocabulary) where the vocabulary lists the metatables of groups and of leaves, and
// then what pattern_learn_matchers takes.
static int new_handle(lua_State *lua) {
  struct handle *handle = memset(lua_newuserdata(lua, sizeof *handle), 0, sizeof *handle);
  struct compiler *compiler = &handle->compiler;
  struct shard shard = {(int32_t)lua_tointeger(lua, 2), (int32_t)lua_tointeger(lua, 3)};
  engine_init(&handle->engine, (int32_t)luaL_checkinteger(lua, 1), shard);
  const void **metatables[] = {&compiler->group_metatable, &compiler->leaf_metatable};
  for (int number = 0; number < 2; number++, lua_pop(lua, 1)) {
    lua_rawgeti(lua, 4, number + 1);
    *metatables[number] = lua_topointer(lua, -1);
  }
  pattern_learn_matchers(&compiler->patterns, lua, 4, 3);
  lua_createtable(lua, 0, 1);
  lua_pushcfunction(lua, free_handle);
  lua_setfield(lua, -2, "__gc");
  lua_setmetatable(lua, -2);
  return 1;
}

// (number, on, overlap, most_instances, total_live, key, starts, live, is_retired, is_traced, names) where the key is
// nil for none, or as the user gave it, and the names are for read_fields_of. Set its first wait afterwards.
static int set_rule(lua_State *lua) {
  struct engine *engine = engine_of(lua);
  struct rule_state *rule = &engine->rules[luaL_checkinteger(lua, 2) - 1];
  rule->number = (int32_t)lua_tointeger(lua, 2);
  rule->overlap = (enum overlap)lua_tointeger(lua, 4);
  rule->most_instances = lua_tonumber(lua, 5);
  rule->total_live = pointer_at(lua, 6);
  rule->starts = pointer_at(lua, 8);
  rule->live = pointer_at(lua, 9);
  if (lua_toboolean(lua, 10)) engine_retire(engine, rule);
  lua_pushvalue(lua, 7);
  rule->key_field = pattern_pop_key(lua, &engine->fields);
  rule->key_source = rule->key_field != FIELD_NONE ? KEY_FIELD : lua_isnil(lua, 7) ? KEY_NONE : KEY_FROM_LUA;
  engine_review_keys(engine);
  wait_free(rule->on);
  rule->on = NULL;
  rule->on = compile_wait(&handle_of(lua)->compiler, &engine->fields, lua, 3);
  luaL_argcheck(lua, rule->on, 3, "not a pattern");
  wait_begin(rule->on, 0, INFINITY);
  router_learn(&engine->router, rule, rule->on);
  rule->is_traced = lua_toboolean(lua, 11);
  router_update(&engine->router, rule);
  rule->read_fields = read_fields_of(lua, 12, &engine->fields);
  return 0;
}

// (events, floor) where `events` is a `const struct timed_events *`.
static int feed(lua_State *lua) {
  engine_feed(engine_of(lua), pointer_at(lua, 2), lua_tonumber(lua, 3));
  return 0;
}

static int abandon_input(lua_State *lua) {
  struct input *input = &engine_of(lua)->input;
  input->scanned = input->events.count;
  input->tail = input->head;
  return 0;
}

// (clock, floor)
static int advance(lua_State *lua) {
  engine_advance(engine_of(lua), lua_tonumber(lua, 2), lua_tonumber(lua, 3));
  return 0;
}

// (rule) gives a pointer to its `struct time_keys`, which the caller may restore.
static int key_times(lua_State *lua) {
  engine_of(lua)->has_key_times = true;
  lua_pushlightuserdata(lua, &engine_of(lua)->rules[luaL_checkinteger(lua, 2) - 1].times);
  return 1;
}

// Gives the next deadline, whether too many keys and events are held for call-outs, and the time of the earliest of
// those.
static int status(lua_State *lua) {
  lua_pushnumber(lua, deadline_queue_next_due(&engine_of(lua)->deadlines));
  lua_pushboolean(lua, engine_of(lua)->held >= ENGINE_MOST_HELD);
  lua_pushnumber(lua, deadline_queue_next_due(&engine_of(lua)->calls));
  return 3;
}

// (packed_key)
static int set_key(lua_State *lua) {
  engine_set_key(engine_of(lua), scalar_of_packed(string_at(lua, 2)));
  return 0;
}

static int skip_rule(lua_State *lua) {
  engine_skip_rule(engine_of(lua));
  return 0;
}

// Gives nothing while the wait goes on.
static int push_progress(lua_State *lua, struct instance *instance) {
  if (instance->wait->outcome != OUTCOME_NONE) return handle_push_outcome(lua, instance);
  engine_schedule(engine_of(lua), instance);
  return 0;
}

// (slot) gives what open_wait does, after a recovery has acted on the wait.
static int progress(lua_State *lua) {
  return push_progress(lua, instance_of(lua));
}

// (slot, limit_ms)
static int open_wait(lua_State *lua) {
  struct instance *instance = instance_of(lua);
  wait_begin(instance->wait, instance->now, lua_tonumber(lua, 3));
  return push_progress(lua, instance);
}

// The coroutine that waits may be one of the user's within the instance's own, which is at `index`. What it yields is
// the value after that.
static int suspend(lua_State *lua, struct instance *instance, int index) {
  instance->coroutine = lua_tothread(lua, index);
  handle_of(lua)->has_yielded = true;
  lua_settop(lua, index + 1);
  return lua_yield(lua, 1);
}

// (slot, coroutine, signal) suspends it. Gives the outcome, the trace and its captures; or false and an event to test.
static int suspend_in_wait(lua_State *lua) {
  return suspend(lua, instance_of(lua), 3);
}

// (slot, limit_ms, coroutine, signal, member, objects...) does as suspend_in_wait. Or it gives false and one of these:
// the outcome that the wait has at once; the notes, which leaves open_wait to be called; the fault, and the value at
// fault; true, if there is no signal to suspend with; or nothing, where Lua cannot suspend.
static int begin_wait(lua_State *lua) {
  struct instance *instance = instance_of(lua);
  struct compiler *compiler = &handle_of(lua)->compiler;
  for (int number = 0; number < INSTANCE_OBJECTS; number++) {
    instance->objects[number] = lua_topointer(lua, 7 + number);
  }
  lua_pushboolean(lua, false);
  if (!lua_isyieldable(lua)) return 1;
  engine_end_wait(instance);
  instance->wait = compile_wait(compiler, &engine_of(lua)->fields, lua, 6);
  if (!instance->wait) {
    lua_pushboolean(lua, false);
    lua_pushstring(lua, compiler->fault);
    lua_pushvalue(lua, -3);
    return 3;
  }
  if (!lua_isnil(lua, -1)) return 2;
  lua_pop(lua, 1);
  if (open_wait(lua) > 0) return 2;
  if (lua_toboolean(lua, 5)) return suspend(lua, instance, 4);
  lua_pushboolean(lua, true);
  return 2;
}

static struct member_state *member_of(lua_State *lua, const struct instance *instance) {
  lua_Integer at = luaL_checkinteger(lua, 3);
  luaL_argcheck(lua, instance->wait && at >= 0 && at < instance->wait->count, 3, "no such member");
  return &instance->wait->members[at];
}

// (slot, member, pause, resume, stop) where each target is a member or nil.
static int set_targets(lua_State *lua) {
  struct member_state *member = member_of(lua, instance_of(lua));
  for (int control = 0; control < CONTROL_COUNT; control++) {
    member->targets[control] = (int32_t)luaL_optinteger(lua, 4 + control, MEMBER_NONE);
  }
  return 0;
}

// Pushes a list of the members whose probes are due, or false.
static void push_probes(lua_State *lua, const struct wait *wait) {
  lua_pushboolean(lua, false);
  for (int32_t at = 0, count = 0; at < wait->count; at++) {
    if (!wait->members[at].has_probe || !wait->members[at].has_matched) continue;
    if (count == 0) {
      lua_pop(lua, 1);
      lua_newtable(lua);
    }
    lua_pushinteger(lua, at);
    lua_rawseti(lua, -2, ++count);
  }
}

// (slot, member, verdict) with no member at first. Gives the next member to give a verdict on; or, once the event has
// been offered, the probes that are due, and then what open_wait gives, or false if the wait did not take the event.
static int test_event(lua_State *lua) {
  struct engine *engine = engine_of(lua);
  struct instance *instance = instance_of(lua);
  luaL_argcheck(lua, instance->offered, 2, "no event is being offered");
  if (lua_isnumber(lua, 3)) member_of(lua, instance)->verdict = lua_toboolean(lua, 4) ? VERDICT_YES : VERDICT_NO;
  engine_look_at(engine, instance->offered);
  int32_t asked = wait_question(instance->wait, &engine->fields);
  if (asked != MEMBER_NONE) {
    lua_pushinteger(lua, asked);
    return 1;
  }
  bool is_taken = wait_take_event(instance->wait, &engine->fields, instance->offered);
  push_probes(lua, instance->wait);
  // One that is being replayed has no source.
  const struct event *event = instance->offered;
  if (event->source > 0 && (is_taken || lua_toboolean(lua, -1))) {
    record_add(instance->record, ENTRY_EVENT, event->item.due, event->packed);
  }
  event_release(instance->offered);
  instance->offered = NULL;
  if (is_taken) return 1 + push_progress(lua, instance);
  lua_pushboolean(lua, false);
  return 2;
}

// (slot) gives the event of an instance that is dormant or has a partial event, its source and its id.
static int starting_event(lua_State *lua) {
  return handle_push_event(lua, instance_of(lua)->start);
}

// (slot) gives the same event packed.
static int packed_start(lua_State *lua) {
  struct span packed = instance_of(lua)->start->packed;
  lua_pushlstring(lua, packed.data, packed.size);
  return 1;
}

// (slot)
static int now(lua_State *lua) {
  lua_pushnumber(lua, instance_of(lua)->now);
  return 1;
}

// (slot) gives its present, and if it has a wait, the next deadline and the trace so far.
static int progress_of(lua_State *lua) {
  const struct instance *instance = instance_of(lua);
  lua_pushnumber(lua, instance->wait ? instance->wait->now : instance->now);
  if (!instance->wait) return 1;
  lua_pushnumber(lua, instance->wait->due);
  return 2 + handle_push_trace(lua, instance->wait);
}

// (slot) gives the slot of another instance of its key, which is to be removed, until none is left.
static int make_exclusive(lua_State *lua) {
  struct instance *instance = instance_of(lua);
  struct instance *other = instance->key_state->oldest;
  // Only after a recovery into changed code can another be calling out, and it is left to finish.
  while (other && (other == instance || !other->wait)) {
    other = other->younger;
  }
  instance->key_state->is_exclusive = instance->key_state->was_exclusive = true;
  if (other) lua_pushinteger(lua, other->slot);
  return other != NULL;
}

// (slot, is_dropped) where one that is dropped stays in `total_live`, for the report at the end, and in the journal.
static int remove_instance(lua_State *lua) {
  struct instance *instance = instance_of(lua);
  if (!lua_toboolean(lua, 3)) counter_add(instance->key_state->rule->total_live, -1);
  if (lua_toboolean(lua, 3)) instance->record = NULL;
  --*instance->key_state->rule->live;
  engine_remove(engine_of(lua), instance);
  return 0;
}

// (slot) removes the running instance, and suspends its coroutine until that is to run another.
static int recycle(lua_State *lua) {
  remove_instance(lua);
  handle_of(lua)->has_yielded = true;
  return lua_yield(lua, 0);
}

// (slot)
static int begin_call(lua_State *lua) {
  engine_begin_call(engine_of(lua), instance_of(lua)->key_state, instance_of(lua)->now);
  return 0;
}

// (slot)
static int end_call(lua_State *lua) {
  engine_end_call(engine_of(lua), instance_of(lua)->key_state);
  return 0;
}

static int bind(lua_State *lua) {
  static const luaL_Reg functions[] = {
      {"new", new_handle},
      {"set_rule", set_rule},
      {"set_first_wait", handle_set_first_wait},
      {"next_dormant", handle_next_dormant},
      {"starting_event", starting_event},
      {"packed_start", packed_start},
      {"load_log", handle_load_log},
      {"sort_loaded", handle_sort_loaded},
      {"recover", handle_recover},
      {"feed", feed},
      {"abandon_input", abandon_input},
      {"advance", advance},
      {"key_times", key_times},
      {"status", status},
      {"step", handle_step},
      {"refuse_event", handle_refuse_event},
      {"set_key", set_key},
      {"skip_rule", skip_rule},
      {"begin_wait", begin_wait},
      {"suspend", suspend_in_wait},
      {"recycle", recycle},
      {"set_targets", set_targets},
      {"open_wait", open_wait},
      {"progress", progress},
      {"test_event", test_event},
      {"now", now},
      {"key_of", handle_key_of},
      {"explain", handle_explain},
      {"progress_of", progress_of},
      {"make_exclusive", make_exclusive},
      {"remove", remove_instance},
      {"begin_call", begin_call},
      {"end_call", end_call},
      {"slots_of", handle_slots_of},
      {"identify", handle_identify},
      {"record_of", handle_record_of},
      {"has_call", handle_has_call},
      {"code_of", handle_code_of},
      {"copy_record", handle_copy_record},
      {"move_record", handle_move_record},
      {"reset", handle_reset},
      {"park", handle_park},
      {"is_exclusive", handle_is_exclusive},
      {"set_now", handle_set_now},
      {NULL, NULL},
  };
  lua_newtable(lua);
  int count = 0;
  while (lua_getupvalue(lua, 1, count + 1)) {
    count++;
  }
  luaL_setfuncs(lua, functions, count);
  partial_event_push_key(lua);
  lua_setfield(lua, -2, "WHOLE_EVENT");
  return 1;
}

int rule_native_open(lua_State *lua) {
  lua_pushcfunction(lua, bind);
  return 1;
}
