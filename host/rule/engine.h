// The rules of one cell that share a time. It takes events in order, shows each to the instances of its key, and fires
// their deadlines. It never calls Lua: engine_step goes on until Lua has something to do, and says what.
//
//   input ──> its time ──> (sorted within `lateness`) ──> deadlines up to then ──> for each watch, a turn
//
// A *turn* shows one event to one key's instances, and then may start one. While an instance is calling out its key is
// *held*: the rest of the turn, the key's events and its deadlines as they come due are set aside, and when the call is
// over they are gone through in order, exactly as if it had taken no time.
#pragma once

#include "rule/foresight.h"
#include "rule/journal.h"

// The order is that of lua/eddy/rule/engine.lua's ACTIONS.
enum action {
  ACTION_NONE,    // all that can be done is
  ACTION_TIME,    // call engine_accept or engine_reject for the `event`
  ACTION_KEY,     // call engine_set_key or engine_skip_watch for the `event` and the `watch`
  ACTION_ON,      // call engine_skip_watch unless the `event` matches the `watch`'s `on`
  ACTION_ROOM,    // call engine_skip_watch if the memory limit leaves none for the `event` to start an instance
  ACTION_NO_KEY,  // the `event` would have started the `watch`
  ACTION_FULL,    // the same
  ACTION_STALLED, // remove the `instance`
  ACTION_GROWTH,  // remove the `instance`, whose trace has grown, if the memory limit leaves no room for that
  ACTION_FORWARD, // send the `event` to the cell of its key
  ACTION_LEFT,    // from rule/step.c: an instance has come back, neither parked nor retired
  ACTION_RAN,     // from there too: it has done as many as it may
  ACTION_BLOCKED, // too much is held; step again once a call-out is over
  // These never reach Lua's driver.
  ACTION_START,  // run the new `instance` with the `event`
  ACTION_RESUME, // the `instance`'s wait has its outcome
  ACTION_JUDGE,  // the `instance` is to offer the `event` to its wait by itself
};

// What an action is about. It is good until the next step.
struct step {
  struct watch *watch;
  struct instance *instance;
  struct event *event;
};

enum turn_stage { TURN_OVER, TURN_KEY, TURN_FIND, TURN_SHOW, TURN_ON, TURN_ROOM, TURN_START, TURN_TIDY };

struct turn {
  enum turn_stage stage;
  struct watch *watch;
  struct event *event; // held, unless it is lent
  struct scalar key;
  struct partition *partition;
  struct bytes found; // the instances to show it to
  size_t shown;
  bool is_owed; // its event was set aside before its watch was retired, so no other watch has had it
};

struct hold {
  struct partition *partition;
  struct turn interrupted;
  struct bytes backlog; // of held events, from `taken` on
  size_t taken;
  size_t owed; // how many of the first of them were there when the watch was retired
  struct agenda deadlines;
  struct agenda_item held;  // among all of the engine's
  struct agenda_item ready; // among those whose call-out is over
  int32_t calls;            // several only while recovered instances go on with theirs
  // If there is a journal: of the interrupted turn's event, and of those in the backlog.
  struct record *interrupted_record;
  struct record *first_record;
  struct record *last_record;
};

#define HOLD_OF(item, member) ((struct hold *)((char *)(item)-offsetof(struct hold, member)))

// A zeroed one is ready once engine_init has been called and its settings and watches are filled in.
struct engine {
  double lateness_ms;
  int time_field;      // FIELD_NONE leaves the time to Lua
  bool has_plain_unit; // any number is milliseconds
  bool forwards;       // its instances live on other cells
  struct watch *watches;
  int32_t watch_count;
  struct index router; // if there are several

  struct fields fields;
  uint64_t looked_at;        // the number of the event that `fields` gives the values of
  const struct batch *batch; // the input, from `next_input` to before `end_of_input`
  int32_t next_input;
  int32_t end_of_input;
  int32_t source;
  struct foresight foresight;
  struct event lent;
  struct event *untimed;
  struct event *next; // with no lateness, the one that waits for earlier deadlines
  struct agenda sorting;
  struct event *current;
  struct bytes routed; // the watches that it may concern
  size_t routed_to;
  struct turn turn;

  double latest;  // the greatest time of an event
  double horizon; // how far the time is to go
  double now;     // every deadline up to this has fired, or been set aside for a held key
  struct agenda deadlines;
  struct agenda unlimited; // the waits that have none
  struct agenda holds;
  struct agenda ready_holds;
  size_t held; // keys and events
  uint64_t serial;
  struct bytes slots; // instances by slot, from 1
  struct bytes free_slots;
  struct bytes openings;
  struct journal *journal; // NULL unless its rule is durable
};

enum { ENGINE_MOST_SORTED = 5000000 };

void engine_init(struct engine *engine, int32_t watch_count);
void engine_free(struct engine *engine);

// Input may be given once a step has given ACTION_NONE since the last was. A batch must last until then.
void engine_feed_batch(struct engine *engine, const struct batch *batch, int32_t from, int32_t to, int32_t source);
// The event is copied.
void engine_feed(struct engine *engine, struct event *event);
// Gives up the events of the batch that have not been begun, and gives how many those are.
int32_t engine_cut_input(struct engine *engine);
enum action engine_step(struct engine *engine, struct step *step);

void engine_accept(struct engine *engine, double time);
// Takes over the hold on the event.
void engine_sort(struct engine *engine, struct event *event);
void engine_reject(struct engine *engine);
// As engine_reject, but the time moves on to the event's.
void engine_pass_over(struct engine *engine, double time);
// The key's bytes must last until another is set.
void engine_set_key(struct engine *engine, struct scalar key);
void engine_skip_watch(struct engine *engine);
// Makes `fields` give the event's values.
void engine_look_at(struct engine *engine, const struct event *event);

// NULL if the slot is not in use.
struct instance *engine_instance(const struct engine *engine, int32_t slot);
// `number` tells its age. The caller counts it in the census.
struct instance *engine_add(struct engine *engine, struct partition *partition, uint64_t number, double now);
// For ACTION_START: makes the instance dormant, if its watch's opening suits the event.
bool engine_start_dormant(struct engine *engine, const struct step *step);
// Its wait has begun, or has changed and has no outcome.
void engine_schedule(struct engine *engine, struct instance *instance);
// Frees its wait, if it has one. It is then no longer dormant.
void engine_end_wait(struct instance *instance);
void engine_remove(struct engine *engine, struct instance *instance);

// Holds (rule/hold.c).
void engine_begin_call(struct engine *engine, struct partition *partition);
void engine_end_call(struct engine *engine, struct partition *partition);
// `seen_to` is the number of the last instance that has seen the event, or 0.
void engine_set_aside(struct engine *engine, struct hold *hold, struct event *event, uint64_t seen_to);
// NULL if there is none.
struct event *hold_first(const struct hold *hold);
// The caller takes over the hold on that event. Gives its `seen_to`.
uint64_t engine_take_first(struct engine *engine, struct hold *hold);
// From now on, only the events that are set aside for the watch start instances of it.
void engine_retire(struct engine *engine, struct watch *watch);
// Discards all that was set aside.
void engine_empty(struct engine *engine, struct hold *hold);
// Gives the turn's event, and from now on the engine's, a life of its own if it was lent.
struct event *engine_own_event(struct engine *engine);
