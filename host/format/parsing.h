// What a format works with while it parses an event. Each thread has one, whose memory serves event after event.
#pragma once

#include "format/flat.h"
#include "format/format.h"
#include "value/json_text.h"

struct parsing {
  // The caller of `parse` sets these four.
  const struct format *format;
  struct span header; // the framer's
  uint64_t line;
  bool is_utf8; // the text is known to be

  // `parse` may set these two, and its caller clears them.
  bool is_repaired;    // U+FFFD stands for something in the event
  bool is_nonstandard; // JSON that only a lenient parser takes

  char fault[FORMAT_FAULT_BYTES];
  struct json_parser *json;
  struct flat flat;
  struct bytes repaired;
  struct bytes scratch;
  struct bytes original; // an event that has been packed again for its caller
  struct selector selector;
};

// Freed when the thread ends.
struct parsing *parsing_of_thread(void);
// Gives back the memory that a large event needed.
void parsing_trim(struct parsing *parsing);

// Returns false.
bool parsing_fail(struct parsing *parsing, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Begins an event of named values. Gives its text, or a copy with U+FFFD for what is not UTF-8.
struct span parsing_begin_flat(struct parsing *parsing, struct span text);
// For a format that parses to `flat`.
extern const struct event_access FLAT_ACCESS;
// A JSON string with its quotes and JSON_PADDING, unescaped. It lasts until the next call. No data if it is broken.
struct span parsing_read_string(struct parsing *parsing, struct span quoted);
