#include "rule/prefetch.h"

// Fewer keys than this stay in the caches.
enum { FEWEST_KEYS = 1024, LINE_BYTES = 64, WAIT_LINES = 8, EVENT_LINES = 4, INSTANCE_LINES = 3, STACK_LINES = 11 };

static void fetch(const void *block, size_t lines) {
  for (size_t line = 0; block && line < lines; line++) {
    __builtin_prefetch((const char *)block + line * LINE_BYTES);
  }
  // GCC drops the calls of a function that does nothing else.
  __asm__ volatile("");
}

// Another thread wrote the batch, or it has waited long in the sorter.
void prefetch_events(const struct timed_events *events, int32_t offset) {
  const struct batch *batch = events->batch;
  int32_t index = events->first + offset;
  fetch(&events->stamps[offset], 1);
  if (index + 14 < batch->count) fetch(&batch->events[index + 14], 1);
  if (index + 6 < batch->count) fetch(batch->packed + batch->events[index + 6].packed_start, EVENT_LINES);
}

void prefetch_bucket(const struct rule_state *rule, uint64_t hash) {
  if (rule->keys.count >= FEWEST_KEYS) fetch(&rule->keys.buckets[hash & (rule->keys.bucket_count - 1)], 1);
}

// Each step reads only what the one before has asked for, a few events earlier. A bucket's first entry is usually the
// key's own.
void prefetch_keys(const struct rule_state *rule, const uint64_t *hashes, uint32_t mask, uint32_t head) {
  if (rule->keys.count < FEWEST_KEYS) return;
  fetch(hash_table_find(&rule->keys, hashes[(head + 8) & mask]), 2);
  uint64_t hash = hashes[(head + 6) & mask];
  const struct key_state *key_state = (struct key_state *)hash_table_find(&rule->keys, hash);
  if (key_state) fetch(key_state->link.hash == hash ? (void *)key_state->oldest : key_state->link.next, 2);
  // A step further along the key's instances each time.
  for (int ahead = 4; ahead > 0; ahead--) {
    hash = hashes[(head + ahead) & mask];
    key_state = (struct key_state *)hash_table_find(&rule->keys, hash);
    if (!key_state || key_state->index || key_state->link.hash != hash) continue;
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
  fetch(instance->start, instance->first_wait ? EVENT_LINES + 2 : 2);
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
