#include "value/fields.h"

#include <stdlib.h>

#include "base/memory.h"
#include "value/key.h"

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
static inline __attribute__((always_inline)) struct known_layout *take_known_layout(struct fields *fields,
                                                                                    struct span *object) {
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

static inline __attribute__((always_inline)) struct span value_at(struct span values, int32_t place) {
  if (place == NO_PLACE) return (struct span){0};
  for (; place > 0; place--) {
    packed_skip_value(&values);
  }
  return values;
}

static inline __attribute__((always_inline)) struct span find_known(const struct fields *fields, int field,
                                                                    struct known_layout *known, struct span values) {
  if (!(known->placed >> field & 1)) {
    known->places[field] = (int16_t)place_in((struct span){known->bytes, known->size}, fields->paths[field].name);
    known->placed |= UINT64_C(1) << field;
  }
  return value_at(values, known->places[field]);
}

// The bytes from the member's value on, or none.
static struct span find_named(struct span table, struct span name) {
  uint8_t tag = packed_next_tag(&table);
  if (tag == PACKED_MIXED) {
    uint32_t more = packed_next_count(&table);
    struct span found = find_named(table, name);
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

// Indexes count from 1.
static struct span find_indexed(struct span table, double index) {
  uint8_t tag = packed_next_tag(&table);
  if (tag != PACKED_ARRAY && tag != PACKED_LIST && tag != PACKED_MIXED) return (struct span){0};
  uint32_t count = packed_next_count(&table);
  if (tag != PACKED_MIXED) return value_at(table, index >= 1 && index <= count ? (int32_t)index - 1 : NO_PLACE);
  struct span found = find_indexed(table, index);
  for (packed_skip_values(&table, 1); count > 0; count--, packed_skip_values(&table, 1)) {
    struct scalar key = scalar_of_packed(table);
    packed_skip_values(&table, 1);
    if (key.kind == SCALAR_NUMBER && key.number == index) return table;
  }
  return found;
}

static bool is_found(struct span value) {
  return packed_next_tag(&value) != PACKED_NIL;
}

static bool read_index(struct span name, double *index) {
  *index = 0;
  for (size_t at = 0; at < name.size; at++) {
    if ((uint8_t)(name.data[at] - '0') > 9) return false;
    *index = *index * 10 + (name.data[at] - '0');
  }
  return true;
}

// The shortest names that find a value count.
static struct span find_dotted(struct span table, struct span path) {
  for (size_t size = 1; size <= path.size; size++) {
    if (size < path.size && path.data[size] != '.') continue;
    struct span name = {path.data, size};
    struct span found = find_named(table, name);
    double index;
    if (!is_found(found) && read_index(name, &index)) found = find_indexed(table, index);
    if (is_found(found) && size < path.size) {
      found = find_dotted(found, (struct span){path.data + size + 1, path.size - size - 1});
    }
    if (is_found(found)) return found;
  }
  return (struct span){0};
}

static struct span copy_of(struct span text) {
  return (struct span){memory_copy_text(text.data, text.size), text.size};
}

static int add_path(struct fields *fields, struct field_path wanted) {
  for (int field = 0; field < fields->count; field++) {
    const struct field_path *path = &fields->paths[field];
    if (path->parent == wanted.parent && span_equals(path->name, wanted.name) &&
        span_equals(path->dotted, wanted.dotted) && path->part_count == wanted.part_count &&
        path->keeps_digits == wanted.keeps_digits && memcmp(path->parts, wanted.parts, sizeof wanted.parts) == 0) {
      return field;
    }
  }
  if (fields->count == FIELDS_MOST) return FIELD_NONE;
  wanted.name = copy_of(wanted.name);
  if (wanted.dotted.size > 0) wanted.dotted = copy_of(wanted.dotted);
  fields->paths[fields->count] = wanted;
  return fields->count++;
}

int fields_number(struct fields *fields, int parent, struct span name) {
  // Each wait that a rule begins asks for its fields again, and this is quicker than comparing whole paths.
  for (int field = 0; field < fields->count; field++) {
    const struct field_path *path = &fields->paths[field];
    bool is_plain = !path->dotted.data && !path->keeps_digits && path->part_count == 0;
    if (span_equals(path->name, name) && path->parent == parent && is_plain) return field;
  }
  return add_path(fields, (struct field_path){.parent = parent, .name = name});
}

int fields_path(struct fields *fields, int parent, struct span path) {
  struct field_path last = {.parent = parent, .name = path, .dotted = path, .dotted_parent = parent};
  for (const char *dot; (dot = memchr(last.name.data, '.', last.name.size));) {
    struct span step = {last.name.data, dot - last.name.data};
    last.parent = fields_number(fields, last.parent, step);
    if (last.parent == FIELD_NONE) return FIELD_NONE;
    last.name = (struct span){dot + 1, last.name.size - step.size - 1};
  }
  double index;
  if (last.parent == parent && !read_index(path, &index)) return fields_number(fields, parent, path);
  return add_path(fields, last);
}

int fields_as_key(struct fields *fields, int field) {
  if (field == FIELD_NONE) return FIELD_NONE;
  struct field_path path = fields->paths[field];
  path.keeps_digits = true;
  return add_path(fields, path);
}

int fields_adopt(struct fields *fields, const struct fields *other, int field) {
  struct field_path path = other->paths[field];
  if (path.parent != FIELD_NONE && (path.parent = fields_adopt(fields, other, path.parent)) == FIELD_NONE)
    return FIELD_NONE;
  // It has been adopted by now, as it is the parent or one of that one's.
  if (path.dotted.data && path.dotted_parent != FIELD_NONE)
    path.dotted_parent = fields_adopt(fields, other, path.dotted_parent);
  return add_path(fields, path);
}

int fields_key(struct fields *fields, const int *parts, int count) {
  struct field_path key = {.parent = FIELD_NONE, .name = {"", 0}, .part_count = count};
  if (count > FIELDS_MOST_KEY_PARTS) return FIELD_NONE;
  for (int number = 0; number < count; number++) {
    if (parts[number] == FIELD_NONE) return FIELD_NONE;
    key.parts[number] = (int8_t)parts[number];
  }
  return add_path(fields, key);
}

void fields_free(struct fields *fields) {
  while (fields->count > 0) {
    struct field_path *path = &fields->paths[--fields->count];
    free((void *)path->name.data);
    free((void *)path->dotted.data);
    bytes_free(&path->keys[0]);
    bytes_free(&path->keys[1]);
  }
}

static struct span find_field(struct fields *fields, int field, struct span packed);

// `table` starts with the value of the field's parent.
static inline struct span find_in_parent(struct fields *fields, int field, struct span table, struct span packed) {
  const struct field_path *path = &fields->paths[field];
  struct known_layout *known = take_known_layout(fields, &table);
  struct span found = known ? find_known(fields, field, known, table) : find_named(table, path->name);
  if (!path->dotted.data || is_found(found)) return found;
  return find_dotted(find_field(fields, path->dotted_parent, packed), path->dotted);
}

static struct span find_field(struct fields *fields, int field, struct span packed) {
  if (field == FIELD_NONE) return packed;
  return find_in_parent(fields, field, find_field(fields, fields->paths[field].parent, packed), packed);
}

static inline __attribute__((always_inline)) void read_found(const struct field_path *path, struct scalar *value,
                                                             struct span found) {
  scalar_read(value, found);
  if (path->keeps_digits && value->kind == SCALAR_NUMBER) scalar_keep_digits(value, found);
}

static struct scalar peek_path(struct fields *fields, int field, struct span packed) {
  struct scalar value;
  read_found(&fields->paths[field], &value, find_field(fields, field, packed));
  return value;
}

static struct scalar make_key(struct fields *fields, int field, struct span packed, struct bytes *key) {
  key->size = 0;
  for (int number = 0; number < fields->paths[field].part_count; number++) {
    struct scalar part = peek_path(fields, fields->paths[field].parts[number], packed);
    if (!key_add_part(key, &part)) return (struct scalar){.kind = SCALAR_MISSING};
  }
  return (struct scalar){.kind = SCALAR_STRING, .text = {key->data, key->size}};
}

struct scalar fields_peek(struct fields *fields, int field, struct span packed) {
  if (fields->paths[field].part_count > 0) return make_key(fields, field, packed, &fields->paths[field].keys[1]);
  return peek_path(fields, field, packed);
}

static inline __attribute__((always_inline)) struct span find_current(struct fields *fields, int field) {
  const struct field_path *path = &fields->paths[field];
  if (path->parent != FIELD_NONE)
    return find_in_parent(fields, field, fields_find(fields, path->parent), fields->packed);
  if (!fields->layout) {
    struct span members = fields->packed;
    fields->layout = take_known_layout(fields, &members);
    fields->members = members;
  }
  if (!fields->layout || path->dotted.data) return find_field(fields, field, fields->packed);
  return find_known(fields, field, fields->layout, fields->members);
}

struct span fields_find(struct fields *fields, int field) {
  return find_current(fields, field);
}

const struct scalar *fields_read(struct fields *fields, int field) {
  struct field_path *path = &fields->paths[field];
  fields->known |= UINT64_C(1) << field;
  if (path->part_count > 0) {
    fields->values[field] = make_key(fields, field, fields->packed, &path->keys[0]);
  } else {
    read_found(path, &fields->values[field], find_current(fields, field));
  }
  return &fields->values[field];
}
