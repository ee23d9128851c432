#include <stdlib.h>

#include "base/memory.h"
#include "stream/batch.h"
#include "stream/lanes_ffi.h"
#include "value/fields.h"

struct key_reader {
  struct fields fields;
  int field;
};

struct key_reader *key_reader_new(const char **paths, int32_t count) {
  struct key_reader *reader = memory_new(sizeof *reader);
  int parts[FIELDS_MOST_KEY_PARTS] = {FIELD_NONE};
  bool fits = true;
  for (int32_t number = 0; number < count; number++) {
    parts[number] = fields_path(&reader->fields, FIELD_NONE, (struct span){paths[number], strlen(paths[number])});
    fits &= parts[number] != FIELD_NONE;
  }
  reader->field = count > 1 && fits ? fields_key(&reader->fields, parts, count) : parts[0];
  return reader;
}

void key_reader_free(struct key_reader *reader) {
  fields_free(&reader->fields);
  free(reader);
}

static struct span packed_of(const struct batch *batch, const struct batch_event *event) {
  return (struct span){batch->packed + event->packed_start, event[1].packed_start - event->packed_start};
}

static uint64_t hash_of(struct key_reader *reader, const struct batch *batch, const struct batch_event *event) {
  if (event->is_skipped || event->is_broken || reader->field == FIELD_NONE) return 0;
  fields_look_at(&reader->fields, packed_of(batch, event));
  const struct scalar *key = fields_value(&reader->fields, reader->field);
  return key->kind == SCALAR_MISSING || key->kind == SCALAR_OTHER ? 0 : scalar_hash(key);
}

void lanes_choose(struct key_reader *reader, const struct batch *batch, int32_t first, int32_t count,
                  int32_t lane_count, int32_t *lanes) {
  for (int32_t number = 0; number < count; number++) {
    uint64_t hash = hash_of(reader, batch, &batch->events[first + number]);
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
