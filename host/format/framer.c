#include "format/framer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "format/margins.h"
#include "value/json_text.h"

enum { LARGE_BYTES = 1 << 20 };

void framer_init(struct framer *framer, const struct format *format, uint64_t offset, uint64_t line) {
  *framer =
      (struct framer){.format = format, .is_resumed = offset > 0, .newline = '\n', .offset = offset, .line = line};
  framer->state = memory_new(format->kind->framing_state_size + 1);
  bytes_reserve(&framer->text, JSON_PADDING);
}

void framer_free(struct framer *framer) {
  free(framer->state);
  bytes_free(&framer->header);
  bytes_free(&framer->warnings);
  bytes_free(&framer->text);
}

static void drop_framed(struct framer *framer) {
  framer->offset += framer->start;
  framer->text.size -= framer->start;
  framer->start = 0;
}

// All of the excess has been looked at, so only its size still matters.
static void drop_excess(struct framer *framer) {
  size_t excess = framer->text.size - FRAMER_MOST_KEPT_BYTES;
  framer->text.size -= excess;
  framer->dropped += excess;
  framer->offset += excess;
  if (framer->searched > framer->text.size) framer->searched = framer->text.size;
}

char *framer_compact(struct framer *framer, size_t size) {
  if (framer->start > 0) {
    memmove(framer->text.data, framer_rest(framer).data, framer_rest(framer).size);
    drop_framed(framer);
  }
  if (framer->text.size > FRAMER_MOST_KEPT_BYTES) drop_excess(framer);
  // Growing by steps would leave each old copy resident for a while.
  size_t room = framer->text.size < LARGE_BYTES ? 0 : FRAMER_MOST_KEPT_BYTES - framer->text.size;
  return bytes_reserve(&framer->text, room + size + JSON_PADDING);
}

struct bytes framer_detach(struct framer *framer) {
  struct bytes detached = framer->text;
  struct span rest = framer_rest(framer);
  drop_framed(framer);
  framer->text = (struct bytes){0};
  bytes_reserve(&framer->text, rest.size + JSON_PADDING);
  bytes_append(&framer->text, rest.data, rest.size);
  return detached;
}

void framer_warn(struct framer *framer, uint64_t lines_ahead, const char *warning) {
  struct bytes *warnings = &framer->warnings;
  if (warnings->size > 0 && strstr(warnings->data, warning)) return;
  size_t room = strlen(warning) + JSON_MOST_NUMBER_BYTES;
  warnings->size +=
      snprintf(bytes_reserve(warnings, room), room, "%" PRIu64 " %s\n", framer->line + lines_ahead, warning);
}

void framer_advance(struct framer *framer, size_t size, uint64_t lines) {
  framer->start += size;
  framer->line += lines;
  framer->searched = lines == 0 && framer->searched > size ? framer->searched - size : 0;
  framer->dropped = 0;
}

static inline struct line line_of(struct span rest, size_t from, const char *newline, bool is_final) {
  size_t end = newline ? (size_t)(newline - rest.data) : rest.size;
  struct span text = json_without_bom((struct span){rest.data + from, end - from});
  // A program that writes CRLF to a text file on Windows gets two CRs.
  for (int count = 0; count < 2 && text.size > 0 && text.data[text.size - 1] == '\r'; count++) {
    text.size--;
  }
  return (struct line){text, end + (newline != NULL), newline || (is_final && end > from)};
}

struct line framer_line(struct framer *framer, size_t from) {
  struct span rest = framer_rest(framer);
  if (from == 0 && rest.size > 0 && *rest.data == 0) {
    size_t zeros = 1;
    while (zeros < rest.size && rest.data[zeros] == 0) {
      zeros++;
    }
    framer_advance(framer, zeros, 0);
    rest = span_from(rest, zeros);
  }
  size_t searched = framer->searched > from ? framer->searched : from;
  const char *newline = memchr(rest.data + searched, framer->newline, rest.size - searched);
  framer->searched = newline ? (size_t)(newline - rest.data) : rest.size;
  return line_of(rest, from, newline, framer->is_finished);
}

struct line framer_take_line(const struct framer *framer, struct span *ahead, bool is_final) {
  struct line line = line_of(*ahead, 0, memchr(ahead->data, framer->newline, ahead->size), is_final);
  *ahead = span_from(*ahead, line.end);
  return line;
}

enum framing framer_give(struct framer *framer, struct frame *frame, struct span text, size_t size, uint64_t lines) {
  *frame = (struct frame){.start = text.data - framer->text.data, .size = text.size, .line = framer->line};
  frame->end_offset = framer->offset + framer->start + size;
  frame->ending_size = framer->start + size - (frame->start + text.size);
  if (text.size + framer->dropped > FRAMER_MOST_KEPT_BYTES) {
    frame->size = FRAMER_MOST_KEPT_BYTES - (frame->start - framer->start);
    frame->fault = "the event is longer than the limit of 16 MiB; only its first 32 MiB are kept";
  } else if (text.size > FRAMER_MOST_EVENT_BYTES) {
    frame->fault = "the event is longer than the limit of 16 MiB";
  }
  framer_advance(framer, size, lines);
  return FRAMING_FOUND;
}

enum framing framer_give_line(struct framer *framer, struct frame *frame, struct line line) {
  if (!line.is_whole) return FRAMING_STARVED;
  if (framer->dropped > 0 || without_margins(line.text).size > 0) {
    return framer_give(framer, frame, line.text, line.end, 1);
  }
  framer_advance(framer, line.end, 1);
  return FRAMING_AGAIN;
}

enum framing framer_frame_line(struct framer *framer, struct frame *frame) {
  return framer_give_line(framer, frame, framer_line(framer, 0));
}

bool framer_always_resumes(const struct format *format, struct span start) {
  (void)format;
  (void)start;
  return true;
}

bool framer_next(struct framer *framer, struct frame *frame) {
  enum framing step = FRAMING_AGAIN;
  while (step == FRAMING_AGAIN && !framer->refusal) {
    step = framer->format->kind->frame(framer, frame);
  }
  return step == FRAMING_FOUND;
}
