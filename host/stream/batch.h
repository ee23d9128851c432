// Cutting a batch keeps the stream's order and is quick. Parsing it is the slow part, which threads can share out.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "stream/batch_ffi.h"
#include "value/packed.h"

struct decoder;

static inline struct span batch_packed(const struct batch *batch, int32_t index) {
  const struct batch_event *event = &batch->events[index];
  return (struct span){batch->packed + event->packed_start, event[1].packed_start - event->packed_start};
}

// Takes the next events that the decoder has whole. NULL if there is none, and no new refusal either.
struct batch *batch_cut(struct decoder *decoder);
// The selection may be NULL.
void batch_parse(struct batch *batch, const struct selection *selection);
// A batch with the packed values and the lines of the events `first + picked[0]` and so on, and nothing else of theirs.
struct batch *batch_copy_values(const struct batch *batch, int32_t first, const int32_t *picked, int32_t count);
// About how much memory it has once it is parsed.
size_t batch_weight(const struct batch *batch);
