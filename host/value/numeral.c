#include "value/numeral.h"

#include <endian.h>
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

static const uint64_t EACH_BYTE = UINT64_MAX / 0xff;
enum { EIGHT_DIGITS = 100000000 };

// Each digit becomes its value, with the first in the lowest byte.
static inline uint64_t digits_at(const char *text) {
  return le64toh(packed_word_at(text, sizeof(uint64_t))) ^ EACH_BYTE * '0';
}

// The top bit of each byte that was no digit, at least up to the first of them that was not ASCII.
static inline uint64_t others_in(uint64_t word) {
  return (word | (word + EACH_BYTE * (0x80 - 10))) & EACH_BYTE * 0x80;
}

// At least EIGHT_DIGITS unless they are all digits. Each step joins neighbouring parts.
static inline uint64_t value_of_eight(uint64_t word) {
  if (others_in(word)) return UINT64_MAX;
  word = (word * 10 + (word >> 8)) & 0x00ff00ff00ff00ff;
  word = (word * 100 + (word >> 16)) & 0x0000ffff0000ffff;
  return (word * 10000 + (word >> 32)) & 0xffffffff;
}

static inline void shift_in(struct significand *found, uint64_t scale, uint64_t digits) {
  found->overflows |= __builtin_mul_overflow(found->value, scale, &found->value);
  found->overflows |= __builtin_add_overflow(found->value, digits, &found->value);
}

// Gives where the digits end.
static inline __attribute__((always_inline)) size_t add_digits(struct significand *found, struct span numeral,
                                                               size_t at) {
  for (uint64_t eight = 0;
       at + 8 <= numeral.size && (eight = value_of_eight(digits_at(numeral.data + at))) < EIGHT_DIGITS; at += 8) {
    shift_in(found, EIGHT_DIGITS, eight);
  }
  for (; at < numeral.size && (unsigned char)(numeral.data[at] - '0') <= 9; at++) {
    shift_in(found, 10, numeral.data[at] - '0');
  }
  return at;
}

static inline __attribute__((always_inline)) struct significand significand_of(struct span numeral) {
  struct significand found = {0};
  size_t start = *numeral.data == '-';
  size_t point = add_digits(&found, numeral, start);
  bool has_point = point < numeral.size && numeral.data[point] == '.';
  size_t end = has_point ? add_digits(&found, numeral, point + 1) : point;
  found.decimals = end - point - has_point;
  found.digits = point - start + found.decimals;
  found.has_exponent = end < numeral.size;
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

// It takes no branch on the number of digits, which varies too much from one number to the next to be predicted.
char *numeral_pack_padded(char *to, struct span numeral) {
  static const double powers[] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7};
  uint64_t value = UINT64_MAX;
  size_t decimals = 0;
  if (numeral.size <= 8) {
    // The numeral ends with the word, and zeros stand before it. Then the digits before a point move up over that.
    uint64_t word = digits_at(numeral.data) << 8 * (8 - numeral.size);
    int point = __builtin_ctzll(others_in(word) | UINT64_C(1) << 63) / 8;
    bool has_point = (uint8_t)(word >> 8 * point) == ('.' ^ '0');
    uint64_t before = (UINT64_C(1) << 8 * point) - 1;
    value = value_of_eight(has_point ? (word & before) << 8 | (word & ~before << 8) : word);
    decimals = has_point ? 7 - point : 0;
  } else if (numeral.size <= EXACT_DIGITS) {
    uint64_t high = value_of_eight(digits_at(numeral.data) << 8 * (16 - numeral.size));
    uint64_t low = value_of_eight(digits_at(numeral.data + numeral.size - 8));
    if (high < EIGHT_DIGITS && low < EIGHT_DIGITS) value = high * EIGHT_DIGITS + low;
  }
  if (value == UINT64_MAX) return numeral_pack(to, numeral, NUMERAL_KEEP_LONG);
  return put_tagged(to, PACKED_NUMBER, &(double){(double)(int64_t)value / powers[decimals]});
}
