#include "value/readable.h"

#include "value/json_text.h"

size_t readable_character_size(struct span text) {
  unsigned char first = (unsigned char)*text.data;
  if (first < 0x80) return 1;
  size_t size = 2 + (size_t)(first >= 0xe0) + (size_t)(first >= 0xf0);
  // The first test of a continuation byte spares the library a call for each letter of Latin-1 text.
  bool may_fit = size <= text.size && (text.data[1] & 0xc0) == 0x80;
  return may_fit && json_is_utf8((struct span){text.data, size}) ? size : 0;
}

size_t readable_copy(char *to, const char *text, size_t size) {
  static const char digits[] = "0123456789abcdef";
  if (!to && json_is_utf8((struct span){text, size})) return size;
  size_t written = 0;
  for (size_t at = 0; at < size;) {
    size_t character = readable_character_size((struct span){text + at, size - at});
    unsigned char byte = (unsigned char)text[at];
    const char escape[] = {'\\', 'x', digits[byte >> 4], digits[byte & 15]};
    struct span piece = character > 0 ? (struct span){text + at, character} : (struct span){escape, sizeof escape};
    if (to) memcpy(to + written, piece.data, piece.size);
    written += piece.size;
    at += character > 0 ? character : 1;
  }
  return written;
}

// As Unicode advises, the start of a character that is cut short counts as one broken character.
static size_t broken_size(struct span text) {
  size_t size = 1;
  for (; size < 3 && size < text.size; size++) {
    char completed[] = {0, '\x80', '\x80', '\x80'};
    memcpy(completed, text.data, size + 1);
    if (readable_character_size((struct span){completed, sizeof completed}) <= size) break;
  }
  return size;
}

struct span readable_repair(struct bytes *to, struct span text) {
  const struct span replacement = span_of_string("\xef\xbf\xbd");
  to->size = 0;
  char *end = bytes_reserve(to, text.size * replacement.size + JSON_PADDING);
  while (text.size > 0) {
    size_t size = readable_character_size(text);
    end = size > 0 ? packed_put(end, text.data, size) : packed_put(end, replacement.data, replacement.size);
    text = span_from(text, size > 0 ? size : broken_size(text));
  }
  to->size = end - to->data;
  return (struct span){to->data, to->size};
}
