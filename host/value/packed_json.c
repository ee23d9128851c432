#include "value/packed_json.h"

#include <math.h>

#include "value/field_names.h"
#include "value/json_output.h"
#include "value/json_tokens.h"
#include "value/skip.h"

// As put_string. Thanks to the padding it takes no branch on the size of a short text, which is hard to predict.
static inline __attribute__((always_inline)) char *put_text(char *to, struct span text) {
  for (size_t at = 0;; at += SHORT_BYTES) {
    memcpy(to + 1 + at, text.data + at, SHORT_BYTES);
    int count = count_plain_ascii(text.data + at);
    if (at + count >= text.size) break;
    if (count < SHORT_BYTES) return put_special_string(to, text);
  }
  to[0] = to[text.size + 1] = '"';
  return to + text.size + 2;
}

// Each of these takes its value from the front of `rest`, and returns the end of the text, or NULL. The room is there.
static char *put_table(char *to, uint8_t tag, struct span *rest, int depth);

static char *put_other(char *to, uint8_t tag, struct span *rest, int depth) {
  struct span text = {"", 0};
  double number = 0;
  uint64_t bits = 0;
  switch (tag) {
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

static inline __attribute__((always_inline)) char *put_value(char *to, struct span *rest, int depth) {
  uint8_t tag = packed_next_tag(rest);
  if (tag != PACKED_STRING) return put_other(to, tag, rest, depth);
  struct span text;
  return packed_take_text(rest, &text) ? put_text(to, text) : NULL;
}

static inline __attribute__((always_inline)) char *put_member(char *to, struct span key, bool is_null,
                                                              struct span *rest, int depth) {
  to = put_text(to, key);
  if (!to) return NULL;
  *to++ = ':';
  return is_null ? stpcpy(to, "null") : put_value(to, rest, depth);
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
    to = put_member(to, key, is_null, rest, depth);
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

char *packed_json_put_members(char *to, struct span *layout, struct span *values, const struct field_names *names) {
  struct span key;
  bool is_null = false;
  for (struct span rest = *layout; packed_take_key(&rest, &key, &is_null) && field_names_find(names, key) < 0;) {
    to = put_member(to, key, is_null, values, 1);
    if (!to) return NULL;
    *to++ = ',';
    *layout = rest;
  }
  return to;
}

enum { MOST_TEMPLATE_FIELDS = 16, PIECE_BYTES = 32 };

// Neighbouring rows tend to have the same keys, and many of the same numbers.
struct template {
  struct span head; // the tag and the layout; no data if there is none
  int count;
  struct template_field {
    char key[PIECE_BYTES]; // with the comma or brace before it, and its colon
    size_t key_size;
    uint64_t bits; // of the last number
    struct span text;
  } fields[MOST_TEMPLATE_FIELDS];
};

// For a value that has been written, so that its keys are known to be sound.
static void learn(struct template *template, struct span value) {
  struct span rest = value;
  struct span layout = {0};
  if (packed_has_layout(packed_next_tag(&rest))) packed_take_span(&rest, packed_next_count(&rest), &layout);
  template->head = (struct span){0};
  template->count = 0;
  struct span key;
  for (bool is_null = false; packed_take_key(&layout, &key, &is_null); template->count++) {
    if (is_null || template->count == MOST_TEMPLATE_FIELDS || key.size + sizeof ",\"\":" > PIECE_BYTES) return;
    struct template_field *field = &template->fields[template->count];
    *field = (struct template_field){.key = {template->count == 0 ? '{' : ',', '"'}, .key_size = key.size + 4};
    if (!copy_if_plain(field->key + 2, key)) return;
    packed_put(field->key + 2 + key.size, "\":", 2);
  }
  if (template->count > 0) template->head = (struct span){value.data, value.size - rest.size};
}

static inline char *put_like(char *to, struct template *template, struct span *rest) {
  *rest = span_from(*rest, template->head.size);
  for (struct template_field *field = template->fields; to && field < template->fields + template->count; field++) {
    to = (char *)memcpy(to, field->key, PIECE_BYTES) + field->key_size;
    uint64_t bits = *rest->data == PACKED_NUMBER ? packed_word_at(rest->data + 1, sizeof bits) : 0;
    char *start = to;
    if (bits == 0) {
      to = put_value(to, rest, 1);
    } else if (bits == field->bits) {
      to = (char *)memmove(to, field->text.data, PIECE_BYTES) + field->text.size;
      *rest = span_from(*rest, 1 + sizeof bits);
    } else if ((to = put_value(to, rest, 1))) {
      field->bits = bits;
      field->text = (struct span){start, to - start};
    }
  }
  if (to) *to++ = '}';
  return to;
}

int32_t packed_json_write_lines(struct span packed, struct bytes *out) {
  char *to = bytes_room(out, packed.size * PACKED_JSON_MOST_GROWTH + 2 * PIECE_BYTES);
  struct template template;
  template.head = (struct span){0};
  int32_t count = 0;
  for (; packed.size > 0; count++) {
    struct span value = packed;
    bool is_like = template.head.data && template.head.size < packed.size &&
                   span_equals(template.head, (struct span){packed.data, template.head.size});
    to = is_like ? put_like(to, &template, &packed) : put_value(to, &packed, 0);
    if (!to) break;
    if (!is_like) learn(&template, value);
    *to++ = '\n';
    out->size = to - out->data;
  }
  return count;
}
