#include "value/numeral.h"

#include <math.h>

#include "value/json_text.h"

// Every decimal of this many digits has a double of its own.
enum { EXACT_DIGITS = 15 };
// json_put_number gives a smaller number an exponent.
static const double LEAST_PLAIN = 1e-6;

static size_t skip_digits(struct span text, size_t at) {
  while (at < text.size && (unsigned char)(text.data[at] - '0') <= 9) {
    at++;
  }
  return at;
}

size_t numeral_size(struct span text) {
  size_t start = text.size > 0 && *text.data == '-';
  size_t end = start < text.size && text.data[start] == '0' ? start + 1 : skip_digits(text, start);
  if (end == start) return 0;
  if (end < text.size && text.data[end] == '.') {
    size_t fraction_end = skip_digits(text, end + 1);
    if (fraction_end > end + 1) end = fraction_end;
  }
  if (end + 1 >= text.size || (text.data[end] | ' ') != 'e') return end;
  size_t exponent = end + 1 + (text.data[end + 1] == '+' || text.data[end + 1] == '-');
  size_t exponent_end = skip_digits(text, exponent);
  return exponent_end > exponent ? exponent_end : end;
}

static char *put_tagged(char *to, enum packed_tag tag, const void *bits) {
  *to = (char)tag;
  return packed_put(to + 1, bits, sizeof(double));
}

static char *put_double(char *to, double number, struct span numeral, bool keeps_spelling) {
  if (!keeps_spelling) return put_tagged(to, PACKED_NUMBER, &number);
  return packed_put_text(put_tagged(to, PACKED_SPELLED, &number), numeral);
}

// The digits before any exponent.
struct significand {
  uint64_t value;
  size_t digits;
  size_t decimals;
  bool overflows;
  bool has_exponent;
};

static struct significand significand_of(struct span numeral) {
  struct significand found = {0};
  bool has_point = false;
  for (size_t at = *numeral.data == '-'; at < numeral.size && !found.has_exponent; at++) {
    unsigned digit = (unsigned char)numeral.data[at] - '0';
    if (digit > 9) {
      has_point |= numeral.data[at] == '.';
      found.has_exponent = numeral.data[at] != '.';
      continue;
    }
    found.overflows |= __builtin_mul_overflow(found.value, 10, &found.value);
    found.overflows |= __builtin_add_overflow(found.value, digit, &found.value);
    found.digits++;
    found.decimals += has_point;
  }
  return found;
}

bool numeral_is_long(struct span numeral) {
  return significand_of(numeral).digits > EXACT_DIGITS;
}

// NULL if it is beyond 64 bits.
static char *put_integer(char *to, uint64_t size, bool is_negative) {
  if (size <= LARGEST_EXACT_INTEGER) {
    return put_tagged(to, PACKED_NUMBER, &(double){is_negative ? -(double)size : (double)size});
  }
  if (!is_negative) return put_tagged(to, size > INT64_MAX ? PACKED_UINT64 : PACKED_INT64, &size);
  return size - 1 <= INT64_MAX ? put_tagged(to, PACKED_INT64, &(uint64_t){0 - size}) : NULL;
}

char *numeral_pack(char *to, struct span numeral, enum numeral_spelling spelling) {
  static const double powers[] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14};
  struct significand significand = significand_of(numeral);
  bool is_negative = *numeral.data == '-';
  if (!significand.has_exponent && significand.decimals == 0 && !significand.overflows) {
    char *end = put_integer(to, significand.value, is_negative);
    if (end) return end;
  }
  if (!significand.has_exponent && significand.digits <= EXACT_DIGITS) {
    // Both sides are exact, so the quotient is the nearest double.
    double size = (double)significand.value / powers[significand.decimals];
    bool is_shortest = significand.value % 10 != 0 && size >= LEAST_PLAIN;
    return put_double(to, is_negative ? -size : size, numeral, spelling == NUMERAL_KEEP_ALL && !is_shortest);
  }
  double number = json_read_double(numeral);
  if (!isfinite(number)) return NULL;
  char shortest[JSON_MOST_NUMBER_BYTES];
  bool keeps_spelling = spelling == NUMERAL_KEEP_ALL || significand.digits > EXACT_DIGITS;
  if (keeps_spelling) {
    size_t size = json_put_number(shortest, number) - shortest;
    keeps_spelling = size != numeral.size || memcmp(shortest, numeral.data, size) != 0;
  }
  return put_double(to, number, numeral, keeps_spelling);
}
