// One packed value as patterns, keys and aggregates see it. It points into the packed bytes.
#pragma once

#include "value/skip.h"

enum scalar_kind { SCALAR_MISSING, SCALAR_OTHER, SCALAR_FALSE, SCALAR_TRUE, SCALAR_NUMBER, SCALAR_STRING };

// A value as tests see it. A 64-bit integer is the nearest double plus a residue, so it compares exactly with any.
struct scalar {
  enum scalar_kind kind;
  int32_t residue;
  union {
    double number;
    struct span text; // a string's bytes; for SCALAR_OTHER, those from its packed form on
  };
};

struct scalar scalar_of_packed(struct span packed);
struct scalar scalar_of_integer(uint64_t bits, bool is_unsigned);
uint64_t scalar_hash(const struct scalar *scalar);

static inline bool scalar_equals(const struct scalar *one, const struct scalar *other) {
  if (one->kind != other->kind) return false;
  if (one->kind == SCALAR_STRING) return span_equals(one->text, other->text);
  return one->kind != SCALAR_NUMBER || (one->number == other->number && one->residue == other->residue);
}

// Writes it in place, as copying a struct that was just written in parts stalls the processor.
static inline void scalar_read(struct scalar *scalar, struct span packed) {
  struct span rest = packed;
  uint8_t tag = packed_next_tag(&rest);
  uint64_t bits = 0;
  *scalar = (struct scalar){.kind = SCALAR_OTHER, .text = packed};
  if (tag == PACKED_STRING) {
    scalar->kind = SCALAR_STRING;
    packed_take_text(&rest, &scalar->text);
  } else if (tag == PACKED_NUMBER) {
    scalar->kind = SCALAR_NUMBER;
    packed_take(&rest, &scalar->number, sizeof scalar->number);
  } else if (tag == PACKED_INT64 || tag == PACKED_UINT64) {
    packed_take(&rest, &bits, sizeof bits);
    *scalar = scalar_of_integer(bits, tag == PACKED_UINT64);
  } else if (tag == PACKED_NIL) {
    scalar->kind = SCALAR_MISSING;
  } else if (tag == PACKED_FALSE || tag == PACKED_TRUE) {
    scalar->kind = tag == PACKED_TRUE ? SCALAR_TRUE : SCALAR_FALSE;
  }
}
