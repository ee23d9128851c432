#include "rule/prefetch.h"

// Fewer keys than this stay in the caches.
enum { FEWEST_KEYS = 64, LINE_BYTES = 64, WAIT_LINES = 8, EVENT_LINES = 4, INSTANCE_LINES = 3, STACK_LINES = 11 };

static void fetch(const void *block, size_t lines) {
  for (size_t line = 0; block && line < lines; line++) {
    __builtin_prefetch((const char *)block + line * LINE_BYTES);
  }
  // GCC drops the calls of a function that does nothing else.
  __asm__ volatile("");
}

// The first entry in the bucket of the event's key, which is usually that key's state.
static const struct key_state *first_key_state(const struct prefetch *prefetch, const struct rule_state *rule,
                                               int32_t place) {
  return (struct key_state *)hash_table_find(&rule->keys, prefetch->hashes[place % PREFETCH_EVENTS]);
}

static bool is_expected(const struct prefetch *prefetch, const struct key_state *key_state, int32_t place) {
  return key_state->link.hash == prefetch->hashes[place % PREFETCH_EVENTS];
}

// Each step reads only what the one before has asked for, a few events earlier.
void prefetch_events(struct prefetch *prefetch, const struct rule_state *rule, struct fields *fields,
                     const struct batch *batch, int32_t place) {
  // Another thread wrote the batch.
  if (place + 24 < batch->count) fetch(&batch->events[place + 24], 1);
  if (place + 16 < batch->count) fetch(batch->packed + batch->events[place + 16].packed_start, EVENT_LINES);
  if (rule->keys.count < FEWEST_KEYS || rule->key_source != KEY_FIELD) return;
  if (place + 10 < batch->count) {
    const struct batch_event *event = &batch->events[place + 10];
    struct span packed = {batch->packed + event->packed_start, event[1].packed_start - event->packed_start};
    struct scalar key = fields_peek(fields, rule->key_field, packed);
    uint64_t hash = prefetch->hashes[(place + 10) % PREFETCH_EVENTS] = scalar_hash(&key);
    fetch(&rule->keys.buckets[hash & (rule->keys.bucket_count - 1)], 1);
  }
  fetch(first_key_state(prefetch, rule, place + 8), 2);
  const struct key_state *key_state = first_key_state(prefetch, rule, place + 6);
  if (key_state)
    fetch(is_expected(prefetch, key_state, place + 6) ? (void *)key_state->oldest : key_state->link.next, 2);
  // A step further along the key's instances each time.
  for (int ahead = 4; ahead > 0; ahead--) {
    key_state = first_key_state(prefetch, rule, place + ahead);
    if (!key_state || key_state->index || !is_expected(prefetch, key_state, place + ahead)) continue;
    const struct instance *instance = key_state->oldest;
    for (int passed = ahead; instance && passed < 4; passed++) {
      instance = instance->younger;
    }
    if (!instance) continue;
    fetch(instance->younger, 2);
    fetch(instance->wait, WAIT_LINES);
  }
}

static void prefetch_trace(const struct instance *instance) {
  if (instance->wait && instance->wait->trace_count > 0) fetch(instance->wait->trace[0], EVENT_LINES + 1);
}

static void prefetch_objects(const struct instance *instance) {
  fetch(instance->start, EVENT_LINES + 2);
  fetch(instance->coroutine, 2);
  for (int number = 0; number < INSTANCE_OBJECTS; number++) {
    fetch(instance->objects[number], 2);
  }
}

void prefetch_instance(const struct instance *instance) {
  prefetch_objects(instance);
  prefetch_trace(instance);
}

// In LuaJIT the sixth word of a table, a closure with upvalues or a coroutine points to its fields, its first upvalue
// or the top of its stack. Were it otherwise, these would only be useless hints.
static const char *body_of(const void *object) {
  const char *body = NULL;
  if (object) memcpy((void *)&body, (const char *)object + 5 * sizeof body, sizeof body);
  return body;
}

void prefetch_instance_contents(const struct instance *instance) {
  if (instance->coroutine) fetch(body_of(instance->coroutine) - STACK_LINES / 2 * LINE_BYTES, STACK_LINES);
  for (int number = 0; number < INSTANCE_OBJECTS; number++) {
    fetch(body_of(instance->objects[number]), INSTANCE_OBJECTS + 1 - number);
  }
}

void prefetch_deadlines(const struct deadline_queue *deadlines) {
  const struct instance *next = (struct instance *)deadlines->head;
  const struct instance *second = next ? (struct instance *)next->item.later : NULL;
  if (!second) return;
  fetch(second->item.later, INSTANCE_LINES);
  fetch(second->wait, WAIT_LINES);
  fetch(second->key_state, 2);
  prefetch_objects(second);
  prefetch_trace(next);
  prefetch_instance_contents(next);
  fetch(next->key_state->link.from, 1);
  fetch(next->key_state->link.next, 1);
  fetch(next->younger, 2);
}
