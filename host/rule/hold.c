// What is set aside for a key while one of its instances is calling out. See rule/engine.h.
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "rule/engine.h"

struct event *engine_own_event(struct engine *engine) {
  if (engine->dispatch.event == &engine->borrowed) {
    engine->current = event_retain(&engine->borrowed);
    engine->dispatch.event = event_retain(engine->current);
  }
  return engine->dispatch.event;
}

// NULL if the dispatch has no work left, as is the case once an instance of the key has become exclusive.
static struct record *record_dispatch(struct journal *journal, const struct dispatch *dispatch) {
  // An instance that the event replaces is undoing its steps. All have seen the event, and it has yet to start one.
  if (journal && dispatch->stage == DISPATCH_START) {
    return record_new(journal, dispatch->rule->number, RECORD_HELD, dispatch->event,
                      dispatch->key_state->youngest->item.number);
  }
  if (!journal || dispatch->stage != DISPATCH_OFFER || dispatch->key_state->was_exclusive) return NULL;
  const struct instance *caller = ((struct candidate *)dispatch->found.data)[dispatch->offered - 1].item;
  return record_new(journal, dispatch->rule->number, RECORD_HELD, dispatch->event, caller->item.number);
}

void engine_begin_call(struct engine *engine, struct key_state *key_state, double now) {
  struct hold *hold = key_state->hold;
  if (!hold) {
    hold = key_state->hold = memory_new(sizeof *hold);
    hold->key_state = key_state;
    deadline_queue_add(&engine->holds, &hold->held);
    engine->held++;
    if (key_state->rule->held_keys++ == 0) router_update(&engine->router, key_state->rule);
  }
  if (hold->calls++ == 0 || now < hold->call.due) {
    deadline_queue_remove(&hold->call);
    hold->call.due = now < INFINITY ? now : engine->latest;
    deadline_queue_add(&engine->calls, &hold->call);
  }
  deadline_queue_remove(&hold->ready);
  if (engine->dispatch.key_state != key_state) return;
  engine_own_event(engine);
  hold->interrupted_record = record_dispatch(engine->journal, &engine->dispatch);
  hold->interrupted = engine->dispatch;
  engine->dispatch = (struct dispatch){0};
}

void engine_end_call(struct engine *engine, struct key_state *key_state) {
  if (--key_state->hold->calls == 0) deadline_queue_add(&engine->ready_holds, &key_state->hold->ready);
}

void engine_set_aside(struct engine *engine, struct hold *hold, struct event *event, uint64_t seen_to) {
  struct event *kept = event_retain(event);
  bytes_append(&hold->backlog, &kept, sizeof(void *));
  engine->held++;
  if (!engine->journal || !event->packed.data) return;
  struct record *record = record_new(engine->journal, hold->key_state->rule->number, RECORD_HELD, kept, seen_to);
  *(hold->first_record ? &hold->last_record->next_held : &hold->first_record) = record;
  hold->last_record = record;
}

struct event *hold_first(const struct hold *hold) {
  return hold->taken < hold->backlog.size ? *(struct event **)(hold->backlog.data + hold->taken) : NULL;
}

uint64_t engine_take_first(struct engine *engine, struct hold *hold) {
  struct record *record = hold_first(hold)->packed.data ? hold->first_record : NULL;
  uint64_t seen_to = record ? record->number : 0;
  if (record) hold->first_record = record->next_held;
  record_end(record);
  engine->held--;
  if (hold->before_retirement > 0) hold->before_retirement--;
  hold->taken += sizeof(void *);
  if (2 * hold->taken < hold->backlog.size) return seen_to;
  hold->backlog.size -= hold->taken;
  memmove(hold->backlog.data, hold->backlog.data + hold->taken, hold->backlog.size);
  hold->taken = 0;
  return seen_to;
}

void engine_retire(struct engine *engine, struct rule_state *rule) {
  if (rule->is_retired) return;
  rule->is_retired = true;
  if (engine->dispatch.stage != DISPATCH_OVER && engine->dispatch.rule == rule)
    engine->dispatch.predates_retirement = true;
  for (struct deadline_item *item = engine->holds.head; item; item = item->later) {
    struct hold *hold = HOLD_OF(item, held);
    if (hold->key_state->rule != rule) continue;
    hold->before_retirement = (hold->backlog.size - hold->taken) / sizeof(void *);
    hold->interrupted.predates_retirement = true;
  }
}

void engine_empty(struct engine *engine, struct hold *hold) {
  record_end(hold->interrupted_record);
  event_release(hold->interrupted.event);
  bytes_free(&hold->interrupted.found);
  hold->interrupted_record = NULL;
  hold->interrupted = (struct dispatch){0};
  for (struct event *event; (event = hold_first(hold));) {
    engine_take_first(engine, hold);
    event_release(event);
  }
}

void engine_release_hold(struct engine *engine, struct hold *hold) {
  struct key_state *key_state = hold->key_state;
  key_state->hold = NULL;
  while (hold->deadlines.count > 0) {
    engine_queue_deadline(engine, deadline_queue_take_due(&hold->deadlines, INFINITY));
  }
  if (--key_state->rule->held_keys == 0) router_update(&engine->router, key_state->rule);
  engine->held--;
  deadline_queue_remove(&hold->held);
  deadline_queue_remove(&hold->call);
  deadline_queue_remove(&hold->ready);
  bytes_free(&hold->backlog);
  free(hold);
  engine_free_unused_key(engine, key_state);
}
