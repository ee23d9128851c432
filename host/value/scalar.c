#include "value/scalar.h"

#include <stdlib.h>

#include "base/memory.h"
#include "value/keys.h"
#include "value/numeral.h"

struct scalar scalar_of_integer(uint64_t bits, bool is_unsigned) {
  double nearest = is_unsigned ? (double)bits : (double)(int64_t)bits;
  uint64_t nearest_bits = 0; // as 2^64 is, in 64 bits
  if (nearest < 0x1p64) nearest_bits = nearest < 0 ? (uint64_t)(int64_t)nearest : (uint64_t)nearest;
  return (struct scalar){.kind = SCALAR_NUMBER, .residue = (int32_t)(bits - nearest_bits), .number = nearest};
}

struct scalar scalar_of_packed(struct span packed) {
  struct scalar scalar;
  scalar_read(&scalar, packed);
  return scalar;
}

void scalar_keep_digits(struct scalar *scalar, struct span packed) {
  struct span text;
  if (packed_next_tag(&packed) != PACKED_SPELLED || !packed_take_span(&packed, sizeof(double), &text)) return;
  if (packed_take_text(&packed, &text) && numeral_is_long(text)) {
    *scalar = (struct scalar){.kind = SCALAR_STRING, .text = text};
  }
}

static bool take_one_of(struct span *rest, char one, char other) {
  struct span taken;
  return rest->size > 0 && (rest->data[0] == one || rest->data[0] == other) && packed_take_span(rest, 1, &taken);
}

static bool take_digits(struct span *rest) {
  size_t count = 0;
  while (count < rest->size && (uint8_t)(rest->data[count] - '0') <= 9) {
    count++;
  }
  struct span taken;
  return packed_take_span(rest, count, &taken) && count > 0;
}

bool scalar_parse_integer(struct span text, struct scalar *integer) {
  bool is_negative = take_one_of(&text, '-', '-');
  if (text.size == 0 || (text.data[0] == '0' && (text.size > 1 || is_negative))) return false;
  uint64_t magnitude = 0;
  for (size_t at = 0; at < text.size; at++) {
    uint8_t digit = (uint8_t)(text.data[at] - '0');
    if (digit > 9 || __builtin_mul_overflow(magnitude, 10, &magnitude)) return false;
    if (__builtin_add_overflow(magnitude, digit, &magnitude)) return false;
  }
  if (is_negative && magnitude > UINT64_C(1) << 63) return false;
  *integer = scalar_of_integer(is_negative ? -magnitude : magnitude, !is_negative);
  return true;
}

static bool is_json_number(struct span rest) {
  take_one_of(&rest, '-', '-');
  if (!take_one_of(&rest, '0', '0') && !take_digits(&rest)) return false;
  if (take_one_of(&rest, '.', '.') && !take_digits(&rest)) return false;
  if (take_one_of(&rest, 'e', 'E')) {
    take_one_of(&rest, '+', '-');
    if (!take_digits(&rest)) return false;
  }
  return rest.size == 0;
}

enum numeral_kind scalar_parse_numeral(struct span text, struct scalar *number) {
  if (scalar_parse_integer(text, number)) return NUMERAL_INTEGER;
  if (!is_json_number(text)) return NUMERAL_NONE;
  char *terminated = memory_copy_text(text.data, text.size);
  *number = (struct scalar){.kind = SCALAR_NUMBER, .number = strtod(terminated, NULL)};
  free(terminated);
  return NUMERAL_OTHER;
}

enum numeral_kind scalar_numeral_kind(const char *text, size_t size, double *nearest) {
  struct scalar number = {0};
  enum numeral_kind kind = scalar_parse_numeral((struct span){text, size}, &number);
  *nearest = number.number;
  return kind;
}

bool scalar_equals_other_kind(const struct scalar *one, const struct scalar *other) {
  struct scalar integers[2];
  one = scalar_canonical(one, &integers[0]);
  other = scalar_canonical(other, &integers[1]);
  return one->kind == SCALAR_NUMBER && other->kind == SCALAR_NUMBER && one->number == other->number &&
         one->residue == other->residue;
}

uint64_t scalar_hash(const struct scalar *scalar) {
  struct scalar integer;
  scalar = scalar_canonical(scalar, &integer);
  if (scalar->kind == SCALAR_STRING) return keys_hash(scalar->text);
  // Adding 0 makes -0 the same bytes as 0.
  double parts[] = {scalar->kind == SCALAR_NUMBER ? scalar->number + 0.0 : 0, scalar->residue * 8.0 + scalar->kind};
  return keys_hash((struct span){(const char *)parts, sizeof parts});
}
