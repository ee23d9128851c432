#include "value/json_rewrite.h"

#include <ctype.h>
#include <stdlib.h>

#include "value/numeral.h"
#include "value/readable.h"

enum { LEAST_LONG_DIGITS = 16, UNIT_ESCAPE_BYTES = 6 };

size_t json_non_number_size(struct span text) {
  static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
  for (size_t index = 0; index < sizeof words / sizeof *words; index++) {
    if (span_starts_with(text, words[index])) return strlen(words[index]);
  }
  return 0;
}

// The value of the \uXXXX at the start of the text, or -1.
static long code_unit_at(struct span text) {
  if (text.size < UNIT_ESCAPE_BYTES || !span_starts_with(text, "\\u")) return -1;
  char digits[5] = {0};
  memcpy(digits, text.data + 2, 4);
  return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

size_t json_escape_size(struct span text, bool *is_half) {
  enum { HALF_MASK = 0xfc00, FIRST_HALF = 0xd800, SECOND_HALF = 0xdc00 };
  long unit = code_unit_at(text);
  *is_half = false;
  if (unit < 0) return text.size > 1 ? 2 : 1;
  long half = unit & HALF_MASK;
  if (half == FIRST_HALF && (code_unit_at(span_from(text, UNIT_ESCAPE_BYTES)) & HALF_MASK) == SECOND_HALF) {
    return 2 * UNIT_ESCAPE_BYTES;
  }
  *is_half = half == FIRST_HALF || half == SECOND_HALF;
  return UNIT_ESCAPE_BYTES;
}

// Gives the size of the string in the text.
static size_t copy_string(struct json_rewrite *rewrite, struct span text, enum json_strictness strictness) {
  size_t at = 1;
  size_t copied = 0;
  while (at < text.size && text.data[at] != '"') {
    bool is_half = false;
    size_t size = text.data[at] == '\\' ? json_escape_size(span_from(text, at), &is_half) : 1;
    if (is_half && strictness == JSON_LENIENT) {
      bytes_append(&rewrite->text, text.data + copied, at - copied);
      bytes_append(&rewrite->text, "\\ufffd", UNIT_ESCAPE_BYTES);
      copied = at + size;
      rewrite->outcome = JSON_REPAIRED;
    }
    at += size;
  }
  at += at < text.size;
  bytes_append(&rewrite->text, text.data + copied, at - copied);
  return at;
}

// Spaces keep the index apart from whatever a broken text has beside the number.
static bool replace_numeral(struct json_rewrite *rewrite, struct span numeral) {
  char *to = bytes_reserve(&rewrite->text, numeral.size + NUMERAL_MOST_EXTRA_BYTES + JSON_MOST_NUMBER_BYTES);
  if (!numeral_pack(to, numeral, NUMERAL_KEEP_LONG)) return false;
  *to = ' ';
  to = json_put_integer(to + 1, rewrite->numerals.size / sizeof numeral, false);
  *to = ' ';
  rewrite->text.size = to + 1 - rewrite->text.data;
  bytes_append(&rewrite->numerals, &numeral, sizeof numeral);
  return true;
}

bool json_rewrite_text(struct json_rewrite *rewrite, struct span text, enum json_strictness strictness) {
  rewrite->text.size = rewrite->numerals.size = 0;
  rewrite->outcome = strictness == JSON_LENIENT && !json_is_utf8(text) ? JSON_REPAIRED : JSON_SOUND;
  if (rewrite->outcome == JSON_REPAIRED) text = readable_repair(&rewrite->repaired, text);
  for (int depth = 0; text.size > 0;) {
    char byte = *text.data;
    size_t size = 0;
    if (byte == '"') {
      size = copy_string(rewrite, text, strictness);
    } else if ((size = numeral_size(text)) > 0) {
      if (!replace_numeral(rewrite, (struct span){text.data, size})) return false;
    } else if (strictness == JSON_LENIENT && (size = json_non_number_size(text)) > 0) {
      bytes_append(&rewrite->text, "null", 4);
      if (rewrite->outcome == JSON_SOUND) rewrite->outcome = JSON_TOLERATED;
    } else {
      depth += (byte == '[' || byte == '{') - (byte == ']' || byte == '}');
      if (depth > JSON_MOST_DEPTH) return false;
      bytes_append(&rewrite->text, text.data, size = 1);
    }
    text = span_from(text, size);
  }
  bytes_reserve(&rewrite->text, JSON_PADDING);
  return true;
}

void json_rewrite_free(struct json_rewrite *rewrite) {
  bytes_free(&rewrite->text);
  bytes_free(&rewrite->numerals);
  bytes_free(&rewrite->repaired);
}

typedef unsigned char byte_vector __attribute__((vector_size(16)));
typedef int32_t word_vector __attribute__((vector_size(16)));

static word_vector digits_and_points_at(const char *text) {
  byte_vector bytes;
  memcpy(&bytes, text, sizeof bytes);
  return (word_vector)((byte_vector)(bytes - '.') <= '9' - '.');
}

// A run of 16 digits and points covers three whole four-byte words, wherever it starts. Most texts have no such words,
// and this finds that out without a branch that depends on them.
static bool may_have_long_run(struct span text) {
  word_vector found = {0};
  for (const char *at = text.data; at + 8 < text.data + text.size; at += sizeof found) {
    found |= (digits_and_points_at(at) & digits_and_points_at(at + 4) & digits_and_points_at(at + 8)) == -1;
  }
  return found[0] | found[1] | found[2] | found[3];
}

static bool is_digit_or_point(char byte) {
  return (byte >= '0' && byte <= '9') || byte == '.';
}

// Whether the run of digits and points at `start` is a number that keeps its spelling.
static bool is_long_number(struct span text, size_t start) {
  if (start > 0 && (text.data[start - 1] == '"' || isalpha((unsigned char)text.data[start - 1]))) return false;
  struct span numeral = {text.data + start, numeral_size(span_from(text, start))};
  char packed[JSON_MOST_NUMBER_BYTES + NUMERAL_MOST_EXTRA_BYTES];
  if (numeral.size > JSON_MOST_NUMBER_BYTES) return true;
  return numeral.size > 0 && numeral_pack(packed, numeral, NUMERAL_KEEP_LONG) && *packed == PACKED_SPELLED;
}

bool json_may_have_long_number(struct span text) {
  if (!may_have_long_run(text)) return false;
  for (size_t at = LEAST_LONG_DIGITS - 1; at < text.size; at += LEAST_LONG_DIGITS) {
    if (!is_digit_or_point(text.data[at])) continue;
    size_t start = at;
    while (start > 0 && is_digit_or_point(text.data[start - 1])) {
      start--;
    }
    while (at < text.size && is_digit_or_point(text.data[at])) {
      at++;
    }
    if (at - start >= LEAST_LONG_DIGITS && is_long_number(text, start)) return true;
  }
  return false;
}

bool json_may_have_negative_zero(struct span text) {
  const char *end = text.data + text.size;
  for (const char *sign = text.data; (sign = memchr(sign, '-', end - sign)); sign++) {
    if (sign + 1 < end && sign[1] == '0' && (sign + 2 == end || strchr(",]} \t\r\n", sign[2]))) return true;
  }
  return false;
}
