#include "rule/engine.h"

#include <math.h>
#include <stdlib.h>

#include "base/counter.h"
#include "base/memory.h"
#include "cell/budget.h"
#include "rule/prefetch.h"

enum { MOST_STALLS = 10000, MOST_KEPT = 10000 };

void engine_init(struct engine *engine, int32_t rule_count, struct shard shard) {
  engine->rules = memory_new(rule_count * sizeof *engine->rules);
  engine->rule_count = rule_count;
  engine->input = (struct input){.shard = shard, .key_field = FIELD_NONE};
  engine->latest = engine->horizon = engine->now = engine->floor = -INFINITY;
  for (int32_t number = 0; number < rule_count; number++) {
    time_keys_init(&engine->rules[number].times);
  }
}

void engine_review_keys(struct engine *engine) {
  int field = engine->rules->key_field;
  for (const struct rule_state *rule = engine->rules; rule < engine->rules + engine->rule_count; rule++) {
    if (rule->key_source != KEY_FIELD || rule->key_field != field) field = FIELD_NONE;
  }
  if (field != engine->input.key_field) engine->has_key = false;
  input_set_key_field(&engine->input, field);
}

// Compares numbers too, as a new event may have the address of the last.
void engine_look_at(struct engine *engine, const struct event *event) {
  if (engine->looked_at == event->item.number && engine->fields.packed.data == event->packed.data) return;
  engine->looked_at = event->item.number;
  fields_look_at(&engine->fields, event->packed);
}

static void begin_offering(struct engine *engine, struct key_state *key_state) {
  struct dispatch *dispatch = &engine->dispatch;
  dispatch->key_state = key_state;
  dispatch->stage = DISPATCH_OFFER;
  dispatch->offered = 0;
  key_state->was_exclusive = key_state->is_exclusive;
  key_state_find_candidates(key_state, &engine->fields, &dispatch->found);
}

// Above the floor the time may yet go back, so the key must remember how far it came.
static inline void note_time(struct engine *engine, struct rule_state *rule, const struct scalar *key, double time) {
  if (time <= engine->floor || engine->horizon == INFINITY || key->kind == SCALAR_MISSING) return;
  time_keys_note(&rule->times, key, time);
  engine->has_key_times = true;
}

static inline bool is_late(const struct dispatch *dispatch, struct step *step) {
  double time = dispatch->event->item.due;
  if (time >= dispatch->rule->times.greatest || dispatch->key.kind == SCALAR_MISSING) return false;
  step->late_ms = time_keys_reached(&dispatch->rule->times, &dispatch->key) - time;
  return step->late_ms > 0;
}

static enum action read_key(struct engine *engine) {
  struct dispatch *dispatch = &engine->dispatch;
  const struct rule_state *rule = dispatch->rule;
  dispatch->stage = DISPATCH_FIND;
  if (rule->key_source != KEY_FIELD) {
    dispatch->key = (struct scalar){.kind = SCALAR_TRUE};
  } else if (engine->has_key && engine->fields.paths[rule->key_field].part_count == 0) {
    dispatch->key = engine->key.value;
  } else {
    dispatch->key = *fields_value(&engine->fields, rule->key_field);
  }
  return rule->key_source == KEY_FROM_LUA ? ACTION_KEY : ACTION_NONE;
}

static enum action find_key_state(struct engine *engine, struct step *step) {
  struct dispatch *dispatch = &engine->dispatch;
  if (!is_key(&dispatch->key)) dispatch->key.kind = SCALAR_MISSING;
  dispatch->key_hash = engine->has_key ? engine->key.hash : scalar_hash(&dispatch->key);
  if (!engine->has_key && !shard_owns(engine->input.shard, &dispatch->key)) {
    dispatch->stage = DISPATCH_END;
    return ACTION_NONE;
  }
  if (is_late(dispatch, step)) {
    dispatch->stage = DISPATCH_END;
    return ACTION_LATE;
  }
  note_time(engine, dispatch->rule, &dispatch->key, dispatch->event->item.due);
  struct key_state *key_state = key_state_find(dispatch->rule, &dispatch->key, dispatch->key_hash);
  dispatch->stage = DISPATCH_ON;
  if (key_state && key_state->hold) {
    engine_set_aside(engine, key_state->hold, engine_own_event(engine), 0);
    dispatch->stage = DISPATCH_END;
  } else if (key_state) {
    begin_offering(engine, key_state);
  }
  return ACTION_NONE;
}

