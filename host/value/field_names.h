// Finds the keys of a packed object in a small Lua set of strings, without making Lua strings of them.
#pragma once

#include <lj_obj.h>

#include "value/packed.h"

struct field_names {
  const GCtab *set;
  uint64_t digests; // a bit for each name, so that most other keys take no search
};

static inline uint64_t field_names_digest(struct span name) {
  return UINT64_C(1) << (name.size == 0 ? 0 : (name.size * 7 + (uint8_t)*name.data) % 64);
}

static inline struct span field_names_at(const GCtab *set, uint32_t place) {
  const GCstr *name = strV(&noderef(set->node)[place].key);
  return (struct span){strdata(name), name->len};
}

static inline struct field_names field_names_of(const GCtab *set) {
  struct field_names names = {set, 0};
  for (uint32_t place = 0; place <= set->hmask; place++) {
    if (!tvisnil(&noderef(set->node)[place].val)) names.digests |= field_names_digest(field_names_at(set, place));
  }
  return names;
}

// The place of the key's node in the set, or -1.
static inline int field_names_find(const struct field_names *names, struct span key) {
  if (!(names->digests & field_names_digest(key))) return -1;
  for (uint32_t place = 0; place <= names->set->hmask; place++) {
    if (!tvisnil(&noderef(names->set->node)[place].val) && span_equals(field_names_at(names->set, place), key)) {
      return (int)place;
    }
  }
  return -1;
}
