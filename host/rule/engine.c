#include "rule/engine.h"

#include <math.h>
#include <stdlib.h>

#include "base/counter.h"
#include "base/memory.h"
#include "cell/budget.h"
#include "cell/heap.h"

enum { MOST_HELD = 65536, MOST_STALLS = 10000, KEPT_BYTES = 64 * 1024 };

void engine_init(struct engine *engine, int32_t watch_count) {
  engine->watches = memory_new(watch_count * sizeof *engine->watches);
  engine->watch_count = watch_count;
  engine->latest = engine->horizon = engine->now = -INFINITY;
}

// Events are told apart by number, as a new one may lie where the last did.
void engine_look_at(struct engine *engine, const struct event *event) {
  if (engine->looked_at == event->item.number && engine->fields.packed.data == event->packed.data) return;
  engine->looked_at = event->item.number;
  fields_look_at(&engine->fields, event->packed);
}

struct instance *engine_instance(const struct engine *engine, int32_t slot) {
  if (slot < 1 || (size_t)slot > engine->slots.size / sizeof(void *)) return NULL;
  return ((struct instance **)engine->slots.data)[slot - 1];
}

static void give_slot(struct engine *engine, struct instance *instance) {
  if (engine->free_slots.size > 0) {
    engine->free_slots.size -= sizeof instance->slot;
    memcpy(&instance->slot, engine->free_slots.data + engine->free_slots.size, sizeof instance->slot);
    ((struct instance **)engine->slots.data)[instance->slot - 1] = instance;
  } else {
    bytes_append(&engine->slots, &instance, sizeof(void *));
    instance->slot = (int32_t)(engine->slots.size / sizeof(void *));
  }
}

static void free_slot(struct engine *engine, int32_t slot) {
  ((struct instance **)engine->slots.data)[slot - 1] = NULL;
  bytes_append(&engine->free_slots, &slot, sizeof slot);
  bool is_empty = engine->free_slots.size / sizeof slot == engine->slots.size / sizeof(void *);
  if (!is_empty || engine->slots.size < KEPT_BYTES) return;
  bytes_free(&engine->slots);
  bytes_free(&engine->free_slots);
}

static void put_on_agenda(struct engine *engine, struct instance *instance) {
  struct agenda *usual = instance->item.due == INFINITY ? &engine->unlimited : &engine->deadlines;
  agenda_add(instance->partition->hold ? &instance->partition->hold->deadlines : usual, &instance->item);
}

void engine_schedule(struct engine *engine, struct instance *instance) {
  instance->now = instance->wait->now;
  if (!instance->item.agenda || instance->item.due != instance->wait->due) {
    agenda_remove(&instance->item);
    instance->item.due = instance->wait->due;
    put_on_agenda(engine, instance);
  }
  partition_refile(instance);
  if (engine->watch_count > 1) router_learn(&engine->router, instance->partition->watch, instance->wait);
}

void engine_end_wait(struct instance *instance) {
  agenda_remove(&instance->item);
  wait_free(instance->wait);
  event_release(instance->offered);
  event_release(instance->start);
  opening_release(instance->opening);
  instance->wait = NULL;
  instance->offered = instance->start = NULL;
  instance->opening = NULL;
}

static void tidy(struct engine *engine, struct partition *partition) {
  if (partition->count == 0 && !partition->hold && partition != engine->turn.partition) partition_free(partition);
}

struct instance *engine_add(struct engine *engine, struct partition *partition, uint64_t number, double now) {
  struct instance *instance = heap_block_new(sizeof *instance);
  *instance = (struct instance){.item.number = number, .now = now};
  give_slot(engine, instance);
  partition_add(partition, instance);
  partition->is_exclusive = !partition->watch->may_overlap;
  ++*partition->watch->starts;
  ++*partition->watch->live;
  return instance;
}

bool engine_start_dormant(struct engine *engine, const struct step *step) {
  struct instance *instance = step->instance;
  instance->wait = opening_fill(step->watch->opening, &engine->fields);
  if (instance->wait) wait_begin(instance->wait, instance->now, step->watch->opening->limit_ms);
  if (!instance->wait || instance->wait->outcome != OUTCOME_NONE) {
    engine_end_wait(instance);
    return false;
  }
  instance->opening = step->watch->opening;
  instance->opening->holds++;
  instance->start = event_keep(step->event);
  engine_schedule(engine, instance);
  return true;
}