static enum action keep(struct record *record, const struct event *event) {
  if (record->kept >= MOST_KEPT) return ACTION_OVERFLOW;
  record->kept++;
  record_add(record, ENTRY_KEPT, event->item.due, event->packed);
  return ACTION_NONE;
}

// An instance that has become exclusive has ended the others, so `found` is not looked at again after that.
static enum action offer_next(struct engine *engine, struct step *step) {
  struct dispatch *dispatch = &engine->dispatch;
  if (dispatch->offered == dispatch->found.size / sizeof(struct candidate) ||
      (dispatch->offered > 0 && dispatch->key_state->was_exclusive)) {
    dispatch->stage = dispatch->key_state->was_exclusive ? DISPATCH_END : DISPATCH_ON;
    return ACTION_NONE;
  }
  struct instance *instance = step->instance = ((struct candidate *)dispatch->found.data)[dispatch->offered++].item;
  bool is_untested = dispatch->key_state->index || dispatch->rule->is_traced;
  if (is_untested && !(instance->wait && wait_concerns(instance->wait, &engine->fields))) {
    return dispatch->rule->is_traced && instance->wait ? ACTION_PASSED : ACTION_NONE;
  }
  instance->stalls = 0;
  prefetch_instance(instance);
  step->event = engine_own_event(engine);
  if (instance->is_parked) return keep(instance->record, step->event);
  if (instance->wait->runs_in_lua) {
    instance->offered = event_retain(step->event);
    return ACTION_TEST;
  }
  if (!wait_take_event(instance->wait, &engine->fields, step->event)) return ACTION_NONE;
  record_add(instance->record, ENTRY_EVENT, step->event->item.due, step->event->packed);
  if (instance->wait->outcome != OUTCOME_NONE) {
    prefetch_instance_contents(instance);
    return ACTION_RESUME;
  }
  engine_schedule(engine, instance);
  return budget_is_far_passed() ? ACTION_GROWTH : ACTION_NONE;
}

static enum action start(struct engine *engine, struct step *step) {
  struct dispatch *dispatch = &engine->dispatch;
  struct rule_state *rule = dispatch->rule;
  step->instance = rule->overlap == OVERLAP_NEWEST && dispatch->key_state ? dispatch->key_state->oldest : NULL;
  for (; step->instance; step->instance = step->instance->younger) {
    if (!step->instance->is_ending) return ACTION_REPLACED;
  }
  dispatch->stage = DISPATCH_END;
  if (!dispatch->key_state && dispatch->key.kind == SCALAR_MISSING) return ACTION_NO_KEY;
  if (counter_add(rule->total_live, 1) > rule->most_instances) {
    counter_add(rule->total_live, -1);
    return ACTION_FULL;
  }
  if (!dispatch->key_state) dispatch->key_state = key_state_new(rule, &dispatch->key, dispatch->key_hash);
  step->instance = engine_add(engine, dispatch->key_state, ++engine->serial, dispatch->event->item.due);
  if (engine->journal) {
    step->event = engine_own_event(engine);
    step->instance->record = record_new(engine->journal, rule->number, RECORD_INSTANCE, step->event, engine->serial);
  }
  return ACTION_START;
}

static void end_dispatch(struct engine *engine) {
  struct dispatch *dispatch = &engine->dispatch;
  struct key_state *key_state = dispatch->key_state;
  event_release(dispatch->event);
  dispatch->event = NULL;
  dispatch->key_state = NULL;
  dispatch->stage = DISPATCH_OVER;
  dispatch->predates_retirement = false;
  if (dispatch->found.capacity > ENGINE_KEPT_BYTES) bytes_free(&dispatch->found);
  if (key_state) engine_free_unused_key(engine, key_state);
}

