// Runs the rules of one cell that share a clock. It takes events in order, offers each to the instances of its key, and
// fires their deadlines. It never calls Lua: engine_step runs until Lua has work to do, and returns that as an action.
//
//   an event, in order of time ──> deadlines up to its time ──> a dispatch for each rule
//
// A *dispatch* offers one event to one key's instances, and may then start a new instance. While an instance is calling
// out, its key is *held*: the rest of the dispatch, the key's later events and its deadlines are set aside. When the
// call is over they are processed in order, exactly as if the call had taken no time.
#pragma once

#include "rule/input.h"
#include "rule/journal.h"

// What an action is about. It is valid until the next step.
struct step {
  struct rule_state *rule;
  struct instance *instance;
  struct event *event;
  double late_ms;
};

enum dispatch_stage {
  DISPATCH_OVER,
  DISPATCH_KEY,
  DISPATCH_FIND,
  DISPATCH_OFFER,
  DISPATCH_ON,
  DISPATCH_UNIQUE,
  DISPATCH_ROOM,
  DISPATCH_START,
  DISPATCH_END
};

struct dispatch {
  enum dispatch_stage stage;
  struct rule_state *rule;
  struct event *event; // retained, unless it is borrowed
  struct scalar key;
  uint64_t key_hash;
  struct key_state *key_state;
  struct bytes found; // the instances to offer the event to
  size_t offered;
  bool predates_retirement; // its event was set aside before its rule was retired, so no other rule has had it
};

struct hold {
  struct key_state *key_state;
  struct dispatch interrupted;
  struct bytes backlog; // of held events, from `taken` on
  size_t taken;
  size_t before_retirement; // how many events of the backlog were there when the rule was retired
  struct deadline_queue deadlines;
  struct deadline_item held;  // in the engine's `holds`
  struct deadline_item ready; // in the engine's `ready_holds`, once the call-out is over
  struct deadline_item call;  // in the engine's `calls`, by the event time at which its key stands
  int32_t calls;              // more than one only after a recovery
  // If there is a journal: of the interrupted dispatch's event, and of those in the backlog.
  struct record *interrupted_record;
  struct record *first_record;
  struct record *last_record;
};

#define HOLD_OF(item, member) ((struct hold *)((char *)(item)-offsetof(struct hold, member)))

// A zeroed one is ready once engine_init has been called and its rules are filled in.
struct engine {
  struct rule_state *rules;
  int32_t rule_count;
  struct index router; // if there are several

  struct fields fields;
  uint64_t looked_at; // the number of the event that `fields` gives the values of
  struct input input;
  struct event borrowed;
  struct input_key key; // of that event
  bool has_key;
  bool has_next; // that event is waiting for earlier deadlines to fire
  struct event *current;
  struct bytes routed; // the rules that the current event may concern
  size_t routed_to;
  struct dispatch dispatch;

  double latest;      // the greatest time of an event
  double horizon;     // the time up to which events and deadlines may be processed
  double now;         // every deadline up to this has fired, or been set aside for a held key
  double floor;       // the time stage's: no event that it has yet to take in is older
  bool has_key_times; // some rule's `times` may not be empty
  struct deadline_queue deadlines;
  struct deadline_queue unlimited; // the waits that have no deadline
  struct deadline_queue holds;
  struct deadline_queue ready_holds;
  struct deadline_queue calls;
  size_t held; // the count of held keys and of their events
  uint64_t serial;
  struct bytes slots; // instances by slot, from 1
  struct bytes free_slots;
  struct bytes first_waits;
  struct journal *journal; // NULL unless its rule is durable
};

enum { ENGINE_MOST_HELD = 65536, ENGINE_KEPT_BYTES = 64 * 1024 };

void engine_init(struct engine *engine, int32_t rule_count, struct shard shard);
void engine_free(struct engine *engine);

// Feed more input only after engine_step has returned ACTION_NONE. What `events` points to must stay valid until then.
void engine_feed(struct engine *engine, const struct timed_events *events, double floor);
// Every event up to the `clock` has been fed. Infinity is the end of the input.
void engine_advance(struct engine *engine, double clock, double floor);
enum action engine_step(struct engine *engine, struct step *step);
// Call it after a rule's key has been set.
void engine_review_keys(struct engine *engine);

// The key's bytes must last until another is set.
void engine_set_key(struct engine *engine, struct scalar key);
void engine_skip_rule(struct engine *engine);
// Makes `fields` give the event's values.
void engine_look_at(struct engine *engine, const struct event *event);

// Instances (rule/instance.c).
// NULL if the slot is not in use.
struct instance *engine_instance(const struct engine *engine, int32_t slot);
// A lower `number` means an older instance. The caller counts it in `total_live`.
struct instance *engine_add(struct engine *engine, struct key_state *key_state, uint64_t number, double now);
// For ACTION_START: makes the instance dormant, if the first wait suits the event.
bool engine_start_dormant(struct engine *engine, const struct step *step, struct first_wait *first_wait);
// Call it when the instance's wait has begun, or has changed and has no outcome yet.
void engine_schedule(struct engine *engine, struct instance *instance);
// Frees its wait, if it has one. It is then no longer dormant.
void engine_end_wait(struct instance *instance);
void engine_remove(struct engine *engine, struct instance *instance);
void engine_queue_deadline(struct engine *engine, struct instance *instance);
// Frees the key's state, unless it has an instance or a hold, or is being dispatched to.
void engine_free_unused_key(struct engine *engine, struct key_state *key_state);

// Holds (rule/hold.c).
void engine_begin_call(struct engine *engine, struct key_state *key_state, double now);
void engine_end_call(struct engine *engine, struct key_state *key_state);
// `seen_to` is the number of the last instance that has seen the event, or 0.
void engine_set_aside(struct engine *engine, struct hold *hold, struct event *event, uint64_t seen_to);
// NULL if there is none.
struct event *hold_first(const struct hold *hold);
// Removes the backlog's first event, whose reference passes to the caller, and returns its `seen_to`.
uint64_t engine_take_first(struct engine *engine, struct hold *hold);
// From now on, only the events that are set aside for the rule start instances of it.
void engine_retire(struct engine *engine, struct rule_state *rule);
// Discards all that was set aside.
void engine_empty(struct engine *engine, struct hold *hold);
// Ends the hold, whose backlog must be empty.
void engine_release_hold(struct engine *engine, struct hold *hold);
// Returns the dispatch's event. A borrowed event is first replaced by a copy that the engine owns.
struct event *engine_own_event(struct engine *engine);
