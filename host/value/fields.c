#include "value/fields.h"

#include <stdlib.h>

#include "base/memory.h"

enum { NO_PLACE = -1 };

// Which of an object's values is the member's, from 0. JSON may repeat a key, and then the last one holds.
static int32_t place_in(struct span layout, struct span name) {
  int32_t place = NO_PLACE;
  int32_t before = 0;
  struct span key;
  for (bool is_null = false; packed_take_key(&layout, &key, &is_null); before += !is_null) {
    if (span_equals(key, name)) place = is_null ? NO_PLACE : before;
  }
  return place;
}

// Moves past the object's layout. NULL, and no move, if that is no object or its layout is too long to keep.
static inline struct known_layout *take_known_layout(struct fields *fields, struct span *object) {
  struct span rest = *object;
  struct span layout;
  if (!packed_has_layout(packed_next_tag(&rest)) || !packed_take_span(&rest, packed_next_count(&rest), &layout))
    return NULL;
  if (layout.size > FIELDS_LAYOUT_BYTES) return NULL;
  *object = rest;
  struct known_layout *known = &fields->layouts[layout.size % FIELDS_LAYOUTS];
  if (span_equals((struct span){known->bytes, known->size}, layout)) return known;
  if (known == fields->layout) fields->layout = NULL;
  memcpy(known->bytes, layout.data, layout.size);
  known->size = layout.size;
  known->placed = 0;
  return known;
}

static inline struct span value_at(struct span values, int32_t place) {
  if (place == NO_PLACE) return (struct span){0};
  for (; place > 0; place--) {
    packed_skip_value(&values);
  }
  return values;
}

static inline struct span find_known(const struct fields *fields, int field, struct known_layout *known,
                                     struct span values) {
  if (!(known->placed >> field & 1)) {
    known->places[field] = (int16_t)place_in((struct span){known->bytes, known->size}, fields->paths[field].name);
    known->placed |= UINT64_C(1) << field;
  }
  return value_at(values, known->places[field]);
}

// The bytes from the field's value on, or none.
static struct span find_member(struct fields *fields, int field, struct span table) {
  struct known_layout *known = take_known_layout(fields, &table);
  if (known) return find_known(fields, field, known, table);
  struct span name = fields->paths[field].name;
  uint8_t tag = packed_next_tag(&table);
  if (tag == PACKED_MIXED) {
    uint32_t more = packed_next_count(&table);
    struct span found = find_member(fields, field, table);
    for (packed_skip_values(&table, 1); more > 0; more--, packed_skip_values(&table, 1)) {
      struct scalar key = scalar_of_packed(table);
      packed_skip_values(&table, 1);
      if (key.kind == SCALAR_STRING && span_equals(key.text, name)) return table;
    }
    return found;
  }
  struct span layout = {0};
  if (packed_has_layout(tag)) packed_take_span(&table, packed_next_count(&table), &layout);
  return value_at(table, place_in(layout, name));
}

int fields_number(struct fields *fields, int parent, struct span name) {
  for (int field = 0; field < fields->count; field++) {
    if (fields->paths[field].parent == parent && span_equals(fields->paths[field].name, name)) return field;
  }
  if (fields->count == FIELDS_MOST) return FIELD_NONE;
  fields->paths[fields->count].parent = parent;
  fields->paths[fields->count].name = (struct span){memory_copy_text(name.data, name.size), name.size};
  return fields->count++;
}

void fields_free(struct fields *fields) {
  while (fields->count > 0) {
    free((void *)fields->paths[--fields->count].name.data);
  }
}

static struct span find_field(struct fields *fields, int field, struct span packed) {
  int parent = fields->paths[field].parent;
  return find_member(fields, field, parent == FIELD_NONE ? packed : find_field(fields, parent, packed));
}

bool fields_may_be_joined(const struct fields *fields, int field) {
  const char *start = fields->packed.data;
  const char *end = start + fields->packed.size;
  for (; fields->paths[field].parent != FIELD_NONE; field = fields->paths[field].parent) {
    struct span name = fields->paths[field].name;
    for (const char *found = start; (found = memmem(found + 1, end - found - 1, name.data, name.size));) {
      if (found[-1] == '.') return true;
    }
  }
  return false;
}

struct scalar fields_peek(struct fields *fields, int field, struct span packed) {
  return scalar_of_packed(find_field(fields, field, packed));
}

const struct scalar *fields_read(struct fields *fields, int field) {
  if (!fields->layout) {
    fields->members = fields->packed;
    fields->layout = take_known_layout(fields, &fields->members);
  }
  bool is_near = fields->layout && fields->paths[field].parent == FIELD_NONE;
  scalar_read(&fields->values[field], is_near ? find_known(fields, field, fields->layout, fields->members)
                                              : find_field(fields, field, fields->packed));
  fields->known |= UINT64_C(1) << field;
  return &fields->values[field];
}
