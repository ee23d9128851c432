// The state of one rule on one cell: its keys, and under each key its live instances, oldest first.
#pragma once

#include <math.h>

#include "rule/first_wait.h"
#include "rule/index.h"
#include "stream/time_keys.h"

#include "rule/engine_ffi.h"

enum key_source { KEY_NONE, KEY_FIELD, KEY_FROM_LUA };

struct rule_state {
  int32_t number;
  struct wait *on;               // its one member is the pattern that starts an instance
  struct first_wait *first_wait; // retained, or NULL
  struct read_fields read_fields;
  enum key_source key_source;
  int key_field;
  enum overlap overlap;
  bool has_started;
  bool is_traced;
  bool is_retired; // only a dispatch that `predates_retirement` may start an instance
  double most_instances;
  int32_t *total_live; // an eddy.OperatorMember's `counts`, whose first is the live instances on all cells
  double *starts;      // this cell's part of the rule's metrics, as is the next
  double *live;
  struct hash_table keys;
  struct time_keys times;
  size_t held_keys;
  uint64_t equated_fields; // those that have bits in an instance's `needs`
  // The rest is the router's.
  struct index_entry *interests;
  struct index_entry *catch_all;
  size_t interest_count;
  uint64_t varying_fields;
  uint64_t values_seen[FIELDS_MOST];
};

// A key that has instances, or is held.
struct key_state {
  struct hash_link link;
  struct rule_state *rule;
  struct instance *oldest;
  struct instance *youngest;
  size_t count;
  struct index *index; // once there are many
  struct hold *hold;   // from when an instance calls out until the key has caught up
  bool is_exclusive;   // the key's one instance lets no other start
  bool was_exclusive;  // at any time during the current event
  struct scalar key;
};

enum { INSTANCE_OBJECTS = 3 };

struct instance {
  struct deadline_item item; // its next deadline; `number` tells its age
  struct instance *younger;
  uint64_t needs[2]; // see key_state_reindex
  struct wait *wait;
  struct lua_State *coroutine; // once it has waited; Lua keeps it alive
  struct instance *older;
  const void *objects[INSTANCE_OBJECTS]; // what else of Lua's a resume will touch, to be fetched ahead
  struct first_wait *first_wait;         // retained while it is dormant
  struct event *start;                   // retained unless Lua has all of it
  struct key_state *key_state;
  struct index_entry *entries; // in its key's index
  struct event *offered;       // retained while Lua tests it
  struct record *record;       // if there is a journal
  double now;
  int32_t slot;   // Lua's number for it
  int16_t stalls; // deadlines in a row during which no time passed, or that came after the input's end
  bool is_parked; // it has no coroutine, and its record keeps its key's events
  bool is_ending; // all that it has left to do is to undo its steps
};

// A table and NaN are no keys.
static inline bool is_key(const struct scalar *value) {
  return value->kind > SCALAR_OTHER && !(value->kind == SCALAR_NUMBER && isnan(value->number));
}

// NULL if the key has no state. `hash` is its scalar_hash.
struct key_state *key_state_find(const struct rule_state *rule, const struct scalar *key, uint64_t hash);
struct key_state *key_state_new(struct rule_state *rule, const struct scalar *key, uint64_t hash);
// It must have no instance and no hold.
void key_state_free(struct key_state *key_state);

void key_state_add(struct key_state *key_state, struct instance *instance);
void key_state_remove(struct instance *instance);
// Call it when the acting members of the instance's wait have changed. It also updates `needs`, two Bloom filters of
// the values that those members want: an event that lacks a bit of each cannot match any of them.
void key_state_reindex(struct instance *instance);
// Sets `found` to the instances that the event that `fields` looks at may concern, oldest first.
void key_state_find_candidates(const struct key_state *key_state, struct fields *fields, struct bytes *found);

// The router is an index of the rules on one stream, so that an event costs nothing for those that want other kinds.
// It learns what each has waited for and forgets nothing, so a wait of a known kind changes nothing. A field that is
// asked for with many values, such as an id, says nothing of the kind and is left out.
void router_learn(struct index *router, struct rule_state *rule, const struct wait *wait);
// A rule gets every event while it is traced, or while an instance is calling out, as its next wait is unknown. Call
// this when either has changed.
void router_update(struct index *router, struct rule_state *rule);
