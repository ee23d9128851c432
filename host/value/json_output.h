// The pieces that JSON text is written from. Any thread.
#pragma once

#include "value/json_text.h"
#include "value/member.h"

enum { JSON_MOST_ESCAPE_BYTES = 6 };

// By the bytes of their keys.
void json_sort_members(struct member *members, size_t count);
// As put_string, for text that is not plain ASCII.
char *put_special_string(char *to, struct span text);

static const uint64_t EACH_BYTE = UINT64_MAX / 0xff;

// The top bit of some byte is set if, and only if, one of the eight needs an escape or is not ASCII.
static inline uint64_t special_bits(uint64_t word) {
  return word | (word - EACH_BYTE * ' ') | ((word ^ EACH_BYTE * '"') - EACH_BYTE) |
         ((word ^ EACH_BYTE * '\\') - EACH_BYTE);
}

static inline uint64_t copy_word(char *to, const char *from, size_t size) {
  uint64_t word = size == 1 ? (uint8_t)*from : packed_word_at(from, size);
  if (size < sizeof word) word |= EACH_BYTE * ' ' << 8 * (size % sizeof word);
  memcpy(to, from, size);
  return special_bits(word) & EACH_BYTE * 0x80;
}

// Copies by words that may overlap, and tells whether all was plain ASCII, as most text is.
static inline __attribute__((always_inline)) bool copy_if_plain(char *to, struct span text) {
  uint64_t special = 0;
  size_t size = text.size;
  if (size >= 8) {
    for (size_t at = 0; at + 8 < size; at += 8) {
      special |= copy_word(to + at, text.data + at, 8);
    }
    special |= copy_word(to + size - 8, text.data + size - 8, 8);
  } else if (size >= 4) {
    special = copy_word(to, text.data, 4) | copy_word(to + size - 4, text.data + size - 4, 4);
  } else if (size >= 2) {
    special = copy_word(to, text.data, 2) | copy_word(to + size - 2, text.data + size - 2, 2);
  } else if (size == 1) {
    special = copy_word(to, text.data, 1);
  }
  return special == 0;
}

static inline size_t most_string_bytes(size_t size) {
  return size * JSON_MOST_ESCAPE_BYTES + 2;
}

// Needs most_string_bytes of room. Returns the end, or NULL if the text is not UTF-8.
static inline __attribute__((always_inline)) char *put_string(char *to, struct span text) {
  if (!copy_if_plain(to + 1, text)) return put_special_string(to, text);
  to[0] = to[text.size + 1] = '"';
  return to + text.size + 2;
}
