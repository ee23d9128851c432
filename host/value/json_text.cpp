#include <charconv>
#include <cmath>
#include <simdjson.h>

extern "C" {
#include "value/json_text.h"
}

namespace {

// Prices and measurements have few decimals. Two decimals of up to 15 digits are never one double, so one that reads
// back the same is the shortest, less its trailing zeros. Null if there is none.
char *put_short_decimal(char *to, double number) {
  constexpr int64_t SCALE = 1000000;
  auto scaled = static_cast<int64_t>(std::fabs(number) * SCALE + 0.5); // NOLINT(bugprone-incorrect-roundings): checked
  if (scaled == 0 || static_cast<double>(scaled) / SCALE != std::fabs(number)) return nullptr;
  if (number < 0) *to++ = '-';
  char *point = std::to_chars(to, to + JSON_MOST_NUMBER_BYTES / 2, scaled / SCALE).ptr;
  char *end = std::to_chars(point, point + JSON_MOST_NUMBER_BYTES / 4, SCALE + scaled % SCALE).ptr;
  *point = '.';
  while (end[-1] == '0') {
    end--;
  }
  return end;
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
    if (whole != 0 && static_cast<double>(whole) == number) return std::to_chars(to, limit, whole).ptr;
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
