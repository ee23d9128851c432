#include "value/skip.h"

// Moves past the start of a value, and gives how many values follow as its parts.
static size_t skip_start(struct span *rest) {
  uint8_t tag = packed_next_tag(rest);
  struct span skipped = {0};
  if (tag == PACKED_STRING || tag == PACKED_OPAQUE) {
    packed_take_text(rest, &skipped);
    if (tag == PACKED_OPAQUE) packed_take_text(rest, &skipped);
  } else if (tag == PACKED_NUMBER || tag == PACKED_INT64 || tag == PACKED_UINT64 || tag == PACKED_SPELLED) {
    packed_take_span(rest, sizeof(double), &skipped);
    if (tag == PACKED_SPELLED) packed_take_text(rest, &skipped);
  } else if (tag == PACKED_ARRAY || tag == PACKED_LIST || tag == PACKED_MIXED) {
    return tag == PACKED_MIXED ? 1 + 2 * (size_t)packed_next_count(rest) : packed_next_count(rest);
  } else if (packed_has_layout(tag)) {
    packed_take_span(rest, packed_next_count(rest), &skipped);
    size_t parts = 0;
    struct span key;
    for (bool is_null = false; packed_take_key(&skipped, &key, &is_null);) {
      parts += !is_null;
    }
    return parts;
  }
  return 0;
}

void packed_skip_values(struct span *rest, size_t count) {
  for (; count > 0; count--) {
    count += skip_start(rest);
  }
}
