// Connects an engine to its journal, and restores an engine from the journal's records.
//
//   handle_load_log, for each stored log ──> `recovering`, sorted ──> handle_recover ──> held events, then instances
//
// An instance whose record fits its rule's first wait comes back dormant. Lua replays the others.
#include <math.h>
#include <stdlib.h>

#include "base/counter.h"
#include "rule/handle.h"
#include "value/build.h"

enum { RECOVERED_AT_ONCE = 4096 };

struct recovering {
  struct record *record;
  struct first_wait *first_wait; // retained, or NULL: its rule's when its log was loaded
  double rank;
  int32_t rule;
  int32_t kind;
};

struct journal *journal_open(struct engine *engine) {
  return engine->journal = journal_new(engine->rule_count);
}

void journal_note(struct engine *engine, int32_t slot, enum entry_kind kind, double time, const char *text,
                  size_t size) {
  record_add(engine_instance(engine, slot)->record, kind, time, (struct span){text, size});
}

size_t journal_count_step(struct engine *engine, int32_t slot, int32_t *steps) {
  struct record *record = engine_instance(engine, slot)->record;
  if (record->steps < INT32_MAX) record->steps++;
  *steps = record->steps;
  return record->entries_size;
}

// The key by the rule as it is now, or failing that by an earlier version. It is valid until the next call.
// `find_key` is the function's stack index.
static struct scalar key_of(lua_State *lua, int find_key, const struct rule_state *rule, struct event *event) {
  struct engine *engine = engine_of(lua);
  event->item.number = ++engine->serial;
  engine_look_at(engine, event);
  if (rule->key_source == KEY_NONE) return (struct scalar){.kind = SCALAR_TRUE};
  if (rule->key_source == KEY_FIELD) {
    const struct scalar *key = fields_value(&engine->fields, rule->key_field);
    if (is_key(key)) return *key;
  }
  lua_settop(lua, find_key);
  lua_pushvalue(lua, find_key);
  lua_pushinteger(lua, rule->number);
  lua_call(lua, 1 + handle_push_event(lua, event), 1);
  struct span packed;
  packed.data = lua_tolstring(lua, -1, &packed.size);
  engine_look_at(engine, event);
  struct scalar key = scalar_of_packed(packed);
  return is_key(&key) ? key : (struct scalar){.kind = SCALAR_MISSING};
}

// Each shard reads every log. A log that has only its keys becomes its own, and one with none of them is left alone.
// Every shard that has keys in a mixed log moves those records out and removes the log, all in the same commit.
int handle_load_log(lua_State *lua) {
  struct handle *handle = handle_of(lua);
  struct engine *engine = &handle->engine;
  const struct rule_state *rule = &engine->rules[luaL_checkinteger(lua, 2) - 1];
  struct span chunks;
  chunks.data = luaL_checklstring(lua, 5, &chunks.size);
  handle->loaded.size = 0;
  struct log *log = log_load(engine->journal, rule->number, (int32_t)lua_tointeger(lua, 3), lua_tonumber(lua, 4),
                             chunks, &handle->loaded);
  if (!log) return 0;
  struct record **records = (struct record **)handle->loaded.data;
  size_t count = handle->loaded.size / sizeof(void *);
  size_t own = 0;
  for (size_t number = 0; number < count; number++) {
    struct record *record = records[number];
    struct scalar key = engine->input.shard.count > 1 ? key_of(lua, 6, rule, record->event) : (struct scalar){0};
    if (!shard_owns(engine->input.shard, &key)) {
      record_end(record);
      continue;
    }
    // A held event that some instances have seen was first in its line, though its record was made later.
    double rank = record->kind == RECORD_INSTANCE ? (double)record->number : record->number > 0 ? 0 : record->id;
    struct recovering each = {record, rule->first_wait, rank, rule->number, record->kind};
    if (each.first_wait) each.first_wait->references++;
    bytes_append(&handle->recovering, &each, sizeof each);
    if (engine->serial < record->number) engine->serial = record->number;
    records[own++] = record;
  }
  for (size_t number = 0; own < count && number < own; number++) {
    record_move(records[number]);
  }
  if (own == 0 && count > 0) log_disown(log);
  lua_pushboolean(lua, own > 0 || count == 0);
  return 1;
}

// They are taken from the end: held events first, and each kind by rank.
static int in_reverse(const void *one, const void *other) {
  const struct recovering *first = one;
  const struct recovering *second = other;
  if (first->kind != second->kind) return first->kind - second->kind;
  return (first->rank < second->rank) - (first->rank > second->rank);
}

