// Cuts a stream of bytes into the texts of its events, however the bytes are split as they arrive. It reads nothing
// itself and parses nothing. One thread at a time.
//
//   framer_space, framer_filled ... framer_finish ──> framer_next, until it has no more ──> framer_detach
//
// JSON is one value a line, unless the first line leaves its value open; then values may span lines. An array at the
// top gives its elements, as they come.
#pragma once

#include "base/bytes.h"
#include "format/extent.h"

enum {
  FRAMER_MOST_EVENT_BYTES = 16 << 20,
  // Of an event that is too long, so that its failure can be stored.
  FRAMER_MOST_KEPT_BYTES = 32 << 20,
};

struct frame {
  size_t start; // in the text that framer_detach gives next
  size_t size;
  uint64_t line;       // where it starts, from 1
  uint64_t end_offset; // in the stream; that of a line is after its newline
  const char *fault;   // set if it is already known not to be an event
};

enum framer_layout { LAYOUT_UNKNOWN, LAYOUT_LINES, LAYOUT_PRETTY };

// Its fields are private, but for the first four.
struct framer {
  // Once set, the stream as a whole is refused and gives no frames. Completes "the input ...".
  const char *refusal;
  bool is_text;         // each line is an event, whatever it holds
  bool is_known_json;   // so lines that look like CSV are only broken events
  uint64_t done_offset; // events that end up to here are passed over

  enum framer_layout layout;
  bool is_sniffed;
  bool is_finished;
  struct bytes text;
  size_t start;     // of what is not framed yet
  size_t searched;  // bytes from `start` that hold no newline
  uint64_t offset;  // added to a position in `text`, gives that in the stream
  uint64_t line;    // at `start`
  uint64_t dropped; // bytes of the current event that were not kept
  size_t indent;    // of the current line

  bool in_value;
  bool is_trial; // the value may be a broken first line after all
  struct extent value;

  bool in_array;
  struct {
    bool is_confined; // to its line
    bool in_margin;
    bool needs_comma;
    bool follows_comma;
    bool has_fault; // of its punctuation, which is reported once
  } array;
};

// `offset` and `line` say where the first byte stands. A stream that is resumed past its start is read as lines.
void framer_init(struct framer *framer, bool is_text, uint64_t offset, uint64_t line);
void framer_free(struct framer *framer);

// Whether the values of a stream that begins so may span lines.
bool framer_spans_lines(bool is_text, struct span start);

// Where to put up to `size` more bytes. Only once framer_next has given false.
char *framer_space(struct framer *framer, size_t size);
void framer_filled(struct framer *framer, size_t size);
// No more bytes will come.
void framer_finish(struct framer *framer);

// False if more bytes are needed, or there are no more events.
bool framer_next(struct framer *framer, struct frame *frame);
// Hands over the text that the frames so far point into, with JSON_PADDING after it. Call it before the next
// framer_space if there were any.
struct bytes framer_detach(struct framer *framer);
