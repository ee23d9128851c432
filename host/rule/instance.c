// Adds, schedules and removes an engine's instances. See rule/engine.h.
#include <math.h>

#include "base/counter.h"
#include "cell/heap.h"
#include "rule/engine.h"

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
  if (!is_empty || engine->slots.size < ENGINE_KEPT_BYTES) return;
  bytes_free(&engine->slots);
  bytes_free(&engine->free_slots);
}

void engine_queue_deadline(struct engine *engine, struct instance *instance) {
  struct deadline_queue *usual = instance->item.due == INFINITY ? &engine->unlimited : &engine->deadlines;
  deadline_queue_add(instance->key_state->hold ? &instance->key_state->hold->deadlines : usual, &instance->item);
}

void engine_schedule(struct engine *engine, struct instance *instance) {
  instance->now = instance->wait->now;
  if (!instance->item.queue || instance->item.due != instance->wait->due) {
    deadline_queue_remove(&instance->item);
    instance->item.due = instance->wait->due;
    engine_queue_deadline(engine, instance);
  }
  key_state_reindex(instance);
  if (engine->rule_count > 1) router_learn(&engine->router, instance->key_state->rule, instance->wait);
}

void engine_end_wait(struct instance *instance) {
  deadline_queue_remove(&instance->item);
  wait_free(instance->wait);
  event_release(instance->offered);
  first_wait_release(instance->first_wait);
  instance->wait = NULL;
  instance->offered = NULL;
  instance->first_wait = NULL;
}

void engine_free_unused_key(struct engine *engine, struct key_state *key_state) {
  if (key_state->count == 0 && !key_state->hold && key_state != engine->dispatch.key_state) key_state_free(key_state);
}

struct instance *engine_add(struct engine *engine, struct key_state *key_state, uint64_t number, double now) {
  struct instance *instance = heap_block_new(sizeof *instance);
  *instance = (struct instance){.item.number = number, .now = now};
  give_slot(engine, instance);
  key_state_add(key_state, instance);
  key_state->is_exclusive = key_state->rule->overlap == OVERLAP_OLDEST || key_state->rule->overlap == OVERLAP_UNIQUE;
  if (!key_state->rule->has_started) counter_add(key_state->rule->total_live + 1, 1);
  key_state->rule->has_started = true;
  ++*key_state->rule->starts;
  ++*key_state->rule->live;
  return instance;
}

bool engine_start_dormant(struct engine *engine, const struct step *step, struct first_wait *first_wait) {
  struct instance *instance = step->instance;
  instance->wait = first_wait_begin(first_wait, &engine->fields, instance->now);
  if (!instance->wait) return false;
  instance->first_wait = first_wait;
  instance->first_wait->references++;
  instance->start = event_retain(step->event);
  engine_schedule(engine, instance);
  return true;
}

void engine_remove(struct engine *engine, struct instance *instance) {
  record_end(instance->record);
  event_release(instance->start);
  engine_end_wait(instance);
  key_state_remove(instance);
  free_slot(engine, instance->slot);
  engine_free_unused_key(engine, instance->key_state);
  heap_block_free(instance, sizeof *instance);
}