// Each stage sets the next before it gives Lua an action, so the dispatch goes on from there.
static enum action continue_dispatch(struct engine *engine, struct step *step) {
  struct dispatch *dispatch = &engine->dispatch;
  struct rule_state *rule = step->rule = dispatch->rule;
  enum action action = ACTION_NONE;
  step->event = dispatch->event;
  engine_look_at(engine, dispatch->event);
  if (dispatch->stage == DISPATCH_KEY) action = read_key(engine);
  if (dispatch->stage == DISPATCH_FIND && !action) action = find_key_state(engine, step);
  while (dispatch->stage == DISPATCH_OFFER && !action) {
    action = offer_next(engine, step);
  }
  if (action) return action;
  if (dispatch->stage == DISPATCH_ON) {
    bool may_start = (!rule->is_retired || dispatch->predates_retirement) && wait_concerns(rule->on, &engine->fields);
    dispatch->stage = may_start ? DISPATCH_UNIQUE : DISPATCH_END;
    if (may_start && rule->on->runs_in_lua) return ACTION_ON;
  }
  if (dispatch->stage == DISPATCH_UNIQUE) {
    dispatch->stage = DISPATCH_ROOM;
    if (rule->overlap == OVERLAP_UNIQUE && dispatch->key_state) dispatch->key = dispatch->key_state->key;
    if (rule->overlap == OVERLAP_UNIQUE) return ACTION_UNIQUE;
  }
  if (dispatch->stage == DISPATCH_ROOM) {
    dispatch->stage = DISPATCH_START;
    if (budget_standing() != BUDGET_KEPT) return ACTION_ROOM;
  }
  if (dispatch->stage == DISPATCH_START) return start(engine, step);
  end_dispatch(engine);
  return ACTION_NONE;
}

void engine_set_key(struct engine *engine, struct scalar key) {
  engine->dispatch.key = key;
}

void engine_skip_rule(struct engine *engine) {
  engine->dispatch.stage = DISPATCH_END;
}

// Once the input has ended, an instance that always waits again would never let the run end.
static enum action expire(struct engine *engine, struct instance *instance, struct step *step) {
  bool is_after_end = engine->horizon == INFINITY && instance->item.due > engine->latest;
  instance->stalls = (int16_t)(is_after_end || instance->item.due <= instance->now ? instance->stalls + 1 : 0);
  step->instance = instance;
  if (instance->stalls > MOST_STALLS) return ACTION_STALLED;
  note_time(engine, instance->key_state->rule, &instance->key_state->key, instance->item.due);
  record_add(instance->record, ENTRY_DEADLINE, instance->item.due, (struct span){0});
  wait_take_deadline(instance->wait);
  if (instance->wait->outcome != OUTCOME_NONE) return ACTION_RESUME;
  engine_schedule(engine, instance);
  return ACTION_NONE;
}

// Processes the next dispatch, deadline or event that was set aside for the key.
static enum action catch_up(struct engine *engine, struct hold *hold, struct step *step) {
  if (hold->interrupted.stage != DISPATCH_OVER) {
    bytes_free(&engine->dispatch.found);
    engine->dispatch = hold->interrupted;
    hold->interrupted = (struct dispatch){0};
    record_end(hold->interrupted_record);
    hold->interrupted_record = NULL;
    return ACTION_NONE;
  }
  struct event *event = hold_first(hold);
  struct instance *due = deadline_queue_take_due(&hold->deadlines, event ? event->item.due : engine->now);
  if (due) return expire(engine, due, step);
  if (!event) {
    engine_release_hold(engine, hold);
    return ACTION_NONE;
  }
  engine->dispatch.predates_retirement = hold->before_retirement > 0;
  uint64_t seen_to = engine_take_first(engine, hold);
  engine->dispatch.event = event;
  engine->dispatch.rule = hold->key_state->rule;
  engine->dispatch.stage = DISPATCH_END;
  engine_look_at(engine, event);
  if (!event->packed.data || (seen_to > 0 && hold->key_state->was_exclusive)) return ACTION_NONE;
  begin_offering(engine, hold->key_state);
  const struct candidate *found = (struct candidate *)engine->dispatch.found.data;
  while (engine->dispatch.offered < engine->dispatch.found.size / sizeof *found &&
         found[engine->dispatch.offered].number <= seen_to) {
    engine->dispatch.offered++;
  }
  return ACTION_NONE;
}

// The time goes back for an event that comes after a silence, or is pushed after the end. A held key's deadlines
// have not fired, so the event may still come before them, unless the input had ended.
static void move_back(struct engine *engine, double time) {
  for (struct deadline_item *item = engine->holds.head; item && engine->now == INFINITY; item = item->later) {
    engine_set_aside(engine, HOLD_OF(item, held), &(struct event){.item.due = engine->now}, 0);
  }
  engine->now = time;
}

void engine_feed(struct engine *engine, const struct timed_events *events, double floor) {
  engine->input.events = *events;
  engine->input.scanned = 0;
  engine->floor = floor;
}

