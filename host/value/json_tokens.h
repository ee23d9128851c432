// The steps of the two JSON scanners (json_scan.h). Each `pass_` function takes the start of what it passes, and
// returns its end, or NULL. They may read on into the padding, and even pass the end of the text; the scanner then
// finds that the value did not end with it.
#pragma once

#include <ctype.h>
#include <endian.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "value/packed.h"

enum {
  MOST_SCANNED_DEPTH = 64,
  // With an exponent of two digits, no such number is too large for a double.
  MOST_NUMERAL_BYTES = 100,
  SHORT_BYTES = 16,
};

static inline const char *pass_space(const char *at, const char *end) {
  while (__builtin_expect((uint8_t)*at <= ' ', false) && at < end &&
         (*at == ' ' || *at == '\t' || *at == '\n' || *at == '\r')) {
    at++;
  }
  return at;
}

static inline bool starts_with_pair(const char *at, const char pair[2]) {
  return __builtin_expect(packed_word_at(at, 2) == packed_word_at(pair, 2), true);
}

// How many of the next SHORT_BYTES come before a quote, a backslash or a control character.
static inline int count_plain(const char *at) {
#ifdef __SSE2__
  __m128i bytes = _mm_loadu_si128((const __m128i *)at);
  __m128i special = _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(' ' - 1)), bytes);
  special |= _mm_cmpeq_epi8(bytes, _mm_set1_epi8('"')) | _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\'));
  return __builtin_ctz(_mm_movemask_epi8(special) | 1 << SHORT_BYTES);
#else
  int count = 0;
  while (count < SHORT_BYTES && (uint8_t)at[count] >= ' ' && at[count] != '"' && at[count] != '\\') {
    count++;
  }
  return count;
#endif
}

// The same, but it also stops at a byte that is not ASCII.
static inline int count_plain_ascii(const char *at) {
#ifdef __SSE2__
  __m128i bytes = _mm_loadu_si128((const __m128i *)at);
  __m128i special = _mm_cmplt_epi8(bytes, _mm_set1_epi8(' '));
  special |= _mm_cmpeq_epi8(bytes, _mm_set1_epi8('"')) | _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\'));
  return __builtin_ctz(_mm_movemask_epi8(special) | 1 << SHORT_BYTES);
#else
  int count = 0;
  while (count < SHORT_BYTES && (int8_t)at[count] >= ' ' && at[count] != '"' && at[count] != '\\') {
    count++;
  }
  return count;
#endif
}

// How many of the next SHORT_BYTES are the same in both, up to the first that differs.
static inline size_t count_same(const char *one, const char *other) {
#ifdef __SSE2__
  __m128i same = _mm_cmpeq_epi8(_mm_loadu_si128((const __m128i *)one), _mm_loadu_si128((const __m128i *)other));
  return __builtin_ctz(~_mm_movemask_epi8(same));
#else
  size_t count = 0;
  while (count < SHORT_BYTES && one[count] == other[count]) {
    count++;
  }
  return count;
#endif
}

// It declines surrogates, since half a pair is repaired and warned of.
static inline const char *pass_escape(const char *at) {
  if (at[1] != 'u') return at[1] && strchr("\"\\/bfnrt", at[1]) ? at + 2 : NULL;
  for (int place = 2; place < 6; place++) {
    if (!isxdigit((uint8_t)at[place])) return NULL;
  }
  return (at[2] | ' ') == 'd' && at[3] > '7' ? NULL : at + 6;
}

static inline const char *pass_digits(const char *at, const char *end) {
  const uint64_t each_byte = UINT64_MAX / 0xff;
  uint64_t others = 0;
  for (; !others && at < end; at += others ? (size_t)__builtin_ctzll(others) / 8 : sizeof others) {
    uint64_t word = le64toh(packed_word_at(at, sizeof word)) ^ each_byte * '0';
    others = (word | (word + each_byte * (0x80 - 10))) & each_byte * 0x80;
  }
  return at;
}

// Clears `is_canonical` unless json_put_number, or a kept spelling, is sure to give the same text.
static inline const char *pass_number(const char *start, const char *end, bool *is_canonical) {
  const char *digits = start + (*start == '-');
  const char *at = *digits == '0' ? digits + 1 : pass_digits(digits, end);
  if (at > digits && *at == '.') {
    // A tiny number is written with an exponent.
    bool is_tiny = packed_word_at(digits, 8) == packed_word_at("0.000000", 8);
    at = pass_digits(digits = at + 1, end);
    *is_canonical &= (at[-1] != '0') & !is_tiny;
  }
  if (at > digits && (*at | ' ') == 'e') {
    *is_canonical = false;
    at = pass_digits(digits = at + 1 + (at[1] == '+' || at[1] == '-'), end);
    if (at - digits > 2) return NULL;
  }
  return at > digits && at - start <= MOST_NUMERAL_BYTES ? at : NULL;
}
