#include "format/framer.h"

#include "format/sniff.h"
#include "value/json_text.h"

// No decision waits for more than this.
enum { LOOKAHEAD_BYTES = 64 << 10, LARGE_BYTES = 1 << 20 };

enum step { STEP_FRAMED, STEP_AGAIN, STEP_STARVED };

void framer_init(struct framer *framer, bool is_text, uint64_t offset, uint64_t line) {
  *framer = (struct framer){.is_text = is_text, .offset = offset, .line = line, .is_sniffed = offset > 0};
  if (offset > 0 || is_text) framer->layout = LAYOUT_LINES;
  bytes_reserve(&framer->text, JSON_PADDING);
}

void framer_free(struct framer *framer) {
  bytes_free(&framer->text);
}

static struct span unframed(const struct framer *framer) {
  return (struct span){framer->text.data + framer->start, framer->text.size - framer->start};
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
  framer->searched = framer->in_value ? 0 : framer->text.size;
  framer->value.suspect.size = 0;
  framer->value.end.size = framer->value.line_end.size = framer->text.size;
  framer->value.in_margin = false;
}

char *framer_space(struct framer *framer, size_t size) {
  if (framer->start > 0) {
    memmove(framer->text.data, unframed(framer).data, unframed(framer).size);
    drop_framed(framer);
  }
  if (framer->text.size > FRAMER_MOST_KEPT_BYTES) drop_excess(framer);
  // Growing by steps would leave each old copy resident for a while.
  size_t room = framer->text.size < LARGE_BYTES ? 0 : FRAMER_MOST_KEPT_BYTES - framer->text.size;
  return bytes_reserve(&framer->text, room + size + JSON_PADDING);
}

void framer_filled(struct framer *framer, size_t size) {
  framer->text.size += size;
}

void framer_finish(struct framer *framer) {
  framer->is_finished = true;
}

struct bytes framer_detach(struct framer *framer) {
  struct bytes detached = framer->text;
  struct span rest = unframed(framer);
  framer->text.data = NULL;
  framer->text.capacity = 0;
  drop_framed(framer);
  framer->text.size = 0;
  bytes_reserve(&framer->text, rest.size + JSON_PADDING);
  bytes_append(&framer->text, rest.data, rest.size);
  return detached;
}

static void advance(struct framer *framer, size_t size, uint64_t lines) {
  framer->start += size;
  framer->line += lines;
  framer->searched = framer->dropped = 0;
}

// Frames `text` and moves past `size` bytes.
static enum step give(struct framer *framer, struct frame *frame, struct span text, size_t size, uint64_t lines) {
  *frame = (struct frame){.start = text.data - framer->text.data, .size = text.size, .line = framer->line};
  frame->end_offset = framer->offset + framer->start + size;
  if (text.size + framer->dropped > FRAMER_MOST_KEPT_BYTES) {
    frame->size = FRAMER_MOST_KEPT_BYTES - (frame->start - framer->start);
    frame->fault = "the event is longer than the limit of 16 MiB; only its first 32 MiB are kept";
  } else if (text.size > FRAMER_MOST_EVENT_BYTES) {
    frame->fault = "the event is longer than the limit of 16 MiB";
  }
  advance(framer, size, lines);
  return STEP_FRAMED;
}

static enum step begin_value(struct framer *framer, bool is_junk) {
  framer->in_value = true;
  framer->value = (struct extent){
      .indent = framer->indent,
      .is_element = framer->in_array,
      .is_confined = framer->in_array && framer->array.is_confined,
      .is_junk = is_junk,
  };
  return STEP_AGAIN;
}

static enum step frame_value(struct framer *framer, struct frame *frame) {
  struct span text = unframed(framer);
  enum extent_end end = extent_scan(&framer->value, text, framer->is_finished);
  if (end == EXTENT_OPEN) return STEP_STARVED;
  if (framer->is_trial && end == EXTENT_CUT) framer->layout = LAYOUT_LINES;
  framer->in_value = framer->is_trial = false;
  framer->array.needs_comma = end == EXTENT_CLOSED;
  framer->array.has_fault |= end == EXTENT_CUT;
  text.size = framer->value.end.size;
  return give(framer, frame, without_margins(text), text.size, framer->value.end.lines);
}

static enum step blame_array(struct framer *framer, struct frame *frame, const char *fault) {
  if (framer->array.has_fault) return STEP_AGAIN;
  framer->array.has_fault = true;
  give(framer, frame, (struct span){unframed(framer).data, 0}, 0, 0);
  frame->fault = fault;
  return STEP_FRAMED;
}

// Whether anything but white space follows within the array's bounds.
static bool skip_array_space(struct framer *framer) {
  for (struct span rest = unframed(framer); rest.size > 0; rest = unframed(framer)) {
    bool is_newline = *rest.data == '\n';
    if (!is_json_space(*rest.data)) return true;
    if (is_newline && framer->array.is_confined) return false;
    framer->array.in_margin |= is_newline;
    if (framer->array.in_margin) framer->indent = is_newline ? 0 : framer->indent + 1;
    advance(framer, 1, is_newline);
  }
  return false;
}

static enum step frame_in_array(struct framer *framer, struct frame *frame) {
  if (!skip_array_space(framer)) {
    if (unframed(framer).size == 0 && !framer->is_finished) return STEP_STARVED;
    framer->in_array = false;
    return blame_array(framer, frame, "not valid JSON: the array is never closed, so events may be missing");
  }
  char next = *unframed(framer).data;
  bool needed_comma = framer->array.needs_comma;
  bool followed_comma = framer->array.follows_comma;
  framer->array.in_margin = framer->array.needs_comma = false;
  framer->array.follows_comma = next == ',';
  if (next != ',' && next != ']') {
    return needed_comma ? blame_array(framer, frame, "not valid JSON: a comma is missing between two elements")
                        : begin_value(framer, false);
  }
  advance(framer, 1, 0);
  framer->in_array = next == ',';
  bool is_spare = next == ',' ? !needed_comma : followed_comma;
  return is_spare ? blame_array(framer, frame, "not valid JSON: a comma has no element beside it") : STEP_AGAIN;
}