void engine_remove(struct engine *engine, struct instance *instance) {
  if (instance->record) record_end(engine->journal, instance->record);
  engine_end_wait(instance);
  partition_remove(instance);
  free_slot(engine, instance->slot);
  tidy(engine, instance->partition);
  heap_block_free(instance, sizeof *instance);
}

static void release_hold(struct engine *engine, struct hold *hold) {
  struct partition *partition = hold->partition;
  partition->hold = NULL;
  while (hold->deadlines.count > 0) {
    put_on_agenda(engine, agenda_take_due(&hold->deadlines, INFINITY));
  }
  if (--partition->watch->held_keys == 0) router_set_held(&engine->router, partition->watch, false);
  engine->held--;
  agenda_remove(&hold->held);
  agenda_remove(&hold->ready);
  bytes_free(&hold->backlog);
  free(hold);
  tidy(engine, partition);
}

static void begin_showing(struct engine *engine, struct partition *partition) {
  struct turn *turn = &engine->turn;
  turn->partition = partition;
  turn->stage = TURN_SHOW;
  turn->shown = 0;
  partition->is_barred = partition->is_exclusive;
  partition_find_concerned(partition, &engine->fields, &turn->found);
}

static void find_partition(struct engine *engine) {
  struct turn *turn = &engine->turn;
  bool is_nan = turn->key.kind == SCALAR_NUMBER && isnan(turn->key.number);
  if (is_nan || turn->key.kind == SCALAR_OTHER) turn->key.kind = SCALAR_MISSING;
  struct partition *partition = turn->key.kind == SCALAR_MISSING ? NULL : partition_find(turn->watch, &turn->key);
  turn->stage = TURN_ON;
  if (partition && partition->hold) {
    engine_set_aside(engine, partition->hold, engine_own_event(engine), 0);
    turn->stage = TURN_TIDY;
  } else if (partition) {
    begin_showing(engine, partition);
  }
}

// An instance that has become exclusive has ended the others, so `found` is not looked at again after that.
static enum action show_next(struct engine *engine, struct step *step) {
  struct turn *turn = &engine->turn;
  if (turn->shown == turn->found.size / sizeof(struct found) || (turn->shown > 0 && turn->partition->is_barred)) {
    turn->stage = turn->partition->is_barred ? TURN_TIDY : TURN_ON;
    return ACTION_NONE;
  }
  struct instance *instance = step->instance = ((struct found *)turn->found.data)[turn->shown++].item;
  if (turn->partition->index && !(instance->wait && wait_concerns(instance->wait, &engine->fields))) return ACTION_NONE;
  instance->stalls = 0;
  foresee_heads(instance);
  step->event = engine_own_event(engine);
  if (instance->wait->runs_in_lua) {
    instance->offered = event_keep(step->event);
    return ACTION_JUDGE;
  }
  if (!wait_take_event(instance->wait, &engine->fields, step->event)) return ACTION_NONE;
  if (instance->record)
    record_add(engine->journal, instance->record, ENTRY_EVENT, step->event->item.due, step->event->packed);
  if (instance->wait->outcome != OUTCOME_NONE) {
    foresee_bodies(instance);
    return ACTION_RESUME;
  }
  engine_schedule(engine, instance);
  return budget_is_far_passed() ? ACTION_GROWTH : ACTION_NONE;
}

static enum action start(struct engine *engine, struct step *step) {
  struct turn *turn = &engine->turn;
  struct watch *watch = turn->watch;
  turn->stage = TURN_TIDY;
  if (!turn->partition && turn->key.kind == SCALAR_MISSING) return ACTION_NO_KEY;
  if (counter_add(watch->census, 1) > watch->most_instances) {
    counter_add(watch->census, -1);
    return ACTION_FULL;
  }
  if (!turn->partition) turn->partition = partition_new(watch, &turn->key);
  step->instance = engine_add(engine, turn->partition, ++engine->serial, turn->event->item.due);
  if (engine->journal)
    step->instance->record = record_new(engine->journal, RECORD_INSTANCE, turn->event, engine->serial);
  return ACTION_START;
}

static void end_turn(struct engine *engine) {
  struct turn *turn = &engine->turn;
  struct partition *partition = turn->partition;
  event_release(turn->event);
  turn->event = NULL;
  turn->partition = NULL;
  turn->stage = TURN_OVER;
  turn->is_owed = false;
  if (turn->found.capacity > KEPT_BYTES) bytes_free(&turn->found);
  if (partition) tidy(engine, partition);
}

