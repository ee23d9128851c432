// One timed event as bytes, which is how the sorter's file and the store hold it: a head, the packed event, and its
// packed id. A change to the head needs a new format of the store.
#pragma once

#include "base/bytes.h"
#include "stream/batch.h"
#include "stream/time.h"
#include "value/packed.h"

struct time_record_head {
  struct time_stamp stamp;
  double line;
  uint32_t packed_size;
  uint32_t id_size;
};

struct time_record {
  struct time_record_head head;
  const char *packed;
  const char *id;
};

static inline struct time_record time_record_of(const struct batch *batch, int32_t index, bool has_ids,
                                                struct time_stamp stamp) {
  const struct batch_event *event = &batch->events[index];
  uint32_t id_size = has_ids ? event->text_size : 0;
  return (struct time_record){
      .head = {stamp, event->line, event[1].packed_start - event->packed_start, id_size},
      .packed = batch->packed + event->packed_start,
      .id = id_size > 0 ? batch->text + event->text_start : NULL,
  };
}

static inline struct time_record time_record_at(const struct timed_events *events, int32_t place) {
  return time_record_of(events->batch, events->first + place, events->has_ids, events->stamps[place]);
}

static inline void time_record_write(struct bytes *to, const struct time_record *record) {
  bytes_append(to, &record->head, sizeof record->head);
  bytes_append(to, record->packed, record->head.packed_size);
  bytes_append(to, record->id, record->head.id_size);
}

// False if `rest` is too short.
static inline bool time_record_take(struct span *rest, struct time_record *record) {
  struct span body;
  if (!packed_take(rest, &record->head, sizeof record->head)) return false;
  if (!packed_take_span(rest, (size_t)record->head.packed_size + record->head.id_size, &body)) return false;
  record->packed = body.data;
  record->id = body.data + record->head.packed_size;
  return true;
}
