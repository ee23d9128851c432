// logfmt: key=value pairs between spaces. A value in quotes is text, and any other is read as a CSV cell is. A key that
// stands alone is true.
#include "format/framer.h"
#include "format/margins.h"
#include "format/parsing.h"

static struct span take_word(struct span *text, char other_end) {
  struct span word = {text->data, 0};
  while (word.size < text->size && !is_space(word.data[word.size]) && word.data[word.size] != other_end) {
    word.size++;
  }
  *text = span_from(*text, word.size);
  return word;
}

// Writers escape as JSON or as Go does. An escape that JSON lacks, as in a Windows path, leaves the value as written.
static struct span unescape(struct parsing *parsing, struct span inside) {
  struct span text = parsing_read_string(parsing, (struct span){inside.data - 1, inside.size + 2});
  if (!text.data || text.data == inside.data) return inside;
  return flat_keep_text(&parsing->flat, packed_put(flat_text_start(&parsing->flat), text.data, text.size));
}

static bool parse(struct parsing *parsing, struct span text) {
  static const char packed_true = PACKED_TRUE;
  struct flat *flat = &parsing->flat;
  bool has_pair = false;
  for (text = without_indent(parsing_begin_flat(parsing, text)); text.size > 0; text = without_indent(text)) {
    struct span key = take_word(&text, '=');
    struct span value;
    if (key.size == 0 || memchr(key.data, '"', key.size)) {
      return parsing_fail(parsing, "not valid logfmt: a key is empty or has a quote");
    }
    if (!take_byte(&text, '=')) {
      flat_add(flat, key, (struct span){&packed_true, 1}, FLAT_PACKED);
      continue;
    }
    has_pair = true;
    if (take_quoted(&text, &value)) {
      flat_add(flat, key, unescape(parsing, value), FLAT_TEXT);
    } else if (span_starts_with(text, "\"")) {
      return parsing_fail(parsing, "not valid logfmt: a quote is never closed");
    } else {
      value = take_word(&text, ' ');
      flat_add(flat, key, value, value.size > 0 && format_keeps_as_text(parsing->format, key) ? FLAT_TEXT : FLAT_CELL);
    }
  }
  flat_merge_repeats(flat);
  return has_pair || parsing_fail(parsing, "not valid logfmt: the line has no key=value");
}

const struct format_kind FORMAT_LOGFMT = {
    .name = "logfmt",
    .frame = framer_frame_line,
    .can_resume = framer_always_resumes,
    .fits = parse,
    .parse = parse,
    .access = &FLAT_ACCESS,
};
