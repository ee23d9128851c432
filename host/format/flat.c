#include "format/flat.h"

#include "format/margins.h"
#include "value/json_text.h"
#include "value/numeral.h"

enum { MOST_COMMA_NUMERAL_BYTES = 320 };

void flat_begin(struct flat *flat, size_t most_text_bytes) {
  flat->tag = PACKED_OBJECT;
  flat->fields.size = flat->texts.size = 0;
  flat->most_packed_bytes = 1 + sizeof(uint32_t);
  bytes_room(&flat->texts, most_text_bytes + 1);
}

void flat_free(struct flat *flat) {
  bytes_free(&flat->fields);
  bytes_free(&flat->texts);
  bytes_free(&flat->whole);
  keys_free(&flat->keys);
}

struct span flat_plain_newlines(struct flat *flat, struct span text) {
  if (!memmem(text.data, text.size, "\r\n", 2)) return text;
  char *to = flat_text_start(flat);
  for (size_t at = 0; at < text.size; at++) {
    if (text.data[at] != '\r' || at + 1 == text.size || text.data[at + 1] != '\n') *to++ = text.data[at];
  }
  return flat_keep_text(flat, to);
}

static size_t count_of(const struct flat *flat) {
  return flat->fields.size / sizeof(struct flat_field);
}

void flat_merge_repeats(struct flat *flat) {
  struct flat_field *fields = (struct flat_field *)flat->fields.data;
  keys_reset(&flat->keys, count_of(flat));
  for (size_t number = 0; number < count_of(flat); number++) {
    int32_t place = keys_find(&flat->keys, fields[number].name);
    fields[place == KEYS_ABSENT ? flat->keys.count : (uint32_t)place] = fields[number];
    if (place == KEYS_ABSENT) keys_add(&flat->keys, fields[number].name);
  }
  flat->fields.size = flat->keys.count * sizeof *fields;
}

// An id such as 12e3 is far more common than a number that is written so.
static bool is_numeral(struct span cell) {
  if (numeral_size(cell) != cell.size) return false;
  struct span rest = span_from(cell, *cell.data == '-');
  take_digits(&rest);
  return rest.size == 0 || *rest.data == '.' || !is_digit(rest.data[1]);
}

// The cell as a JSON number, which may be a copy in `room`. No data if it is none.
static inline struct span numeral_of(struct span cell, enum flat_type type, char room[MOST_COMMA_NUMERAL_BYTES]) {
  if (type == FLAT_TEXT || cell.size == 0 || !(is_digit(*cell.data) || *cell.data == '-')) return (struct span){0};
  const char *comma = type == FLAT_COMMA_CELL ? memchr(cell.data, ',', cell.size) : NULL;
  if (comma && cell.size <= MOST_COMMA_NUMERAL_BYTES) {
    memcpy(room, cell.data, cell.size);
    room[comma - cell.data] = '.';
    cell.data = room;
  }
  return is_numeral(cell) ? cell : (struct span){0};
}

bool flat_is_number(struct span cell, enum flat_type type) {
  char room[MOST_COMMA_NUMERAL_BYTES];
  return numeral_of(cell, type, room).data != NULL;
}

static char *put_value(char *to, const struct flat_field *field) {
  if (field->type == FLAT_PACKED) return packed_put(to, field->value.data, field->value.size);
  char room[MOST_COMMA_NUMERAL_BYTES];
  struct span numeral = numeral_of(field->value, field->type, room);
  char *end = numeral.data ? numeral_pack(to, numeral, NUMERAL_KEEP_ALL) : NULL;
  if (end) return end;
  *to = PACKED_STRING;
  return packed_put_text(to + 1, field->value);
}

bool flat_read(const struct flat *flat, struct span name, struct scalar *value) {
  const struct flat_field *field = (const struct flat_field *)flat->fields.data;
  size_t left = count_of(flat);
  for (; left > 0 && !span_equals(field->name, name); left--) {
    field++;
  }
  *value = (struct scalar){.kind = SCALAR_MISSING};
  if (left == 0 || field->type == FLAT_NULL) return true;
  if (field->type == FLAT_PACKED) return false;
  char room[MOST_COMMA_NUMERAL_BYTES];
  struct span numeral = numeral_of(field->value, field->type, room);
  if (!numeral.data) {
    *value = (struct scalar){.kind = SCALAR_STRING, .text = field->value};
    return true;
  }
  char packed[JSON_MOST_NUMBER_BYTES + NUMERAL_MOST_EXTRA_BYTES];
  if (numeral.size > JSON_MOST_NUMBER_BYTES || !numeral_pack(packed, numeral, NUMERAL_KEEP_LONG)) return false;
  *value = (struct scalar){.kind = SCALAR_NUMBER};
  memcpy(&value->number, packed + 1, sizeof value->number);
  return *packed == PACKED_NUMBER;
}

void flat_pack(struct flat *flat, const struct projection *projection, struct bytes *out) {
  struct flat_field *fields = (struct flat_field *)flat->fields.data;
  size_t count = count_of(flat);
  char *start = bytes_room(out, flat->most_packed_bytes);
  char *layout = start + 1 + sizeof(uint32_t);
  char *to = layout;
  for (struct flat_field *field = fields; field && field < fields + count; field++) {
    const struct projection *step = projection ? projection_find(projection, field->name) : NULL;
    if (step && !step->is_whole && field->type == FLAT_PACKED) {
      flat->whole.size = 0;
      flat_pack(flat, NULL, &flat->whole);
      projection_copy(projection, (struct span){flat->whole.data, flat->whole.size}, out);
      return;
    }
    field->is_packed = !projection || (step && step->is_whole);
    if (field->is_packed) to = packed_put_key(to, field->name, field->type == FLAT_NULL);
  }
  *start = (char)flat->tag;
  packed_put_count(start + 1, to - layout);
  for (const struct flat_field *field = fields; field && field < fields + count; field++) {
    if (field->is_packed && field->type != FLAT_NULL) to = put_value(to, field);
  }
  out->size = to - out->data;
}