static enum action go_on_with_turn(struct engine *engine, struct step *step) {
  struct turn *turn = &engine->turn;
  struct watch *watch = step->watch = turn->watch;
  step->event = turn->event;
  engine_look_at(engine, turn->event);
  switch (turn->stage) {
  case TURN_KEY:
    turn->stage = TURN_FIND;
    turn->key = (struct scalar){.kind = SCALAR_TRUE};
    if (watch->key_source == KEY_FROM_LUA) return ACTION_KEY;
    if (watch->key_source == KEY_FIELD) turn->key = *fields_value(&engine->fields, watch->key_field);
    if (turn->key.kind == SCALAR_MISSING && fields_may_be_joined(&engine->fields, watch->key_field)) return ACTION_KEY;
    // fall through
  case TURN_FIND:
    find_partition(engine);
    return ACTION_NONE;
  case TURN_SHOW:
    return show_next(engine, step);
  case TURN_ON:
    if ((watch->is_retired && !turn->is_owed) || !wait_concerns(watch->on, &engine->fields)) break;
    turn->stage = TURN_ROOM;
    if (watch->on->runs_in_lua) return ACTION_ON;
    // fall through
  case TURN_ROOM:
    turn->stage = TURN_START;
    if (budget_standing() != BUDGET_KEPT) return ACTION_ROOM;
    // fall through
  case TURN_START:
    return start(engine, step);
  default:
    break;
  }
  end_turn(engine);
  return ACTION_NONE;
}

void engine_set_key(struct engine *engine, struct scalar key) {
  engine->turn.key = key;
}

