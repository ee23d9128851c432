// Holds a stream's text as it arrives, for a format to cut into the texts of its events. It reads nothing itself and
// parses nothing. One thread at a time.
//
//   framer_compact, append to `text` ──> framer_next, until it has no more ──> framer_detach
#pragma once

#include "format/format.h"

enum {
  FRAMER_MOST_EVENT_BYTES = 16 << 20,
  // Of an event that is too long, so that its failure can be stored.
  FRAMER_MOST_KEPT_BYTES = 32 << 20,
  // No decision about a stream as a whole waits for more than this.
  FRAMER_LOOKAHEAD_BYTES = 64 << 10,
};

struct frame {
  size_t start; // in the text that framer_detach gives next
  size_t size;
  uint64_t line;       // where it starts, from 1
  uint64_t end_offset; // in the stream; that of a line is after its newline
  size_t ending_size;  // of what lies between its text and that offset
  const char *fault;   // set if it is already known not to be an event
};

struct framer {
  const struct format *format;
  void *state;
  struct bytes header; // what the format has learned from the stream's start, and needs in order to parse
  // Once set, the stream gives no more frames. Completes "the input ...".
  const char *refusal;
  struct bytes warnings; // as `struct batch` has them, until batch_cut takes them
  bool is_resumed;       // past the stream's start
  bool is_finished;
  bool is_quiet; // nothing has arrived for a while, so what only waits for the next line should be given
  char newline;

  struct bytes text; // with room for JSON_PADDING after it
  size_t start;      // of what is not framed yet
  size_t searched;   // the line that was last looked for has no newline before this many bytes from `start`
  uint64_t offset;   // added to a position in `text`, gives that in the stream
  uint64_t line;     // at `start`
  uint64_t dropped;  // bytes of the current event that were not kept; they stood after FRAMER_MOST_KEPT_BYTES
};

// `offset` and `line` say where the first byte stands.
void framer_init(struct framer *framer, const struct format *format, uint64_t offset, uint64_t line);
void framer_free(struct framer *framer);

// Makes room for `size` more bytes, by forgetting what is framed. Only once framer_next has given false.
char *framer_compact(struct framer *framer, size_t size);
// False if more bytes are needed, or there are no more events.
bool framer_next(struct framer *framer, struct frame *frame);
// Hands over the text that the frames so far point into. Call it before the next framer_compact if there were any.
struct bytes framer_detach(struct framer *framer);

// The rest is for formats.

struct line {
  struct span text; // without its line break, or a byte order mark
  size_t end;       // after its line break, from the framer's `start`
  bool is_whole;
};

static inline struct span framer_rest(const struct framer *framer) {
  return (struct span){framer->text.data + framer->start, framer->text.size - framer->start};
}

// The line that begins `from` bytes into the rest. With 0, it first moves past any NUL bytes, which a crash leaves.
struct line framer_line(struct framer *framer, size_t from);
// Takes a line from text that is only being looked at. `is_final` says that nothing will follow the text.
struct line framer_take_line(const struct framer *framer, struct span *ahead, bool is_final);
// Warns of the line that is so many lines ahead, unless the same warning is still waiting. The text
// completes "line 7 ...".
void framer_warn(struct framer *framer, uint64_t lines_ahead, const char *warning);
void framer_advance(struct framer *framer, size_t size, uint64_t lines);
// Frames `text` and moves past `size` bytes.
enum framing framer_give(struct framer *framer, struct frame *frame, struct span text, size_t size, uint64_t lines);
// The same for a line, unless it is blank or not whole yet.
enum framing framer_give_line(struct framer *framer, struct frame *frame, struct line line);

// The `frame` and `can_resume` of a format that has an event on each line.
enum framing framer_frame_line(struct framer *framer, struct frame *frame);
bool framer_always_resumes(const struct format *format, struct span start);
