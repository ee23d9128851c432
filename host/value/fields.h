// Reads named fields of packed events in place, with no Lua state. One thread at a time may use a `struct fields`.
#pragma once

#include "base/bytes.h"
#include "value/scalar.h"

// A set of fields fits a word. A test of any further field is left to Lua.
enum { FIELDS_MOST = 64, FIELD_NONE = -1 };

enum { FIELDS_LAYOUTS = 31, FIELDS_LAYOUT_BYTES = 512 };

// A layout that has been met, and where the fields that were asked of it lie among its values.
struct known_layout {
  size_t size;
  uint64_t placed;
  char bytes[FIELDS_LAYOUT_BYTES];
  int16_t places[FIELDS_MOST];
};

enum { FIELDS_MOST_KEY_PARTS = 16 };

// How a field is found. The spans are owned.
struct field_path {
  int parent; // FIELD_NONE at the top of the event
  struct span name;
  // For the last step of a dotted path: the whole path, and the field that it starts from. It is followed if the steps
  // find nothing one by one, since a name may hold a dot and a step may index an array.
  struct span dotted;
  int dotted_parent;
  bool keeps_digits; // as scalar_keep_digits does
  // For a key of several fields (value/key.h), which has none of the above. It is made in `keys`: [1] for fields_peek.
  int part_count;
  int8_t parts[FIELDS_MOST_KEY_PARTS];
  struct bytes keys[2];
};

// The fields that are asked for, each known by a number, and their values in the event last looked at.
// A zeroed one is empty.
struct fields {
  int count;
  struct field_path paths[FIELDS_MOST];
  struct span packed;
  struct known_layout *layout; // the event's, or NULL
  struct span members;         // what follows that layout
  uint64_t known;
  struct scalar values[FIELDS_MOST];
  struct known_layout layouts[FIELDS_LAYOUTS];
};

// These four give FIELD_NONE if there is no room. The member of just that name:
int fields_number(struct fields *fields, int parent, struct span name);
// A dotted path, read as lua/eddy/value/field.lua reads it.
int fields_path(struct fields *fields, int parent, struct span path);
// The same field, read as a key is. FIELD_NONE stays that.
int fields_as_key(struct fields *fields, int field);
// A key of those fields. Its value is a string, or is missing if a part is missing or cannot be in a key.
int fields_key(struct fields *fields, const int *parts, int count);
// The field that is found as that one of `other` is, which is no key of several fields.
int fields_adopt(struct fields *fields, const struct fields *other, int field);
void fields_free(struct fields *fields);
const struct scalar *fields_read(struct fields *fields, int field);
// The bytes from the field's packed value on, or none. Not for a key of several fields.
struct span fields_find(struct fields *fields, int field);
// The value in some other event.
struct scalar fields_peek(struct fields *fields, int field, struct span packed);

// The event's bytes must last for as long as its values are asked for.
static inline void fields_look_at(struct fields *fields, struct span packed) {
  fields->packed = packed;
  fields->layout = NULL;
  fields->known = 0;
}

static inline const struct scalar *fields_value(struct fields *fields, int field) {
  return fields->known >> field & 1 ? &fields->values[field] : fields_read(fields, field);
}