void engine_skip_watch(struct engine *engine) {
  engine->turn.stage = TURN_TIDY;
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

// Takes the next thing that was set aside.
static enum action catch_up(struct engine *engine, struct hold *hold, struct step *step) {
  if (hold->interrupted.stage != TURN_OVER) {
    bytes_free(&engine->turn.found);
    engine->turn = hold->interrupted;
    hold->interrupted = (struct turn){0};
    record_end(engine->journal, hold->interrupted_record);
    hold->interrupted_record = NULL;
    return ACTION_NONE;
  }
  struct event *event = hold_first(hold);
  struct instance *due = agenda_take_due(&hold->deadlines, event ? event->item.due : engine->now);
  if (due) return expire(engine, due, step);
  if (!event) {
    release_hold(engine, hold);
    return ACTION_NONE;
  }
  engine->turn.is_owed = hold->owed > 0;
  uint64_t seen_to = engine_take_first(engine, hold);
  engine->turn.event = event;
  engine->turn.watch = hold->partition->watch;
  engine->turn.stage = TURN_TIDY;
  engine_look_at(engine, event);
  if (!event->packed.data || (seen_to > 0 && hold->partition->is_barred)) return ACTION_NONE;
  begin_showing(engine, hold->partition);
  const struct found *found = (struct found *)engine->turn.found.data;
  while (engine->turn.shown < engine->turn.found.size / sizeof *found && found[engine->turn.shown].number <= seen_to) {
    engine->turn.shown++;
  }
  return ACTION_NONE;
}

// The time goes back for an event that comes after a silence, or is pushed after the end. Each held key has to
// remember how far it went.
static void turn_back(struct engine *engine, double time) {
  for (struct agenda_item *item = engine->holds.head; item; item = item->later) {
    engine_set_aside(engine, HOLD_OF(item, held), &(struct event){.item.due = engine->now}, 0);
  }
  engine->now = time;
}

void engine_sort(struct engine *engine, struct event *event) {
  agenda_add(&engine->sorting, &event->item);
  // What a retired rule is given, the one that has taken its place records.
  if (engine->journal && !engine->watches->is_retired)
    event->record = record_new(engine->journal, RECORD_SORTED, event, 0);
}

static void come_to(struct engine *engine, double time) {
  if (time > engine->latest) engine->latest = time;
  engine->horizon = engine->lateness_ms > 0 ? engine->latest - engine->lateness_ms : time;
}

void engine_accept(struct engine *engine, double time) {
  struct event *event = engine->untimed;
  engine->untimed = NULL;
  event->item.due = time;
  come_to(engine, time);
  // A reload may have taken the lateness away.
  if (engine->lateness_ms > 0 || engine->sorting.count > 0) {
    engine_sort(engine, event_keep(event));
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
  come_to(engine, time);
}

// Only a time that needs no second look is read here.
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
  engine->untimed = event_keep(event);
}

int32_t engine_cut_input(struct engine *engine) {
  int32_t count = engine->end_of_input - engine->next_input;
  engine->end_of_input = engine->next_input;
  return count;
}

static void lend_next_input(struct engine *engine) {
  foresee_events(&engine->foresight, engine->watches, &engine->fields, engine->batch, engine->next_input);
  const struct batch_event *input = &engine->batch->events[engine->next_input++];
  engine->lent.item.number = ++engine->serial;
  engine->lent.packed.data = engine->batch->packed + input->packed_start;
  engine->lent.packed.size = input[1].packed_start - input->packed_start;
  engine->lent.line = input->line;
  engine->lent.source = engine->source;
  engine->untimed = &engine->lent;
}

static enum action route(struct engine *engine, struct event *event, struct step *step) {
  step->event = engine->current = event;
  engine->routed_to = 0;
  if (engine->forwards) return ACTION_FORWARD;
  if (engine->watch_count > 1) {
    engine_look_at(engine, event);
    index_find(&engine->router, &engine->fields, &engine->routed);
  } else if (engine->routed.size == 0) {
    bytes_append(&engine->routed, &(struct found){0, engine->watches}, sizeof(struct found));
  }
  return ACTION_NONE;
}

static void begin_next_turn(struct engine *engine) {
  if (engine->routed_to == engine->routed.size / sizeof(struct found)) {
    event_release(engine->current);
    engine->current = NULL;
    return;
  }
  engine->turn.watch = ((struct found *)engine->routed.data)[engine->routed_to++].item;
  engine->turn.event = engine->current == &engine->lent ? &engine->lent : event_keep(engine->current);
  engine->turn.stage = TURN_KEY;
}

// Moves the time on by one deadline or one event. Sets `is_done` if it has come to the horizon.
static enum action move_on(struct engine *engine, struct step *step, bool *is_done) {
  double sorted = engine->sorting.count > 0 ? agenda_next_due(&engine->sorting) : INFINITY;
  double time = sorted < engine->horizon ? sorted : engine->horizon;
  if (time < engine->now) turn_back(engine, time);
  struct instance *due = agenda_take_due(&engine->deadlines, time);
  if (due) foresee_deadlines(&engine->deadlines);
  if (!due && time == INFINITY) due = agenda_take_due(&engine->unlimited, time);
  if (due && !due->partition->hold) return expire(engine, due, step);
  if (due) {
    put_on_agenda(engine, due);
    return ACTION_NONE;
  }
  engine->now = time;
  struct event *event = engine->next ? engine->next : agenda_take_due(&engine->sorting, time);
  engine->next = NULL;
  if (event && event->record) record_end(engine->journal, event->record);
  if (event) return route(engine, event, step);
  *is_done = engine->next_input == engine->end_of_input;
  if (!*is_done) lend_next_input(engine);
  return ACTION_NONE;
}

enum action engine_step(struct engine *engine, struct step *step) {
  enum action action = ACTION_NONE;
  for (bool is_done = false; action == ACTION_NONE && !is_done;) {
    if (engine->turn.stage != TURN_OVER) {
      action = go_on_with_turn(engine, step);
    } else if (engine->current) {
      begin_next_turn(engine);
    } else if (engine->ready_holds.head) {
      action = catch_up(engine, HOLD_OF(engine->ready_holds.head, ready), step);
    } else if (engine->untimed) {
      action = read_time(engine, step);
    } else if (engine->held >= MOST_HELD && !engine->journal) {
      action = ACTION_BLOCKED;
    } else {
      action = move_on(engine, step, &is_done);
    }
  }
  return action;
}

void engine_free(struct engine *engine) {
  end_turn(engine);
  for (int32_t slot = 1; (size_t)slot <= engine->slots.size / sizeof(void *); slot++) {
    if (engine_instance(engine, slot)) engine_remove(engine, engine_instance(engine, slot));
  }
  while (engine->holds.count > 0) {
    struct hold *hold = HOLD_OF(agenda_take_due(&engine->holds, INFINITY), held);
    engine_empty(engine, hold);
    release_hold(engine, hold);
  }
  while (engine->sorting.count > 0) {
    event_release(agenda_take_due(&engine->sorting, INFINITY));
  }
  event_release(engine->untimed);
  event_release(engine->next);
  event_release(engine->current);
  for (int32_t number = 0; number < engine->watch_count; number++) {
    index_remove(&engine->router, &engine->watches[number].interests);
    wait_free(engine->watches[number].on);
    opening_release(engine->watches[number].opening);
  }
  openings_free(&engine->openings);
  free(engine->watches);
  journal_free(engine->journal);
  fields_free(&engine->fields);
  bytes_free(&engine->turn.found);
  bytes_free(&engine->routed);
  bytes_free(&engine->slots);
  bytes_free(&engine->free_slots);
}
