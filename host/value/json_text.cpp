#include <charconv>
#include <cmath>
#include <simdjson.h>

extern "C" {
#include "value/json_text.h"
}

namespace {

constexpr uint64_t EIGHT_DIGITS = 100000000, ZEROS = 0x3030303030303030;

// One digit in each byte, with the first in the lowest. Each step divides all the parts of the word at once.
inline uint64_t eight_digits(uint64_t number) {
  uint64_t fours = number / 10000 | number % 10000 << 32;
  uint64_t hundreds = fours * 10486 >> 20 & 0x7f0000007f;
  uint64_t twos = hundreds | (fours - 100 * hundreds) << 16;
  uint64_t tens = twos * 103 >> 10 & 0x000f000f000f000f;
  return tens | (twos - 10 * tens) << 8;
}

// For up to 16 digits, which std::to_chars takes several times as long for. It may write 7 bytes past the end.
inline char *put_digits(char *to, uint64_t number) {
  uint64_t first = eight_digits(number < EIGHT_DIGITS ? number : number / EIGHT_DIGITS);
  int zeros = __builtin_ctzll(first | UINT64_C(1) << 56) / 8;
  first = (first | ZEROS) >> 8 * zeros;
  to = packed_put(to, &first, sizeof first) - zeros;
  if (number < EIGHT_DIGITS) return to;
  uint64_t rest = eight_digits(number % EIGHT_DIGITS) | ZEROS;
  return packed_put(to, &rest, sizeof rest);
}

// Prices and measurements have few decimals. Two decimals of up to 15 digits are never one double, so one that reads
// back the same is the shortest, less its trailing zeros. Null if there is none.
char *put_short_decimal(char *to, double number) {
  constexpr int64_t SCALE = 1000000;
  auto scaled = static_cast<int64_t>(std::fabs(number) * SCALE + 0.5); // NOLINT(bugprone-incorrect-roundings): checked
  if (scaled == 0 || static_cast<double>(scaled) / SCALE != std::fabs(number)) return nullptr;
  if (number < 0) *to++ = '-';
  char *point = put_digits(to, scaled / SCALE);
  uint64_t fraction = eight_digits(scaled % SCALE * (EIGHT_DIGITS / SCALE));
  int zeros = __builtin_clzll(fraction | 1) / 8;
  *point = '.';
  fraction |= ZEROS;
  return packed_put(point + 1, &fraction, sizeof fraction) - zeros;
}

} // namespace

bool json_is_utf8(span text) {
  return simdjson::validate_utf8(text.data, text.size);
}

double json_read_double(span numeral) {
  double number = 0;
  if (std::from_chars(numeral.data, numeral.data + numeral.size, number).ec == std::errc()) return number;
  // That does not tell a number that is too large from one that is too small.
  return strtod(std::string(numeral.data, numeral.size).c_str(), nullptr);
}

char *json_put_number(char *to, double number) {
  char *limit = to + JSON_MOST_NUMBER_BYTES;
  double size = std::fabs(number);
  if (size <= LARGEST_EXACT_INTEGER) {
    auto whole = static_cast<int64_t>(number);
    *to = '-';
    if (whole != 0 && static_cast<double>(whole) == number) return put_digits(to + (whole < 0), std::abs(whole));
    if (char *end = size < 1e9 ? put_short_decimal(to, number) : nullptr) return end;
    if (size >= 1e-6 || size == 0) return std::to_chars(to, limit, number, std::chars_format::fixed).ptr;
  }
  char *end = std::to_chars(to, limit, number, std::chars_format::scientific).ptr;
  // The library pads an exponent to two digits.
  if (end[-3] != '-' || end[-2] != '0') return end;
  end[-2] = end[-1];
  return end - 1;
}

char *json_put_integer(char *to, uint64_t bits, bool is_signed) {
  char *limit = to + JSON_MOST_NUMBER_BYTES;
  return is_signed ? std::to_chars(to, limit, static_cast<int64_t>(bits)).ptr : std::to_chars(to, limit, bits).ptr;
}
