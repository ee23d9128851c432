#include "rule/engine.h"

#include <math.h>
#include <stdlib.h>

#include "base/counter.h"
#include "base/memory.h"
#include "cell/budget.h"

enum { MOST_HELD = 65536, MOST_STALLS = 10000 };

void engine_init(struct engine *engine, int32_t rule_count) {
  engine->rules = memory_new(rule_count * sizeof *engine->rules);
  engine->rule_count = rule_count;
  engine->latest = engine->horizon = engine->now = -INFINITY;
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

static void find_key_state(struct engine *engine) {
  struct dispatch *dispatch = &engine->dispatch;
  bool is_nan = dispatch->key.kind == SCALAR_NUMBER && isnan(dispatch->key.number);
  if (is_nan || dispatch->key.kind == SCALAR_OTHER) dispatch->key.kind = SCALAR_MISSING;
  struct key_state *key_state =
      dispatch->key.kind == SCALAR_MISSING ? NULL : key_state_find(dispatch->rule, &dispatch->key);
  dispatch->stage = DISPATCH_ON;
  if (key_state && key_state->hold) {
    engine_set_aside(engine, key_state->hold, engine_own_event(engine), 0);
    dispatch->stage = DISPATCH_END;
  } else if (key_state) {
    begin_offering(engine, key_state);
  }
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
  if (instance->wait->runs_in_lua) {
    instance->offered = event_retain(step->event);
    return ACTION_TEST;
  }
  if (!wait_take_event(instance->wait, &engine->fields, step->event)) return ACTION_NONE;
  if (instance->record)
    record_add(engine->journal, instance->record, ENTRY_EVENT, step->event->item.due, step->event->packed);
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
  if (rule->overlap == OVERLAP_NEWEST && dispatch->key_state && dispatch->key_state->oldest) {
    step->instance = dispatch->key_state->oldest;
    return ACTION_REPLACED;
  }
  dispatch->stage = DISPATCH_END;
  if (!dispatch->key_state && dispatch->key.kind == SCALAR_MISSING) return ACTION_NO_KEY;
  if (counter_add(rule->total_live, 1) > rule->most_instances) {
    counter_add(rule->total_live, -1);
    return ACTION_FULL;
  }
  if (!dispatch->key_state) dispatch->key_state = key_state_new(rule, &dispatch->key);
  step->instance = engine_add(engine, dispatch->key_state, ++engine->serial, dispatch->event->item.due);
  if (engine->journal)
    step->instance->record = record_new(engine->journal, RECORD_INSTANCE, dispatch->event, engine->serial);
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

static enum action continue_dispatch(struct engine *engine, struct step *step) {
  struct dispatch *dispatch = &engine->dispatch;
  struct rule_state *rule = step->rule = dispatch->rule;
  step->event = dispatch->event;
  engine_look_at(engine, dispatch->event);
  switch (dispatch->stage) {
  case DISPATCH_KEY:
    dispatch->stage = DISPATCH_FIND;
    dispatch->key = (struct scalar){.kind = SCALAR_TRUE};
    if (rule->key_source == KEY_FROM_LUA) return ACTION_KEY;
    if (rule->key_source == KEY_FIELD) dispatch->key = *fields_value(&engine->fields, rule->key_field);
    // fall through
  case DISPATCH_FIND:
    find_key_state(engine);
    return ACTION_NONE;
  case DISPATCH_OFFER:
    return offer_next(engine, step);
  case DISPATCH_ON:
    if ((rule->is_retired && !dispatch->predates_retirement) || !wait_concerns(rule->on, &engine->fields)) break;
    dispatch->stage = DISPATCH_ROOM;
    if (rule->on->runs_in_lua) return ACTION_ON;
    // fall through
  case DISPATCH_ROOM:
    dispatch->stage = DISPATCH_START;
    if (budget_standing() != BUDGET_KEPT) return ACTION_ROOM;
    // fall through
  case DISPATCH_START:
    return start(engine, step);
  default:
    break;
  }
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
  instance->stalls = is_after_end || instance->item.due <= instance->now ? instance->stalls + 1 : 0;
  step->instance = instance;
  if (instance->stalls > MOST_STALLS) return ACTION_STALLED;
  if (instance->record)
    record_add(engine->journal, instance->record, ENTRY_DEADLINE, instance->item.due, (struct span){0});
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
    record_end(engine->journal, hold->interrupted_record);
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

// The time goes back for an event that comes after a silence, or is pushed after the end. Each held key has to
// remember how far it went.
static void move_back(struct engine *engine, double time) {
  for (struct deadline_item *item = engine->holds.head; item; item = item->later) {
    engine_set_aside(engine, HOLD_OF(item, held), &(struct event){.item.due = engine->now}, 0);
  }
  engine->now = time;
}

void engine_sort(struct engine *engine, struct event *event) {
  deadline_queue_add(&engine->sorting, &event->item);
  // What a retired rule is given, the one that has taken its place records.
  if (engine->journal && !engine->rules->is_retired)
    event->record = record_new(engine->journal, RECORD_SORTED, event, 0);
}

static void observe_time(struct engine *engine, double time) {
  if (time > engine->latest) engine->latest = time;
  engine->horizon = engine->lateness_ms > 0 ? engine->latest - engine->lateness_ms : time;
}

void engine_accept(struct engine *engine, double time) {
  struct event *event = engine->untimed;
  engine->untimed = NULL;
  event->item.due = time;
  observe_time(engine, time);
  // A reload may have taken the lateness away.
  if (engine->lateness_ms > 0 || engine->sorting.count > 0) {
    engine_sort(engine, event_retain(event));
    event_release(event);
  } else {
    engine->next = event;
  }
}

void engine_reject(struct engine *engine) {
  event_release(engine->untimed);
  engine->untimed = NULL;
}

void engine_pass_over(struct engine *engine, double time) {
  engine_reject(engine);
  observe_time(engine, time);
}

// Reads a time that is a plain number of milliseconds and is not late. Lua reads all others.
static enum action read_time(struct engine *engine, struct step *step) {
  step->event = engine->untimed;
  if (engine->time_field == FIELD_NONE) return ACTION_TIME;
  engine_look_at(engine, engine->untimed);
  const struct scalar *value = fields_value(&engine->fields, engine->time_field);
  double time = value->kind == SCALAR_NUMBER ? value->number : NAN;
  bool is_usual = (time >= 0 && time < 1e9) || (time > 1e10 && time < 1e14);
  bool fits = time >= engine->latest - engine->lateness_ms && engine->sorting.count < ENGINE_MOST_SORTED;
  if (engine->lateness_ms > 0 && budget_is_far_passed()) return ACTION_TIME;
  if (!engine->has_plain_unit || !is_usual || !fits) return ACTION_TIME;
  engine_accept(engine, time);
  return ACTION_NONE;
}

void engine_feed_batch(struct engine *engine, const struct batch *batch, int32_t from, int32_t to, int32_t source) {
  engine->batch = batch;
  engine->next_input = from;
  engine->end_of_input = to;
  engine->source = source;
}

void engine_feed(struct engine *engine, struct event *event) {
  event->item.number = ++engine->serial;
  engine->untimed = event_retain(event);
}

int32_t engine_cut_input(struct engine *engine) {
  int32_t count = engine->end_of_input - engine->next_input;
  engine->end_of_input = engine->next_input;
  return count;
}

static void borrow_next_input(struct engine *engine) {
  prefetch_events(&engine->prefetch, engine->rules, &engine->fields, engine->batch, engine->next_input);
  const struct batch_event *input = &engine->batch->events[engine->next_input++];
  engine->borrowed.item.number = ++engine->serial;
  engine->borrowed.packed.data = engine->batch->packed + input->packed_start;
  engine->borrowed.packed.size = input[1].packed_start - input->packed_start;
  engine->borrowed.line = input->line;
  engine->borrowed.source = engine->source;
  engine->untimed = &engine->borrowed;
}

static enum action route(struct engine *engine, struct event *event, struct step *step) {
  step->event = engine->current = event;
  engine->routed_to = 0;
  if (engine->forwards) return ACTION_FORWARD;
  if (engine->rule_count > 1) {
    engine_look_at(engine, event);
    index_find(&engine->router, &engine->fields, &engine->routed);
  } else if (engine->routed.size == 0) {
    bytes_append(&engine->routed, &(struct candidate){0, engine->rules}, sizeof(struct candidate));
  }
  return ACTION_NONE;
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

// Moves the time on by one deadline or one event. Sets `is_done` if it has come to the horizon.
static enum action advance_once(struct engine *engine, struct step *step, bool *is_done) {
  double sorted = engine->sorting.count > 0 ? deadline_queue_next_due(&engine->sorting) : INFINITY;
  double time = sorted < engine->horizon ? sorted : engine->horizon;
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
  struct event *event = engine->next ? engine->next : deadline_queue_take_due(&engine->sorting, time);
  engine->next = NULL;
  if (event && event->record) record_end(engine->journal, event->record);
  if (event) return route(engine, event, step);
  *is_done = engine->next_input == engine->end_of_input;
  if (!*is_done) borrow_next_input(engine);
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
    } else if (engine->untimed) {
      action = read_time(engine, step);
    } else if (engine->held >= MOST_HELD && !engine->journal) {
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
  while (engine->sorting.count > 0) {
    event_release(deadline_queue_take_due(&engine->sorting, INFINITY));
  }
  event_release(engine->untimed);
  event_release(engine->next);
  event_release(engine->current);
  for (int32_t number = 0; number < engine->rule_count; number++) {
    index_remove(&engine->router, &engine->rules[number].interests);
    index_remove(&engine->router, &engine->rules[number].catch_all);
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