int handle_sort_loaded(lua_State *lua) {
  struct bytes *list = &handle_of(lua)->recovering;
  size_t count = list->size / sizeof(struct recovering);
  if (count > 0) qsort(list->data, count, sizeof(struct recovering), in_reverse);
  bytes_free(&handle_of(lua)->loaded);
  return 0;
}

double recover_deadline(struct engine *engine, int32_t slot, double time) {
  struct wait *wait = engine_instance(engine, slot)->wait;
  double due = wait->due;
  if (due > time) return NAN;
  wait_take_deadline(wait);
  return due;
}

enum recovered_event recover_event(struct engine *engine, int32_t slot, double time, const char *packed, size_t size) {
  struct instance *instance = engine_instance(engine, slot);
  struct event *event =
      event_retain(&(struct event){.item = {.due = time, .number = ++engine->serial}, .packed = {packed, size}});
  if (instance->wait->runs_in_lua) {
    instance->offered = event;
    return EVENT_TO_TEST;
  }
  engine_look_at(engine, event);
  bool is_taken = wait_take_event(instance->wait, &engine->fields, event);
  event_release(event);
  return is_taken ? EVENT_TAKEN : EVENT_SKIPPED;
}

// Gives a dormant instance's wait the entries. False if one of them does not fit, or ends the wait.
static bool replay_dormant(struct engine *engine, struct instance *instance, struct span entries) {
  struct entry_head head;
  struct span text;
  while (entries.size > 0) {
    if (!packed_take(&entries, &head, sizeof head) || !packed_take_span(&entries, head.size, &text)) return false;
    double due = recover_deadline(engine, instance->slot, head.time);
    bool fits = head.kind == ENTRY_DEADLINE && due == head.time;
    if (head.kind == ENTRY_EVENT && isnan(due)) {
      fits = recover_event(engine, instance->slot, head.time, text.data, text.size) == EVENT_TAKEN;
    }
    if (!fits || instance->wait->outcome != OUTCOME_NONE) return false;
  }
  engine_schedule(engine, instance);
  return true;
}

enum { ARGUMENT_FIRST_WAITS = 2, ARGUMENT_FIND_KEY };

// Returns how many values it has pushed for Lua, which is none if the record needs nothing more.
static int recover_one(lua_State *lua, struct recovering each) {
  struct engine *engine = engine_of(lua);
  struct rule_state *rule = &engine->rules[each.rule - 1];
  struct span entries = {each.record->entries, each.record->entries_size};
  struct event *event = each.record->event;
  struct scalar key = key_of(lua, ARGUMENT_FIND_KEY, rule, event);
  uint64_t number = each.record->number;
  if (key.kind == SCALAR_MISSING || each.kind == RECORD_SORTED) {
    lua_pushinteger(lua, each.rule);
    lua_pushboolean(lua, each.kind == RECORD_INSTANCE);
    int count = each.kind == RECORD_SORTED ? 0 : 2 + handle_push_event(lua, event);
    record_end(each.record);
    return count;
  }
  struct key_state *key_state = key_state_find(rule, &key, scalar_hash(&key));
  if (!key_state) key_state = key_state_new(rule, &key, scalar_hash(&key));
  if (each.kind == RECORD_HELD) {
    engine_begin_call(engine, key_state, event->item.due);
    engine_end_call(engine, key_state);
    engine_set_aside(engine, key_state->hold, event, number);
    record_end(each.record);
    return 0;
  }
  counter_add(rule->total_live, 1);
  struct instance *instance = engine_add(engine, key_state, number, event->item.due);
  instance->record = each.record;
  if (each.first_wait && handle_first_wait_is_valid(lua, ARGUMENT_FIRST_WAITS, each.first_wait) &&
      engine_start_dormant(engine, &(struct step){.instance = instance, .event = event}, each.first_wait)) {
    if (entries.size == 0 || replay_dormant(engine, instance, entries)) return 0;
    engine_end_wait(instance);
  }
  lua_pushinteger(lua, each.rule);
  lua_pushinteger(lua, instance->slot);
  return 2;
}

int handle_recover(lua_State *lua) {
  struct bytes *list = &handle_of(lua)->recovering;
  for (int done = 0; done < RECOVERED_AT_ONCE && list->size > 0; done++) {
    list->size -= sizeof(struct recovering);
    lua_settop(lua, ARGUMENT_FIND_KEY);
    struct recovering each = *(struct recovering *)(list->data + list->size);
    int count = recover_one(lua, each);
    first_wait_release(each.first_wait);
    if (count > 0) return count;
  }
  lua_pushboolean(lua, list->size > 0);
  if (list->size == 0) bytes_free(list);
  return 1;
}
