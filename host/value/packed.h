// The packed form of a value: self-contained bytes from which a Lua state builds it. JSON text is parsed to this form,
// on any thread, and messages travel and are stored in it.
//
//   JSON text ──json_pack───> packed ──build──> Lua value ──json_write──> JSON text
//                               ^───────pack────────┘
//
// A value is a tag and what the tag names. A `count` is four bytes. A `size` is one byte, or 255 and a count. Numbers
// are in the machine's byte order. A `layout` lists an object's keys in order: for each, a size that is twice its
// length, plus one if its value is null, and then its bytes. The store holds this form, so a change to it needs a new
// format there.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum packed_tag {
  PACKED_NIL,
  PACKED_FALSE,
  PACKED_TRUE,
  PACKED_NULL,
  PACKED_NUMBER,  // a double
  PACKED_INT64,   // eight bytes
  PACKED_UINT64,  // eight bytes, above the largest int64
  PACKED_STRING,  // size, bytes
  PACKED_ARRAY,   // count, values; a JSON array even when empty
  PACKED_LIST,    // the same for a table built in Lua
  PACKED_OBJECT,  // count, a layout of that many bytes, a value for each key that is not null
  PACKED_RECORD,  // the same for a table built in Lua, whose keys have no order
  PACKED_ERROR,   // the same for a structured error
  PACKED_MIXED,   // count, one of the tables above, then that many more keys and values
  PACKED_OPAQUE,  // two strings without tags: a registered kind's name, and the bytes that it made
  PACKED_SPELLED, // a double, and a string without a tag: how it was spelled, which its shortest digits would lose
};

enum {
  PACKED_LONG_SIZE = 255,
  PACKED_MOST_SIZE_BYTES = 5,
  JSON_MOST_DEPTH = 512,
  // Leaves room to wrap the deepest JSON in a message.
  PACKED_MOST_DEPTH = 1000,
};

// Doubles hold every whole number up to this one.
#define LARGEST_EXACT_INTEGER (INT64_C(1) << 53)

struct span {
  const char *data;
  size_t size;
};

// `width` is 2, 4 or 8. Copying fewer bytes into a wider word would go by way of memory, and stall the processor.
static inline uint64_t packed_word_at(const char *bytes, size_t width) {
  uint16_t two = 0;
  uint32_t four = 0;
  uint64_t eight = 0;
  if (width == sizeof two) memcpy(&two, bytes, sizeof two);
  if (width == sizeof four) memcpy(&four, bytes, sizeof four);
  if (width == sizeof eight) memcpy(&eight, bytes, sizeof eight);
  return two | four | eight;
}

// The bits in which the first and the last `width` bytes of two runs differ.
static inline uint64_t ends_differ(const char *one, const char *other, size_t size, size_t width) {
  uint64_t first = packed_word_at(one, width) ^ packed_word_at(other, width);
  return first | (packed_word_at(one + size - width, width) ^ packed_word_at(other + size - width, width));
}

// Keys are short, and a call of memcmp would cost more than comparing them.
static inline __attribute__((always_inline)) bool span_equals(struct span one, struct span other) {
  size_t size = one.size;
  if (size != other.size) return false;
  if (size > 32) return memcmp(one.data, other.data, size) == 0;
  if (size > 16)
    return !(ends_differ(one.data, other.data, 16, 8) |
             ends_differ(one.data + size - 16, other.data + size - 16, 16, 8));
  if (size >= 8) return !ends_differ(one.data, other.data, size, 8);
  if (size >= 4) return !ends_differ(one.data, other.data, size, 4);
  if (size >= 2) return !ends_differ(one.data, other.data, size, 2);
  return size == 0 || *one.data == *other.data;
}

// By their bytes, as memcmp gives it.
static inline int span_order(struct span one, struct span other) {
  size_t common = one.size < other.size ? one.size : other.size;
  int order = common > 0 ? memcmp(one.data, other.data, common) : 0;
  return order != 0 ? order : (one.size > other.size) - (one.size < other.size);
}

static inline struct span span_of_string(const char *text) {
  struct span span = {text, strlen(text)};
  return span;
}

// `start` is at most the size.
static inline struct span span_from(struct span text, size_t start) {
  struct span rest = {text.data + start, text.size - start};
  return rest;
}

static inline bool span_starts_with(struct span text, const char *prefix) {
  size_t size = strlen(prefix);
  return text.size >= size && memcmp(text.data, prefix, size) == 0;
}

// The writers need the room to be there, and return the end of what they wrote.

static inline char *packed_put(char *to, const void *data, size_t size) {
  memcpy(to, data, size);
  return to + size;
}

static inline char *packed_put_count(char *to, size_t count) {
  uint32_t narrow = (uint32_t)count;
  return packed_put(to, &narrow, sizeof narrow);
}

static inline char *packed_put_size(char *to, size_t size) {
  *to = (char)(size < PACKED_LONG_SIZE ? size : (size_t)PACKED_LONG_SIZE);
  return size < PACKED_LONG_SIZE ? to + 1 : packed_put_count(to + 1, size);
}

static inline char *packed_put_text(char *to, struct span text) {
  return packed_put(packed_put_size(to, text.size), text.data, text.size);
}

static inline char *packed_put_key_size(char *to, size_t size, bool is_null) {
  return packed_put_size(to, size * 2 + is_null);
}

static inline char *packed_put_key(char *to, struct span key, bool is_null) {
  return packed_put(packed_put_key_size(to, key.size, is_null), key.data, key.size);
}

// The readers take from the front of `rest`, and give false if it is too short.

static inline bool packed_take_span(struct span *rest, size_t size, struct span *taken) {
  if (size > rest->size) return false;
  taken->data = rest->data;
  taken->size = size;
  rest->data += size;
  rest->size -= size;
  return true;
}

static inline bool packed_take(struct span *rest, void *to, size_t size) {
  struct span taken;
  if (!packed_take_span(rest, size, &taken)) return false;
  memcpy(to, taken.data, size);
  return true;
}

static inline bool packed_take_count(struct span *rest, uint32_t *count) {
  return packed_take(rest, count, sizeof *count);
}

static inline bool packed_take_size(struct span *rest, uint32_t *size) {
  uint8_t first = 0;
  if (!packed_take(rest, &first, 1)) return false;
  *size = first;
  return first < PACKED_LONG_SIZE || packed_take_count(rest, size);
}

static inline bool packed_take_text(struct span *rest, struct span *text) {
  uint32_t size = 0;
  return packed_take_size(rest, &size) && packed_take_span(rest, size, text);
}

static inline bool packed_take_key(struct span *layout, struct span *key, bool *is_null) {
  uint32_t size = 0;
  if (!packed_take_size(layout, &size)) return false;
  *is_null = size % 2;
  return packed_take_span(layout, size / 2, key);
}
