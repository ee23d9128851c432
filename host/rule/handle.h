// What the functions of `eddy.rule.host` share.
#pragma once

#include <lauxlib.h>

#include "rule/compile.h"
#include "rule/engine.h"

// Every function but `new` takes one of these first, and those about an instance then take its slot.
struct handle {
  struct engine engine;
  struct compiler compiler;
  struct bytes loaded; // see rule/recovery.c, as for the next
  struct bytes recovering;
  bool has_yielded;               // the instance that was resumed last is waiting or has ended
  const struct event *last_event; // the event that the last action was about
  uint64_t last_shared;           // the number of the event that Lua last got to test
  uint64_t last_refused;          // the number of the event that Lua last failed
};

static inline struct handle *handle_of(lua_State *lua) {
  return lua_touserdata(lua, 1);
}

static inline struct engine *engine_of(lua_State *lua) {
  return &handle_of(lua)->engine;
}

static inline struct instance *instance_of(lua_State *lua) {
  struct instance *instance = engine_instance(engine_of(lua), (int32_t)lua_tointeger(lua, 2));
  if (!instance) luaL_argerror(lua, 2, "no such instance");
  return instance;
}

// Defined in rule/dormancy.c.

// (number, member, limit_ms, paths, ignores_trace, length) as in an eddy.FirstWait. Gives the first wait's number, or
// nothing if there is no member or the wait needs Lua.
int handle_set_first_wait(lua_State *lua);
// Whether the values that the first wait was built from are unchanged. `first_waits` is their list's stack index.
bool handle_first_wait_is_valid(lua_State *lua, int first_waits, const struct first_wait *first_wait);
// (slot) gives the next dormant instance's slot, and the numbers of its rule and its first wait.
int handle_next_dormant(lua_State *lua);

// Defined in rule/inspection.c.

// (slot) gives its key, and true if that is the digits of a 64-bit integer.
int handle_key_of(lua_State *lua);
int handle_push_key(lua_State *lua, const struct scalar *key);
// (slot) says why the current event fails the acting member that it comes nearest to. Gives a field's path, words for
// the comparison, and each value wanted in the way that handle_key_of does. Gives nothing if no test fails.
int handle_explain(lua_State *lua);

// Defined in rule/recovery.c. `find_key(rule, event)` gives a packed key. The engine must not step meanwhile.

// (rule, code, id, chunks, find_key) gives whether this engine now answers for the stored log, or nothing if it is
// damaged.
int handle_load_log(lua_State *lua);
// Call it once every log is loaded.
int handle_sort_loaded(lua_State *lua);
// (first_waits, find_key) restores some records, and gives whether more remain. Or it stops at one that needs Lua, and
// gives its rule and the slot to replay it in. If it has no key now, it gives its rule, whether it is an instance, and
// its event, source and id.
int handle_recover(lua_State *lua);

// Defined in rule/workflow.c.

// (rule, packed_key, most) lists the slots of the key's instances, oldest first, or gives nothing if the key is another
// shard's. With no key it lists up to `most` of the rule's.
int handle_slots_of(lua_State *lua);
// (slot) gives nothing if the slot is free. Or it gives the instance's rule, its age, the number of its first wait if
// it is dormant or else 0, and whether it is ending.
int handle_identify(lua_State *lua);
// (slot) gives its record's entries and code, and its starting event's time, value, source and id.
int handle_record_of(lua_State *lua);
// (slot) gives whether its record has a call.
int handle_has_call(lua_State *lua);
// (slot) gives only its record's code.
int handle_code_of(lua_State *lua);
// (slot) gives a log that has only its record.
int handle_copy_record(lua_State *lua);
// (slot) gives its record its rule's present code.
int handle_move_record(lua_State *lua);
// (slot, is_ending) ends its wait. It gets no event until it begins another, or is parked.
int handle_reset(lua_State *lua);
// (slot, kept, is_exclusive) parks one that has been reset, and whose record has so many kept events.
int handle_park(lua_State *lua);
// (slot) gives whether it lets no other instance of its key start.
int handle_is_exclusive(lua_State *lua);
// (slot, time) sets the time from which its next wait counts.
int handle_set_now(lua_State *lua);

// Defined in rule/step.c. A function that pushes values returns their count.

// Pushes a new copy, its source and its id.
int handle_push_event(lua_State *lua, const struct event *event);
// Pushes nothing for an empty one.
int handle_push_trace(lua_State *lua, const struct wait *wait);
// Pushes the outcome and, unless there are none, the trace and its captures. The wait is then over.
int handle_push_outcome(lua_State *lua, struct instance *instance);
// (engine, starter, most, first waits) does up to `most` actions, and stops at the first that is Lua's. Gives that
// action, how many more may be done, and what lua/eddy/rule/engine.lua's handler of it takes. `starter[1]` is a spare
// coroutine.
int handle_step(lua_State *lua);
// Gives a new copy of the event that the last action was about, its source and its id; or nothing the second time.
int handle_refuse_event(lua_State *lua);
