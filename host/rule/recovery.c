// Connects an engine to its journal, and restores an engine from the journal's records. See rule/journal_ffi.h.
#include <math.h>

#include "base/counter.h"
#include "rule/engine.h"

struct journal *journal_open(struct engine *engine) {
  return engine->journal = journal_new();
}

double journal_held(const struct engine *engine) {
  return (double)engine->held;
}

void journal_note(struct engine *engine, int32_t slot, enum entry_kind kind, const char *text, size_t size) {
  record_add(engine->journal, engine_instance(engine, slot)->record, kind, 0, (struct span){text, size});
}

void recover_clock(struct engine *engine, double latest) {
  if (latest <= engine->latest) return;
  engine->latest = latest;
  engine->horizon = fmax(engine->horizon, latest - engine->lateness_ms);
  engine->now = fmax(engine->now, engine->horizon);
}

static struct key_state *key_state_of(struct engine *engine, const char *key, size_t key_size) {
  struct scalar value = scalar_of_packed((struct span){key, key_size});
  struct key_state *key_state = key_state_find(engine->rules, &value);
  return key_state ? key_state : key_state_new(engine->rules, &value);
}

void recover_held_event(struct engine *engine, const char *record, int32_t source, const char *key, size_t key_size) {
  struct record_head head = record_head(record);
  struct event event = {
      .item = {.due = head.time, .number = ++engine->serial},
      .packed = {record + sizeof head, head.event_size},
      .packed_id = {head.id_size > 0 ? record + sizeof head + head.event_size : NULL, head.id_size},
      .line = head.line,
      .source = source,
  };
  struct key_state *key_state = key_state_of(engine, key, key_size);
  engine_begin_call(engine, key_state);
  engine_end_call(engine, key_state);
  engine_set_aside(engine, key_state->hold, &event, (uint64_t)head.number);
  if (engine->serial < (uint64_t)head.number) engine->serial = (uint64_t)head.number;
}

int32_t recover_instance(struct engine *engine, const char *record, size_t size, int32_t source, const char *key,
                         size_t key_size) {
  struct record_head head = record_head(record);
  if (engine->serial < (uint64_t)head.number) engine->serial = (uint64_t)head.number;
  counter_add(engine->rules->total_live, 1);
  struct instance *instance = engine_add(engine, key_state_of(engine, key, key_size), (uint64_t)head.number, head.time);
  instance->record = record_copy(engine->journal, (struct span){record, size}, source);
  return instance->slot;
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

static bool is_in_part(const struct record *record, int32_t part) {
  return record && record->part == part;
}

bool forget_instance(struct engine *engine, int32_t slot, int32_t part) {
  struct instance *instance = engine_instance(engine, slot);
  if (!is_in_part(instance->record, part)) return false;
  record_end(engine->journal, instance->record);
  instance->record = NULL;
  return true;
}

void forget_events(struct engine *engine, int32_t part) {
  struct deadline_queue kept = {0};
  for (struct event *event; (event = deadline_queue_take_due(&engine->sorting, INFINITY));) {
    if (journal_part_of(event) != part) {
      deadline_queue_add(&kept, &event->item);
      continue;
    }
    record_end(engine->journal, event->record);
    event_release(event);
  }
  while (kept.count > 0) {
    deadline_queue_add(&engine->sorting, deadline_queue_take_due(&kept, INFINITY));
  }
  bytes_free(&kept.heap);
  for (struct deadline_item *item = engine->holds.head; item; item = item->later) {
    struct hold *hold = HOLD_OF(item, held);
    if (is_in_part(hold->first_record, part) || is_in_part(hold->interrupted_record, part)) engine_empty(engine, hold);
  }
}