void engine_advance(struct engine *engine, double clock, double floor) {
  engine->horizon = fmax(engine->horizon, clock);
  engine->floor = floor;
  if (!engine->has_key_times) return;
  engine->has_key_times = false;
  for (struct rule_state *rule = engine->rules; rule < engine->rules + engine->rule_count; rule++) {
    time_keys_forget(&rule->times, floor);
    engine->has_key_times |= rule->times.greatest > floor;
  }
}

static void route(struct engine *engine) {
  engine->current = &engine->borrowed;
  engine->routed_to = 0;
  if (engine->rule_count > 1) {
    engine_look_at(engine, engine->current);
    index_find(&engine->router, &engine->fields, &engine->routed);
  } else if (engine->routed.size == 0) {
    bytes_append(&engine->routed, &(struct candidate){0, engine->rules}, sizeof(struct candidate));
  }
}

static void begin_next_dispatch(struct engine *engine) {
  if (engine->routed_to == engine->routed.size / sizeof(struct candidate)) {
    event_release(engine->current);
    engine->current = NULL;
    return;
  }
  engine->dispatch.rule = ((struct candidate *)engine->routed.data)[engine->routed_to++].item;
  engine->dispatch.event = engine->current == &engine->borrowed ? &engine->borrowed : event_retain(engine->current);
  engine->dispatch.stage = DISPATCH_KEY;
}

static void take_input(struct engine *engine) {
  engine->has_next = input_take(&engine->input, engine->rules, &engine->fields, &engine->borrowed, &engine->key);
  if (!engine->has_next) return;
  engine->has_key = engine->input.key_field != FIELD_NONE;
  engine->borrowed.item.number = ++engine->serial;
  engine->horizon = engine->borrowed.item.due;
  if (engine->horizon > engine->latest) engine->latest = engine->horizon;
}

// Moves the time on by one deadline or one event. Sets `is_done` if it has come to the horizon.
static enum action advance_once(struct engine *engine, struct step *step, bool *is_done) {
  if (!engine->has_next) take_input(engine);
  double time = engine->horizon;
  if (time < engine->now) move_back(engine, time);
  struct instance *due = deadline_queue_take_due(&engine->deadlines, time);
  if (due) prefetch_deadlines(&engine->deadlines);
  if (!due && time == INFINITY) due = deadline_queue_take_due(&engine->unlimited, time);
  if (due && !due->key_state->hold) return expire(engine, due, step);
  if (due) {
    engine_queue_deadline(engine, due);
    return ACTION_NONE;
  }
  engine->now = time;
  *is_done = !engine->has_next;
  if (engine->has_next) route(engine);
  engine->has_next = false;
  return ACTION_NONE;
}

enum action engine_step(struct engine *engine, struct step *step) {
  enum action action = ACTION_NONE;
  for (bool is_done = false; action == ACTION_NONE && !is_done;) {
    if (engine->dispatch.stage != DISPATCH_OVER) {
      action = continue_dispatch(engine, step);
    } else if (engine->current) {
      begin_next_dispatch(engine);
    } else if (engine->ready_holds.head) {
      action = catch_up(engine, HOLD_OF(engine->ready_holds.head, ready), step);
    } else if (engine->held >= ENGINE_MOST_HELD && !engine->journal) {
      action = ACTION_BLOCKED;
    } else {
      action = advance_once(engine, step, &is_done);
    }
  }
  return action;
}

void engine_free(struct engine *engine) {
  end_dispatch(engine);
  for (int32_t slot = 1; (size_t)slot <= engine->slots.size / sizeof(void *); slot++) {
    if (engine_instance(engine, slot)) engine_remove(engine, engine_instance(engine, slot));
  }
  while (engine->holds.count > 0) {
    struct hold *hold = HOLD_OF(deadline_queue_take_due(&engine->holds, INFINITY), held);
    engine_empty(engine, hold);
    engine_release_hold(engine, hold);
  }
  event_release(engine->current);
  for (int32_t number = 0; number < engine->rule_count; number++) {
    index_remove(&engine->router, &engine->rules[number].interests);
    index_remove(&engine->router, &engine->rules[number].catch_all);
    time_keys_free(&engine->rules[number].times);
    wait_free(engine->rules[number].on);
    first_wait_release(engine->rules[number].first_wait);
  }
  first_waits_free(&engine->first_waits);
  free(engine->rules);
  journal_free(engine->journal);
  fields_free(&engine->fields);
  bytes_free(&engine->dispatch.found);
  bytes_free(&engine->routed);
  bytes_free(&engine->slots);
  bytes_free(&engine->free_slots);
}
