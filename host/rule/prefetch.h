// Asks the processor for memory shortly before the engine needs it. With many keys, little of a key or an instance is
// still in its caches when the next event or deadline comes, and waiting for each part in turn would take most of the
// time. Nothing here changes a result.
#pragma once

#include "rule/rule_state.h"
#include "stream/batch.h"

enum { PREFETCH_EVENTS = 16 };

// The hashes of the keys of the events to come, by their places in the batch. A zeroed one is ready.
struct prefetch {
  uint64_t hashes[PREFETCH_EVENTS];
};

// The event at `place` is about to be taken.
void prefetch_events(struct prefetch *prefetch, const struct rule_state *rule, struct fields *fields,
                     const struct batch *batch, int32_t place);
// For an instance that may soon be resumed: the first fetches its Lua objects, and the second what those point to.
void prefetch_instance(const struct instance *instance);
void prefetch_instance_contents(const struct instance *instance);
// A deadline has been taken from the queue, whose items are instances.
void prefetch_deadlines(const struct deadline_queue *deadlines);
