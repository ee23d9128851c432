// Asks the processor for memory shortly before the engine needs it. With many keys, little of a key or an instance is
// still in its caches when the next event or deadline comes, and waiting for each part in turn would take most of the
// time. Nothing here changes a result.
#pragma once

#include "rule/rule_state.h"
#include "stream/batch.h"
#include "stream/time.h"

// How many events ahead the first prefetch is made.
enum { PREFETCH_EVENTS = 11 };

// The stamp of the event at that offset, and the events that follow it.
void prefetch_events(const struct timed_events *events, int32_t offset);
// The bucket of a key that is PREFETCH_EVENTS events ahead.
void prefetch_bucket(const struct rule_state *rule, uint64_t hash);
// The state of the keys of the next events. Their hashes are in a ring, from `head & mask` on.
void prefetch_keys(const struct rule_state *rule, const uint64_t *hashes, uint32_t mask, uint32_t head);
// For an instance that may soon be resumed: the first fetches its Lua objects, and the second what those point to.
void prefetch_instance(const struct instance *instance);
void prefetch_instance_contents(const struct instance *instance);
// A deadline has been taken from the queue, whose items are instances.
void prefetch_deadlines(const struct deadline_queue *deadlines);
