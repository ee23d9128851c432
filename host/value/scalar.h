// One packed value as patterns, keys and aggregates see it. It points into the packed bytes.
#pragma once

#include "value/skip.h"

#include "value/scalar_ffi.h"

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
// Equal for values that scalar_equals finds equal.
uint64_t scalar_hash(const struct scalar *scalar);
// Unless it gives NUMERAL_NONE, it sets `number`.
enum numeral_kind scalar_parse_numeral(struct span text, struct scalar *number);

// A cheap test that rules out most strings.
static inline bool scalar_may_be_numeral(const struct scalar *scalar) {
  if (scalar->kind != SCALAR_STRING || scalar->text.size == 0) return false;
  return (uint8_t)(scalar->text.data[0] - '0') <= 9 || scalar->text.data[0] == '-';
}

// Whether the text is exactly the digits of a 64-bit integer. If so it sets `integer`.
bool scalar_parse_integer(struct span text, struct scalar *integer);

// The one form of equal values: for a string such as "42" it gives `integer`, set to 42, and otherwise the scalar.
static inline const struct scalar *scalar_canonical(const struct scalar *scalar, struct scalar *integer) {
  return scalar_may_be_numeral(scalar) && scalar_parse_integer(scalar->text, integer) ? integer : scalar;
}

// Sets `number` for a number, or a string that is a JSON number. False for anything else.
static inline bool scalar_to_number(const struct scalar *scalar, struct scalar *number) {
  if (scalar->kind == SCALAR_NUMBER) *number = *scalar;
  return scalar->kind == SCALAR_NUMBER ||
         (scalar_may_be_numeral(scalar) && scalar_parse_numeral(scalar->text, number) != NUMERAL_NONE);
}

bool scalar_equals_other_kind(const struct scalar *one, const struct scalar *other);

// An integer equals the string of exactly its digits.
static inline bool scalar_equals(const struct scalar *one, const struct scalar *other) {
  if (one->kind != other->kind) return one->kind >= SCALAR_NUMBER && scalar_equals_other_kind(one, other);
  if (one->kind == SCALAR_STRING) return span_equals(one->text, other->text);
  return one->kind != SCALAR_NUMBER || (one->number == other->number && one->residue == other->residue);
}

// For a key: if the packed value is a number with more digits than a double holds, it becomes the string of those.
void scalar_keep_digits(struct scalar *scalar, struct span packed);

// Writes it in place, as copying a struct that was just written in parts stalls the processor.
static inline __attribute__((always_inline)) void scalar_read(struct scalar *scalar, struct span packed) {
  struct span rest = packed;
  uint8_t tag = packed_next_tag(&rest);
  uint64_t bits = 0;
  *scalar = (struct scalar){.kind = SCALAR_OTHER, .residue = 0, .text = packed};
  if (tag == PACKED_STRING) {
    scalar->kind = SCALAR_STRING;
    packed_take_text(&rest, &scalar->text);
  } else if (tag == PACKED_NUMBER || tag == PACKED_SPELLED) {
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
