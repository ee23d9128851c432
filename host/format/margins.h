// Small steps through text, which the formats share.
#pragma once

#include "value/packed.h"

static inline bool is_space(char byte) {
  return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

static inline bool is_digit(char byte) {
  return byte >= '0' && byte <= '9';
}

static inline struct span without_indent(struct span text) {
  while (text.size > 0 && is_space(*text.data)) {
    text = span_from(text, 1);
  }
  return text;
}

static inline struct span without_margins(struct span text) {
  while (text.size > 0 && is_space(text.data[text.size - 1])) {
    text.size--;
  }
  return without_indent(text);
}

static inline struct span span_between(const char *start, const char *end) {
  return (struct span){start, end - start};
}

// Moves past the byte if the text starts with it.
static inline bool take_byte(struct span *text, char byte) {
  bool is_next = text->size > 0 && *text->data == byte;
  if (is_next) *text = span_from(*text, 1);
  return is_next;
}

// Gives the text before the byte, and moves past both. That is all of the text if it lacks the byte.
static inline struct span take_until(struct span *text, char byte) {
  const char *found = memchr(text->data, byte, text->size);
  struct span taken = found ? span_between(text->data, found) : *text;
  *text = span_from(*text, taken.size + (found != NULL));
  return taken;
}

static inline struct span take_digits(struct span *text) {
  struct span digits = {text->data, 0};
  while (digits.size < text->size && is_digit(text->data[digits.size])) {
    digits.size++;
  }
  *text = span_from(*text, digits.size);
  return digits;
}

// Takes a string in double quotes, in which a backslash escapes the next byte. `inside` has its escapes as written.
static inline bool take_quoted(struct span *text, struct span *inside) {
  if (text->size == 0 || *text->data != '"') return false;
  const char *end = text->data + text->size;
  for (const char *quote = text->data; (quote = memchr(quote + 1, '"', end - quote - 1));) {
    const char *escapes = quote;
    while (escapes[-1] == '\\') {
      escapes--;
    }
    if ((quote - escapes) % 2 == 1) continue;
    *inside = span_between(text->data + 1, quote);
    *text = span_between(quote + 1, end);
    return true;
  }
  return false;
}

static inline uint64_t count_lines(struct span text) {
  uint64_t count = 0;
  for (const char *at = text.data; (at = memchr(at, '\n', text.data + text.size - at)); at++) {
    count++;
  }
  return count;
}
