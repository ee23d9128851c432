#include "stream/batch.h"
#include "value/key_reader.h"

#include "stream/lanes_ffi.h"

static uint64_t hash_of(struct key_reader *reader, const struct batch *batch, int32_t index) {
  if (batch->events[index].is_skipped || batch->events[index].is_broken) return 0;
  const struct scalar *key = key_reader_read(reader, batch_packed(batch, index));
  return key->kind == SCALAR_MISSING || key->kind == SCALAR_OTHER ? 0 : scalar_hash(key);
}

void lanes_choose(struct key_reader *reader, const struct batch *batch, int32_t first, int32_t count,
                  int32_t lane_count, int32_t *lanes) {
  for (int32_t number = 0; number < count; number++) {
    uint64_t hash = hash_of(reader, batch, first + number);
    lanes[number] = (int32_t)((hash >> 32) * (uint64_t)lane_count >> 32);
  }
}

void lanes_sort(const int32_t *lanes, int32_t count, int32_t lane_count, int32_t *order, int32_t *starts) {
  memset(starts, 0, (lane_count + 1) * sizeof *starts);
  for (int32_t number = 0; number < count; number++) {
    starts[lanes[number]]++;
  }
  for (int32_t lane = 1; lane <= lane_count; lane++) {
    starts[lane] += starts[lane - 1];
  }
  // Each lane is filled from its end, which leaves `starts` at its beginning.
  for (int32_t number = count - 1; number >= 0; number--) {
    order[--starts[lanes[number]]] = number;
  }
}
