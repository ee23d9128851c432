// Reads the actors' figures from outside their cells, which may be stuck. Always call it from the same thread.
//
// It holds the tree's lock for a few thousand actors at a time, so that a million of them hold no spawn up for long.
// Actors come and go meanwhile, so the picture is not of one instant.
#pragma once

#include <cJSON.h>

#include "actor/tree.h"
#include "base/metrics.h"

#include "actor/stats_ffi.h"

// Sets the gauges of each behaviour's live actors and queued messages, and its count of those handled.
void actor_stats_measure(struct tree *tree, struct metrics *metrics);

// Release these lists with cJSON_Delete. An actor in them is `{ path, behaviour, cell, queued }`.

// Parents before their children. Of one parent's children it gives `most_alike` of each behaviour, and for the rest
// `{ path, behaviour, more }` with the parent's path.
cJSON *actor_stats_list(struct tree *tree, int most_alike);
// The actors with the fullest mailboxes, and those that have handled most since the last call, with their `rate` a
// second. That is estimated from each cell's latest messages.
cJSON *actor_stats_busiest(struct tree *tree);
