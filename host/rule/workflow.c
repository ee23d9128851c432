// What lua/eddy/rule/workflow needs to find an instance, to park it, and to run it again from its record.
#include <math.h>

#include "cell/budget.h"
#include "rule/handle.h"

int handle_slots_of(lua_State *lua) {
  struct engine *engine = engine_of(lua);
  const struct rule_state *rule = &engine->rules[luaL_checkinteger(lua, 2) - 1];
  struct span packed;
  packed.data = lua_tolstring(lua, 3, &packed.size);
  int count = 0;
  lua_newtable(lua);
  if (packed.data) {
    struct scalar key = scalar_of_packed(packed);
    if (!shard_owns(engine->input.shard, &key)) return 0;
    const struct key_state *key_state = key_state_find(rule, &key, scalar_hash(&key));
    for (const struct instance *each = key_state ? key_state->oldest : NULL; each; each = each->younger) {
      lua_pushinteger(lua, each->slot);
      lua_rawseti(lua, -2, ++count);
    }
    return 1;
  }
  double most = luaL_optnumber(lua, 4, INFINITY);
  for (int32_t slot = 1; (size_t)slot <= engine->slots.size / sizeof(void *) && count < most; slot++) {
    const struct instance *each = engine_instance(engine, slot);
    if (!each || each->key_state->rule != rule) continue;
    lua_pushinteger(lua, slot);
    lua_rawseti(lua, -2, ++count);
  }
  return 1;
}

int handle_identify(lua_State *lua) {
  const struct instance *instance = engine_instance(engine_of(lua), (int32_t)lua_tointeger(lua, 2));
  if (!instance) return 0;
  lua_pushinteger(lua, instance->key_state->rule->number);
  lua_pushnumber(lua, (double)instance->item.number);
  lua_pushinteger(lua, instance->first_wait ? instance->first_wait->number : 0);
  lua_pushboolean(lua, instance->is_ending);
  return 4;
}

int handle_record_of(lua_State *lua) {
  const struct record *record = instance_of(lua)->record;
  // The record may be as large as the memory limit allows, and its instance must still be able to fail or be parked.
  bool previous = budget_grant_all(true);
  lua_pushlstring(lua, record->entries ? record->entries : "", record->entries_size);
  budget_grant_all(previous);
  lua_pushinteger(lua, record_code(record));
  lua_pushnumber(lua, record->event->item.due);
  return 3 + handle_push_event(lua, record->event);
}

int handle_has_call(lua_State *lua) {
  const struct record *record = instance_of(lua)->record;
  struct span entries = {record->entries, record->entries_size};
  struct entry_head head = {0};
  struct span text;
  while (head.kind != ENTRY_CALL && packed_take(&entries, &head, sizeof head)) {
    if (!packed_take_span(&entries, head.size, &text)) break;
  }
  lua_pushboolean(lua, head.kind == ENTRY_CALL);
  return 1;
}

int handle_code_of(lua_State *lua) {
  lua_pushinteger(lua, record_code(instance_of(lua)->record));
  return 1;
}

int handle_copy_record(lua_State *lua) {
  struct bytes *chunk = &handle_of(lua)->loaded;
  chunk->size = 0;
  record_write(chunk, instance_of(lua)->record, 0);
  lua_pushlstring(lua, chunk->data, chunk->size);
  return 1;
}

int handle_move_record(lua_State *lua) {
  record_move_to_present_code(instance_of(lua)->record);
  return 0;
}

// A dispatch that has yet to come to the instance must not find it changed or gone. Its record keeps the event instead.
static void leave_dispatch(struct dispatch *dispatch, struct instance *instance) {
  if (dispatch->stage != DISPATCH_OFFER || dispatch->key_state != instance->key_state) return;
  struct candidate *found = (struct candidate *)dispatch->found.data;
  size_t count = dispatch->found.size / sizeof *found;
  for (size_t at = dispatch->offered; at < count; at++) {
    if (found[at].item != instance) continue;
    memmove(found + at, found + at + 1, (count - at - 1) * sizeof *found);
    dispatch->found.size -= sizeof *found;
    record_add(instance->record, ENTRY_KEPT, dispatch->event->item.due, dispatch->event->packed);
    return;
  }
}

int handle_reset(lua_State *lua) {
  struct instance *instance = instance_of(lua);
  leave_dispatch(&engine_of(lua)->dispatch, instance);
  if (instance->key_state->hold) leave_dispatch(&instance->key_state->hold->interrupted, instance);
  engine_end_wait(instance);
  instance->is_parked = false;
  instance->is_ending |= lua_toboolean(lua, 3);
  if (instance->record) instance->record->steps = 0;
  return 0;
}

int handle_park(lua_State *lua) {
  struct engine *engine = engine_of(lua);
  struct instance *instance = instance_of(lua);
  instance->record->kept = (int16_t)lua_tointeger(lua, 3);
  instance->is_parked = true;
  if (instance->is_ending) return 0;
  instance->key_state->is_exclusive |= lua_toboolean(lua, 4);
  lua_newtable(lua);
  instance->wait = compile_wait(&handle_of(lua)->compiler, &engine->fields, lua, lua_gettop(lua));
  wait_begin(instance->wait, instance->now, INFINITY);
  engine_schedule(engine, instance);
  // Not even the end of the input ends this wait.
  deadline_queue_remove(&instance->item);
  return 0;
}

int handle_is_exclusive(lua_State *lua) {
  const struct key_state *key_state = instance_of(lua)->key_state;
  lua_pushboolean(lua, key_state->is_exclusive && key_state->count == 1);
  return 1;
}

int handle_set_now(lua_State *lua) {
  instance_of(lua)->now = luaL_checknumber(lua, 3);
  return 0;
}
