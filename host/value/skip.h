// Moves through packed values that are known to be sound, without building them.
#pragma once

#include "value/packed.h"

static inline uint8_t packed_next_tag(struct span *rest) {
  uint8_t tag = PACKED_NIL;
  packed_take(rest, &tag, 1);
  return tag;
}

static inline uint32_t packed_next_count(struct span *rest) {
  uint32_t count = 0;
  packed_take_count(rest, &count);
  return count;
}

static inline bool packed_has_layout(uint8_t tag) {
  return tag == PACKED_OBJECT || tag == PACKED_RECORD || tag == PACKED_ERROR;
}

void packed_skip_values(struct span *rest, size_t count);

static inline void packed_skip_value(struct span *rest) {
  struct span skipped;
  uint8_t tag = rest->size > 1 ? (uint8_t)rest->data[0] : (uint8_t)PACKED_NIL;
  if (tag == PACKED_NUMBER) {
    packed_take_span(rest, 1 + sizeof(double), &skipped);
  } else if (tag == PACKED_STRING && (uint8_t)rest->data[1] < PACKED_LONG_SIZE) {
    packed_take_span(rest, 2 + (uint8_t)rest->data[1], &skipped);
  } else {
    packed_skip_values(rest, 1);
  }
}
