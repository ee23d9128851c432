// What a format must do. A new one is a file that defines a `struct format_kind`, and a line in the list of format.c.
//
//   bytes ──> decompress ──> charset ──> frame ──> parse ──> pack ──> batch
//             └── decoder.h: in order, one thread ──┘└── parsing.h: any thread ──┘
//
//   lines of JSON ──> encode ──> compress ──> bytes      (encoder_ffi.h)
#pragma once

#include "base/bytes.h"
#include "format/format_ffi.h"
#include "value/selection.h"

struct encoder;
struct frame;
struct framer;
struct parsing;

enum framing {
  FRAMING_FOUND,
  FRAMING_AGAIN, // it has moved on, but not past an event
  FRAMING_STARVED,
};

struct format_kind {
  const char *name;
  // Optional. Makes the format's `prepared`, or writes a fault and gives false.
  bool (*prepare)(struct format *format, char *fault);

  size_t framing_state_size; // zeroed, as the framer's `state`
  enum framing (*frame)(struct framer *framer, struct frame *frame);
  // Whether an event of a stream that begins so can be framed without reading all that is before it. NULL for never.
  bool (*can_resume)(const struct format *format, struct span start);
  bool is_json; // so an event's text can be passed on as it is

  // Optional. Whether a line could be part of this format. An input of which none could is refused as a whole.
  bool (*fits)(struct parsing *parsing, struct span line);
  // False leaves a fault in `parsing`.
  bool (*parse)(struct parsing *parsing, struct span text);
  // To what was parsed last. Its event is the `struct parsing`.
  const struct event_access *access;
  // Optional, for a text that does not parse. Takes from its front the first of the events that it may consist of.
  struct span (*split)(struct span *text);

  // Optional. Has the encoder go on below a header that a framer has found. False leaves a fault in the encoder.
  bool (*resume_encoding)(struct encoder *encoder, struct span header);
  // Optional. Appends a result, which is valid JSON with JSON_PADDING after it. False leaves a fault in the encoder.
  bool (*encode)(struct encoder *encoder, struct span json);
};

struct format {
  const struct format_kind *kind;
  struct format_options options;
  void *prepared; // the kind's own
  struct format *next;
};

extern const struct format_kind FORMAT_JSON, FORMAT_JSON_EACH, FORMAT_TEXT, FORMAT_CSV, FORMAT_TSV, FORMAT_LOGFMT,
    FORMAT_SYSLOG, FORMAT_ACCESS;
// Ends with NULL.
extern const struct format_kind *const FORMAT_KINDS[];

// Takes the next name from an option that is a list. False if there is none.
static inline bool format_take_name(const char **list, struct span *name) {
  const char *end = *list ? strchr(*list, '\n') : NULL;
  if (!end) return false;
  *name = (struct span){*list, end - *list};
  *list = end + 1;
  return true;
}

// Whether the `text` option has the name, so that its values are never read as numbers.
static inline bool format_keeps_as_text(const struct format *format, struct span name) {
  struct span listed;
  for (const char *list = format->options.text; format_take_name(&list, &listed);) {
    if (span_equals(listed, name)) return true;
  }
  return false;
}
