#include "value/projection.h"

#include <stdlib.h>

#include "base/memory.h"
#include "value/scalar.h"

enum { HEAD_BYTES = 1 + sizeof(uint32_t), MOST_INDEX_DIGITS = 9 };

static struct projection *child_named(struct projection *step, struct span name) {
  for (size_t number = 0; number < step->count; number++) {
    if (span_equals(step->children[number].name, name)) return &step->children[number];
  }
  char *copy = memory_copy_text(name.data, name.size);
  bool is_index = name.size <= MOST_INDEX_DIGITS && strspn(copy, "0123456789") == name.size;
  uint8_t *alike = &step->by_initial[(name.size > 0 ? *name.data : '.') & 63];
  *alike = *alike == 0 && step->count < PROJECTION_SEVERAL ? step->count + 1 : PROJECTION_SEVERAL;
  step->children = memory_resize(step->children, (step->count + 1) * sizeof *step);
  step->children[step->count] = (struct projection){{copy, name.size}, .index = is_index ? strtoul(copy, NULL, 10) : 0};
  return &step->children[step->count++];
}

static void add_step(struct projection *parent, const struct projection *step) {
  struct projection *copy = child_named(parent, step->name);
  copy->is_whole |= step->is_whole;
  for (size_t number = 0; number < step->count; number++) {
    add_step(copy, &step->children[number]);
  }
}

static void fill_elements(struct projection *step) {
  for (struct projection *child = step->children; child && child < step->children + step->count; child++) {
    fill_elements(child);
    if (child->index == 0) continue;
    if (!child->element) child->element = memory_new(sizeof *child->element);
    child->element->is_whole = child->is_whole;
    for (size_t number = 0; number < child->count; number++) {
      add_step(child->element, &child->children[number]);
    }
    for (size_t number = 0; number < step->count; number++) {
      if (step->children[number].index == 0) add_step(child->element, &step->children[number]);
    }
    fill_elements(child->element);
  }
}

void projection_add(struct projection *root, struct span path) {
  struct projection *step = root;
  for (const char *dot = NULL; (dot = memchr(path.data, '.', path.size)); path = span_from(path, dot + 1 - path.data)) {
    step = child_named(step, (struct span){path.data, dot - path.data});
  }
  child_named(step, path)->is_whole = true;
  fill_elements(root);
}

void projection_free(struct projection *root) {
  for (size_t number = 0; number < root->count; number++) {
    projection_free(&root->children[number]);
  }
  if (root->element) projection_free(root->element);
  free(root->element);
  free(root->children);
  free((void *)root->name.data);
}

const struct projection *projection_search(const struct projection *step, struct span key) {
  for (const struct projection *child = step->children; child && child < step->children + step->count; child++) {
    size_t size = child->name.size;
    if (size > key.size || (size < key.size && key.data[size] != '.')) continue;
    if (!span_equals(child->name, (struct span){key.data, size})) continue;
    return size == key.size ? child : projection_search(child, span_from(key, size + 1));
  }
  return NULL;
}

static const struct projection *find_index(const struct projection *step, double index) {
  for (size_t number = 0; number < step->count; number++) {
    if (step->children[number].index == index && index > 0) return step->children[number].element;
  }
  return NULL;
}

static struct span take_value(struct span *rest) {
  struct span value = *rest;
  packed_skip_value(rest);
  value.size -= rest->size;
  return value;
}

// Each of these writes no more than the table's size, and returns the end, or `to` itself if it keeps nothing.
static char *put_table(char *to, const struct projection *step, struct span table);

static char *put_value(char *to, const struct projection *step, struct span value) {
  if (!step) return to;
  return step->is_whole ? packed_put(to, value.data, value.size) : put_table(to, step, value);
}

static char *put_head(char *to, uint8_t tag, size_t count) {
  *to = (char)tag;
  return packed_put_count(to + 1, count);
}

static bool is_array(uint8_t tag) {
  return tag == PACKED_ARRAY || tag == PACKED_LIST;
}

static bool is_object(uint8_t tag) {
  return packed_has_layout(tag) || tag == PACKED_MIXED;
}

