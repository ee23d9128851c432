// An event that is a list of named values, as all formats but JSON give. A value stays text until it is packed, so one
// that a selection does not want costs nothing more. One thread at a time.
#pragma once

#include "value/keys.h"
#include "value/projection.h"
#include "value/scalar.h"

enum flat_type {
  FLAT_NULL,
  FLAT_TEXT,
  FLAT_CELL,       // null if it is empty, a number if it is written as one, and otherwise text
  FLAT_COMMA_CELL, // the same, where a number may have a decimal comma
  FLAT_PACKED,
};

struct flat_field {
  struct span name;
  struct span value;
  enum flat_type type;
  bool is_packed; // by the flat_pack in progress
};

// A zeroed one is ready for flat_begin.
struct flat {
  enum packed_tag tag;
  struct bytes fields;
  struct bytes texts; // values that are not as they were written
  size_t most_packed_bytes;
  struct keys keys;
  struct bytes whole;
};

// Forgets the last event. The values that are rewritten for this one may take `most_text_bytes` in all.
void flat_begin(struct flat *flat, size_t most_text_bytes);
void flat_free(struct flat *flat);

static inline void flat_add(struct flat *flat, struct span name, struct span value, enum flat_type type) {
  enum { MOST_EXTRA_BYTES = 32 };
  if (value.size == 0 && (type == FLAT_CELL || type == FLAT_COMMA_CELL)) type = FLAT_NULL;
  *(struct flat_field *)bytes_room(&flat->fields, sizeof(struct flat_field)) =
      (struct flat_field){name, value, type, false};
  flat->fields.size += sizeof(struct flat_field);
  flat->most_packed_bytes += name.size + value.size + MOST_EXTRA_BYTES;
}

// Adds a value of a log line, in which a dash or nothing stands for null.
static inline void flat_add_logged(struct flat *flat, const char *name, struct span value, enum flat_type type) {
  bool is_null = value.size == 0 || (value.size == 1 && *value.data == '-');
  flat_add(flat, span_of_string(name), value, is_null ? FLAT_NULL : type);
}

// Where to write a rewritten value, and then how to keep it.
static inline char *flat_text_start(const struct flat *flat) {
  return flat->texts.data + flat->texts.size;
}

static inline struct span flat_keep_text(struct flat *flat, const char *end) {
  struct span text = {flat_text_start(flat), end - flat_text_start(flat)};
  flat->texts.size += text.size;
  return text;
}

// Keeps a copy of the text in which each CRLF is a newline alone, if it has any.
struct span flat_plain_newlines(struct flat *flat, struct span text);

// Of fields with one name, the first gives the place and the last the value.
void flat_merge_repeats(struct flat *flat);
void flat_pack(struct flat *flat, const struct projection *projection, struct bytes *out);
// False if the value can only be read once it is packed.
bool flat_read(const struct flat *flat, struct span name, struct scalar *value);

// Whether a cell of that type is read as a number.
bool flat_is_number(struct span cell, enum flat_type type);
