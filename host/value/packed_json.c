#include "value/packed_json.h"

#include <math.h>

#include "value/json_output.h"
#include "value/skip.h"

// Each of these takes its value from the front of `rest`, and returns the end of the text, or NULL. The room is there.
static char *put_table(char *to, uint8_t tag, struct span *rest, int depth);

static inline char *put_value(char *to, struct span *rest, int depth) {
  uint8_t tag = packed_next_tag(rest);
  struct span text = {"", 0};
  double number = 0;
  uint64_t bits = 0;
  switch (tag) {
  case PACKED_STRING:
    packed_take_text(rest, &text);
    return put_string(to, text);
  case PACKED_NUMBER:
    packed_take(rest, &number, sizeof number);
    return isfinite(number) ? json_put_number(to, number) : NULL;
  case PACKED_SPELLED:
    packed_take(rest, &number, sizeof number);
    packed_take_text(rest, &text);
    return packed_put(to, text.data, text.size);
  case PACKED_INT64:
  case PACKED_UINT64:
    packed_take(rest, &bits, sizeof bits);
    return json_put_integer(to, bits, tag == PACKED_INT64);
  case PACKED_FALSE:
  case PACKED_TRUE:
  case PACKED_NULL:
    return stpcpy(to, tag == PACKED_NULL ? "null" : tag == PACKED_TRUE ? "true" : "false");
  default:
    return depth < JSON_MOST_DEPTH ? put_table(to, tag, rest, depth + 1) : NULL;
  }
}

static inline bool precedes(struct span one, struct span other) {
  if (one.size > 0 && other.size > 0 && *one.data != *other.data) return (uint8_t)*one.data < (uint8_t)*other.data;
  int order = memcmp(one.data, other.data, one.size < other.size ? one.size : other.size);
  return order < 0 || (order == 0 && one.size < other.size);
}

static char *put_object(char *to, bool must_be_sorted, struct span *rest, int depth) {
  struct span layout = {0};
  packed_take_span(rest, packed_next_count(rest), &layout);
  struct span key;
  struct span before = {0};
  *to++ = '{';
  for (bool is_null = false; packed_take_key(&layout, &key, &is_null); before = key) {
    if (before.data && must_be_sorted && !precedes(before, key)) return NULL;
    if (before.data) *to++ = ',';
    to = put_string(to, key);
    if (!to) return NULL;
    *to++ = ':';
    to = is_null ? stpcpy(to, "null") : put_value(to, rest, depth);
    if (!to) return NULL;
  }
  *to = '}';
  return to + 1;
}

static char *put_table(char *to, uint8_t tag, struct span *rest, int depth) {
  if (tag == PACKED_OBJECT || tag == PACKED_RECORD) return put_object(to, tag == PACKED_RECORD, rest, depth);
  uint32_t count = packed_next_count(rest);
  if (tag != PACKED_ARRAY && (tag != PACKED_LIST || count == 0)) return NULL;
  *to++ = '[';
  for (uint32_t index = 0; to && index < count; index++) {
    if (index > 0) *to++ = ',';
    to = put_value(to, rest, depth);
  }
  if (to) *to++ = ']';
  return to;
}

bool packed_json_write(struct span packed, struct bytes *out) {
  // No byte grows more than the one of an empty key whose value is null.
  char *end = put_value(bytes_room(out, packed.size * sizeof "\"\":null," + JSON_MOST_NUMBER_BYTES), &packed, 0);
  if (end) out->size = end - out->data;
  return end != NULL;
}