// Goes into the array or object that starts the line.
static enum step enter(struct framer *framer, const char *opener) {
  framer->indent = opener - unframed(framer).data;
  advance(framer, framer->indent, 0);
  if (*opener == '{') return begin_value(framer, false);
  advance(framer, 1, 0);
  framer->in_array = true;
  memset(&framer->array, 0, sizeof framer->array);
  framer->array.is_confined = framer->layout == LAYOUT_LINES;
  return STEP_AGAIN;
}

enum line_form { FORM_WHOLE, FORM_OPEN, FORM_BROKEN };

// Whether a line that starts an array or an object holds just that, or leaves it open.
static enum line_form form_of(struct span content) {
  struct extent extent = {0};
  enum extent_end end = extent_scan(&extent, content, false);
  if (end == EXTENT_OPEN) return extent.in_string ? FORM_BROKEN : FORM_OPEN;
  return extent.end.size == content.size ? FORM_WHOLE : FORM_BROKEN;
}

// Takes the first line that is not blank, or its start if it is long. An empty container looks alike in both layouts.
static enum sniff choose_layout(struct framer *framer, struct span content, bool is_long) {
  enum framer_layout layout = LAYOUT_LINES;
  if (*content.data != '{' && *content.data != '[') {
    struct span ahead = json_without_bom(unframed(framer));
    bool is_final = framer->is_finished || ahead.size >= LOOKAHEAD_BYTES;
    if (ahead.size > LOOKAHEAD_BYTES) ahead.size = LOOKAHEAD_BYTES;
    enum sniff sniff = framer->is_known_json ? SNIFF_FINE : sniff_csv(ahead, is_final, &framer->refusal);
    if (sniff != SNIFF_FINE) return sniff;
  } else if (is_long ? *content.data == '[' : form_of(content) == FORM_OPEN) {
    layout = LAYOUT_PRETTY;
    framer->is_trial = content.size > 1;
  } else if (content.size == 2) {
    layout = LAYOUT_UNKNOWN;
  }
  framer->layout = layout;
  return SNIFF_FINE;
}

// STEP_FRAMED means that the line is one event, and is left to the caller.
static enum step route_json_line(struct framer *framer, struct span line) {
  bool is_long = line.size > LOOKAHEAD_BYTES;
  struct span content = without_margins((struct span){line.data, is_long ? LOOKAHEAD_BYTES : line.size});
  if (content.size == 0) return STEP_FRAMED;
  if (framer->layout == LAYOUT_UNKNOWN && choose_layout(framer, content, is_long) != SNIFF_FINE) return STEP_STARVED;
  char first = *content.data;
  if (framer->layout != LAYOUT_PRETTY) {
    return first == '[' && (is_long || form_of(content) == FORM_WHOLE) ? enter(framer, content.data) : STEP_FRAMED;
  }
  if (first == '{' || first == '[') return enter(framer, content.data);
  if (first != ',' && content.data == line.data) return STEP_FRAMED;
  // The remains of a value that closed too early. What is nested in them must not pass for events.
  advance(framer, content.data - unframed(framer).data, 0);
  return begin_value(framer, true);
}

static enum step frame_line(struct framer *framer, struct frame *frame) {
  struct span rest = unframed(framer);
  const char *newline = memchr(rest.data + framer->searched, '\n', rest.size - framer->searched);
  size_t size = newline ? (size_t)(newline - rest.data) : rest.size;
  bool is_whole = newline || (framer->is_finished && size > 0);
  framer->searched = size;
  struct span line = json_without_bom((struct span){rest.data, size});
  if (line.size > 0 && line.data[line.size - 1] == '\r') line.size--;
  if (!is_whole && line.size <= LOOKAHEAD_BYTES) return STEP_STARVED;
  enum step step = !framer->is_text ? route_json_line(framer, line) : STEP_FRAMED;
  if (step != STEP_FRAMED) return step;
  if (!is_whole) return STEP_STARVED;
  size += newline != NULL;
  if (framer->dropped > 0 || without_margins(line).size > 0) return give(framer, frame, line, size, 1);
  advance(framer, size, 1);
  return STEP_AGAIN;
}

bool framer_next(struct framer *framer, struct frame *frame) {
  if (!framer->is_sniffed) {
    if (sniff_encoding(unframed(framer), framer->is_finished, &framer->refusal) == SNIFF_UNSURE) return false;
    framer->is_sniffed = true;
  }
  enum step step = STEP_AGAIN;
  while (step == STEP_AGAIN && !framer->refusal) {
    if (framer->in_value) {
      step = frame_value(framer, frame);
    } else {
      step = framer->in_array ? frame_in_array(framer, frame) : frame_line(framer, frame);
    }
    if (step == STEP_FRAMED && framer->done_offset && frame->end_offset <= framer->done_offset) step = STEP_AGAIN;
  }
  return step == STEP_FRAMED;
}

bool framer_spans_lines(bool is_text, struct span start) {
  struct framer framer;
  framer_init(&framer, is_text, 0, 1);
  memcpy(framer_space(&framer, start.size), start.data, start.size);
  framer_filled(&framer, start.size);
  for (struct frame frame; framer.layout == LAYOUT_UNKNOWN && framer_next(&framer, &frame);) {
  }
  framer_free(&framer);
  return framer.layout == LAYOUT_PRETTY;
}
