// A set of dotted paths, and how to keep only what they lead to. Once it is built, any number of threads may read it.
//
// A path is read as lua/eddy/value/field.lua reads it: a key may join several steps with dots, and a step of digits
// also indexes an array. Any other step goes on into each element of an array. An object or an array in which no path
// leads anywhere is left out.
//
// An array keeps its places. If only indexes lead anywhere in it, it has null for each element that is left out before
// the last one that is kept. Otherwise it has all its elements, of which the objects may be left empty.
#pragma once

#include "base/bytes.h"
#include "value/packed.h"

enum { PROJECTION_SEVERAL = UINT8_MAX };

// A step of one or more paths. A zeroed one is the root of an empty set.
struct projection {
  struct span name;
  uint32_t index; // from 1, if the name is digits
  bool is_whole;  // a path ends here
  // By the low bits of a name's first byte: the number of the one child that has them, from 1, or PROJECTION_SEVERAL.
  uint8_t by_initial[64];
  struct projection *element; // with an index: its own paths, and those that go into all the elements
  size_t count;
  struct projection *children;
};

void projection_add(struct projection *root, struct span path);
void projection_free(struct projection *root);

const struct projection *projection_search(const struct projection *step, struct span key);

// Where the paths go on under an object's key, or NULL.
static inline const struct projection *projection_find(const struct projection *step, struct span key) {
  uint8_t number = key.size == 0 ? (uint8_t)PROJECTION_SEVERAL : step->by_initial[*key.data & 63];
  if (number == 0) return NULL;
  if (number == PROJECTION_SEVERAL) return projection_search(step, key);
  const struct projection *child = &step->children[number - 1];
  if (key.size <= child->name.size) return span_equals(key, child->name) ? child : NULL;
  return key.data[child->name.size] == '.' ? projection_search(step, key) : NULL;
}

// Appends what the paths lead to in one sound packed value. It is no larger than that. A value that is no object,
// and no array, stays as it is.
void projection_copy(const struct projection *root, struct span packed, struct bytes *out);
