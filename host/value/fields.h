// Reads named fields of packed events in place, with no Lua state. One thread at a time may use a `struct fields`.
#pragma once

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

// The fields that are asked for, each known by a number, and their values in the event last looked at.
// A zeroed one is empty.
struct fields {
  int count;
  struct {
    int parent; // FIELD_NONE at the top of the event
    struct span name;
  } paths[FIELDS_MOST];
  struct span packed;
  struct known_layout *layout; // the event's, or NULL
  struct span members;         // what follows that layout
  uint64_t known;
  struct scalar values[FIELDS_MOST];
  struct known_layout layouts[FIELDS_LAYOUTS];
};

// FIELD_NONE if there is no room for it.
int fields_number(struct fields *fields, int parent, struct span name);
void fields_free(struct fields *fields);
const struct scalar *fields_read(struct fields *fields, int field);
// False if no name in the event joins steps of the field's path with a dot. Following such a name is left to Lua.
bool fields_may_be_joined(const struct fields *fields, int field);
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
