// Asks the processor for memory shortly before the engine needs it. With many keys, little of a key or an instance is
// still in its caches when the next event or deadline comes, and waiting for each part in turn would take most of the
// time. Nothing here changes a result.
#pragma once

#include "rule/watch.h"
#include "stream/batch.h"

enum { FORESIGHT_EVENTS = 16 };

// The hashes of the keys of the events to come, by their places in the batch. A zeroed one is ready.
struct foresight {
  uint64_t hashes[FORESIGHT_EVENTS];
};

// The event at `place` is about to be taken.
void foresee_events(struct foresight *foresight, const struct watch *watch, struct fields *fields,
                    const struct batch *batch, int32_t place);
// The instance may soon be resumed: first these Lua objects, and a little later what they point to.
void foresee_heads(const struct instance *instance);
void foresee_bodies(const struct instance *instance);
// A deadline has been taken off the agenda, which holds instances.
void foresee_deadlines(const struct agenda *deadlines);