// Writes the value even if the step's names lead nowhere in it, and otherwise sets `is_wanted`.
static char *put_element(char *to, const struct projection *step, struct span value, bool *is_wanted) {
  struct span rest = value;
  uint8_t tag = packed_next_tag(&rest);
  if (is_object(tag)) {
    char *end = put_table(to, step, value);
    *is_wanted |= end > to;
    return end > to ? end : put_head(to, PACKED_OBJECT, 0);
  }
  if (!is_array(tag)) return packed_put(to, value.data, value.size);
  uint32_t count = packed_next_count(&rest);
  for (to = put_head(to, tag, count); count > 0; count--) {
    to = put_element(to, step, take_value(&rest), is_wanted);
  }
  return to;
}

// Writes all the elements if a name leads anywhere in one, and those that have an index with their own paths too.
static char *put_elements(char *start, const struct projection *step, uint8_t tag, struct span rest) {
  bool is_wanted = false;
  uint32_t count = packed_next_count(&rest);
  char *to = put_head(start, tag, count);
  for (uint32_t index = 1; index <= count; index++) {
    struct span value = take_value(&rest);
    const struct projection *own = find_index(step, index);
    char *end = put_element(to, step, value, &is_wanted);
    char *own_end = put_value(to, own, value);
    // A try that keeps nothing may still have written over the first.
    if (own && own_end == to) put_element(to, step, value, &is_wanted);
    to = own_end > to ? own_end : end;
  }
  return is_wanted ? to : start;
}

static char *put_indexed(char *to, const struct projection *step, uint8_t tag, struct span rest) {
  char *end = to;
  char *next = to + HEAD_BYTES;
  for (uint32_t index = 1, count = packed_next_count(&rest); index <= count; index++) {
    char *value_end = put_value(next, find_index(step, index), take_value(&rest));
    if (value_end == next) {
      *next++ = PACKED_NULL;
      continue;
    }
    put_head(to, tag, index);
    end = next = value_end;
  }
  return end;
}

// The values are written after room for the whole layout, and move up once it is known which keys stay.
static char *put_object(char *to, const struct projection *step, uint8_t tag, struct span rest) {
  struct span layout = {0};
  packed_take_span(&rest, packed_next_count(&rest), &layout);
  char *keys = to + HEAD_BYTES;
  char *keys_end = keys;
  char *values = keys + layout.size;
  char *values_end = values;
  struct span key;
  for (bool is_null = false; packed_take_key(&layout, &key, &is_null);) {
    const struct projection *child = projection_find(step, key);
    char *before = values_end;
    if (!is_null) values_end = put_value(values_end, child, take_value(&rest));
    if (values_end > before || (child && child->is_whole)) keys_end = packed_put_key(keys_end, key, is_null);
  }
  if (keys_end == keys) return to;
  put_head(to, tag, keys_end - keys);
  memmove(keys_end, values, values_end - values);
  return keys_end + (values_end - values);
}

static char *put_mixed(char *to, const struct projection *step, struct span rest) {
  uint32_t count = packed_next_count(&rest);
  char *table = to + HEAD_BYTES;
  char *table_end = put_table(table, step, take_value(&rest));
  char *end = table_end > table ? table_end : put_head(table, PACKED_RECORD, 0);
  uint32_t kept = 0;
  for (; count > 0; count--) {
    struct span packed_key = take_value(&rest);
    struct scalar key = scalar_of_packed(packed_key);
    const struct projection *child = key.kind == SCALAR_STRING   ? projection_find(step, key.text)
                                     : key.kind == SCALAR_NUMBER ? find_index(step, key.number)
                                                                 : NULL;
    char *value = packed_put(end, packed_key.data, packed_key.size);
    char *value_end = put_value(value, child, take_value(&rest));
    if (value_end > value) end = value_end;
    kept += value_end > value;
  }
  put_head(to, PACKED_MIXED, kept);
  return kept > 0 || table_end > table ? end : to;
}

static char *put_table(char *to, const struct projection *step, struct span table) {
  struct span rest = table;
  uint8_t tag = packed_next_tag(&rest);
  if (packed_has_layout(tag)) return put_object(to, step, tag, rest);
  if (!is_array(tag)) return tag == PACKED_MIXED ? put_mixed(to, step, rest) : to;
  char *end = put_elements(to, step, tag, rest);
  return end > to ? end : put_indexed(to, step, tag, rest);
}

void projection_copy(const struct projection *root, struct span packed, struct bytes *out) {
  char *start = bytes_room(out, packed.size);
  char *end = put_table(start, root, packed);
  if (end == start) end = put_element(start, root, packed, &(bool){false});
  out->size = end - out->data;
}
