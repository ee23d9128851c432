#include "value/scalar.h"

#include "value/keys.h"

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

uint64_t scalar_hash(const struct scalar *scalar) {
  if (scalar->kind == SCALAR_STRING) return keys_hash(scalar->text);
  // Adding 0 makes -0 the same bytes as 0.
  double parts[] = {scalar->kind == SCALAR_NUMBER ? scalar->number + 0.0 : 0, scalar->residue * 8.0 + scalar->kind};
  return keys_hash((struct span){(const char *)parts, sizeof parts});
}
