#include "format/charset.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>

#include "base/memory.h"

enum { MOST_CHARACTER_BYTES = 16 };

struct charset {
  iconv_t converter;
  size_t unit_size; // by which it moves past a fault
};

static bool is_open(iconv_t converter) {
  return (intptr_t)converter != -1;
}

bool charset_exists(const char *name) {
  iconv_t converter = iconv_open("UTF-8", name);
  if (is_open(converter)) iconv_close(converter);
  return is_open(converter);
}

// Zeros are a NUL in every encoding, so this is how many bytes make one.
static size_t unit_size_of(iconv_t converter) {
  char zeros[4] = {0};
  char out[1];
  char *from = zeros;
  char *to = out;
  iconv(converter, &from, &(size_t){sizeof zeros}, &to, &(size_t){sizeof out});
  return from > zeros ? (size_t)(from - zeros) : 1;
}

struct charset *charset_new(const char *name) {
  // A converter that has seen text no longer looks for a byte order mark.
  iconv_t trial = iconv_open("UTF-8", name);
  if (!is_open(trial)) return NULL;
  struct charset charset = {iconv_open("UTF-8", name), unit_size_of(trial)};
  iconv_close(trial);
  return is_open(charset.converter) ? memcpy(memory_new(sizeof charset), &charset, sizeof charset) : NULL;
}

void charset_free(struct charset *charset) {
  if (charset) iconv_close(charset->converter);
  free(charset);
}

void charset_convert(struct charset *charset, struct bytes *from, bool is_final, struct bytes *to) {
  char *next = from->data;
  size_t left = from->size;
  while (left > 0) {
    size_t room = 2 * left + MOST_CHARACTER_BYTES;
    char *end = bytes_reserve(to, room);
    int error = iconv(charset->converter, &next, &left, &end, &room) == (size_t)-1 ? errno : 0;
    to->size = end - to->data;
    if (error == EINVAL && !is_final) break;
    if (error == 0 || error == E2BIG) continue;
    size_t skipped = charset->unit_size < left ? charset->unit_size : left;
    next += skipped;
    left -= skipped;
    bytes_append(to, "\xff", 1);
  }
  if (left > 0) memmove(from->data, next, left);
  from->size = left;
}
