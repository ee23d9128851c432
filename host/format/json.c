// JSON is one value a line, unless the first line leaves its value open; then values may span lines. An array at the
// top gives its elements, as they come. Objects that follow each other on a line are found when the line does not
// parse, or if it is long, as they come.
#include "format/json.h"

#include "format/encoder.h"
#include "format/margins.h"
#include "format/parsing.h"
#include "value/json_fault.h"

enum { LONG_LINE_BYTES = 256 << 10 };

enum framing json_begin_value(struct json_framing *json, bool is_junk) {
  json->in_value = true;
  json->dropped = 0;
  json->value = (struct extent){
      .indent = json->indent,
      .is_element = json->in_array,
      .is_confined = json->in_array && json->array.is_confined,
      .is_junk = is_junk,
  };
  return FRAMING_AGAIN;
}

enum framing json_frame_value(struct framer *framer, struct json_framing *json, struct frame *frame) {
  struct extent *value = &json->value;
  if (json->dropped != framer->dropped) {
    json->dropped = framer->dropped;
    value->suspect.size = 0;
    value->end.size = value->line_end.size = FRAMER_MOST_KEPT_BYTES;
    value->in_margin = false;
  }
  struct span text = framer_rest(framer);
  enum extent_end end = extent_scan(value, text, framer->is_finished);
  if (end == EXTENT_OPEN) return FRAMING_STARVED;
  json->was_cut = end == EXTENT_CUT;
  if (json->is_trial && json->was_cut) json->layout = JSON_LAYOUT_LINES;
  json->in_value = json->is_trial = false;
  json->array.needs_comma = !json->was_cut;
  json->array.has_fault |= json->was_cut;
  text.size = value->end.size;
  return framer_give(framer, frame, without_margins(text), text.size, value->end.lines);
}

static enum framing blame_array(struct framer *framer, struct json_framing *json, struct frame *frame,
                                const char *fault) {
  if (json->array.has_fault) return FRAMING_AGAIN;
  json->array.has_fault = true;
  framer_give(framer, frame, (struct span){framer_rest(framer).data, 0}, 0, 0);
  frame->fault = fault;
  return FRAMING_FOUND;
}

enum framing json_begin_array(struct json_framing *json, bool is_confined) {
  json->in_array = true;
  memset(&json->array, 0, sizeof json->array);
  json->array.is_confined = is_confined;
  return FRAMING_AGAIN;
}

bool json_skip_array_space(struct framer *framer, struct json_framing *json) {
  for (struct span rest = framer_rest(framer); rest.size > 0; rest = framer_rest(framer)) {
    bool is_newline = *rest.data == '\n';
    if (!is_space(*rest.data)) return true;
    if (is_newline && json->array.is_confined) return false;
    json->array.in_margin |= is_newline;
    if (json->array.in_margin) json->indent = is_newline ? 0 : json->indent + 1;
    framer_advance(framer, 1, is_newline);
  }
  return false;
}

enum framing json_frame_in_array(struct framer *framer, struct json_framing *json, struct frame *frame) {
  if (!json_skip_array_space(framer, json)) {
    if (framer_rest(framer).size == 0 && !framer->is_finished) return FRAMING_STARVED;
    json->in_array = false;
    return blame_array(framer, json, frame, "not valid JSON: the array is never closed, so events may be missing");
  }
  char next = *framer_rest(framer).data;
  bool needed_comma = json->array.needs_comma;
  bool followed_comma = json->array.follows_comma;
  json->array.in_margin = json->array.needs_comma = false;
  json->array.follows_comma = next == ',';
  if (next != ',' && next != ']') {
    return needed_comma ? blame_array(framer, json, frame, "not valid JSON: a comma is missing between two elements")
                        : json_begin_value(json, false);
  }
  framer_advance(framer, 1, 0);
  json->in_array = next == ',';
  bool is_spare = next == ',' ? !needed_comma : followed_comma;
  return is_spare ? blame_array(framer, json, frame, "not valid JSON: a comma has no element beside it")
                  : FRAMING_AGAIN;
}

// Goes into the array or object that starts the line.
static enum framing enter(struct framer *framer, struct json_framing *json, const char *opener) {
  json->indent = opener - framer_rest(framer).data;
  framer_advance(framer, json->indent, 0);
  if (*opener == '{') return json_begin_value(json, false);
  framer_advance(framer, 1, 0);
  return json_begin_array(json, json->layout == JSON_LAYOUT_LINES);
}

// What may stand between two values.
static struct span without_gap(struct span text) {
  while (text.size > 0 && (is_space(*text.data) || *text.data == 0)) {
    text = span_from(text, 1);
  }
  return text;
}

enum line_form { FORM_WHOLE, FORM_OPEN, FORM_BROKEN };

// Whether a line that starts an array or an object holds just that, or leaves it open. Several arrays of objects count
// as whole, but a log line such as "[1][main] up" does not.
static enum line_form form_of(struct span content) {
  struct extent extent = {0};
  enum extent_end end = extent_scan(&extent, content, false);
  if (end == EXTENT_OPEN) return extent.in_string ? FORM_BROKEN : FORM_OPEN;
  struct span rest = without_gap(span_from(content, extent.end.size));
  return rest.size == 0 || span_starts_with(rest, "[{") ? FORM_WHOLE : FORM_BROKEN;
}

// Takes the first line that is not blank, or its start if it is long. An empty container looks alike in both layouts.
static void choose_layout(struct json_framing *json, struct span content, bool is_long) {
  json->layout = JSON_LAYOUT_LINES;
  if (*content.data != '{' && *content.data != '[') return;
  if (is_long ? *content.data == '[' : form_of(content) == FORM_OPEN) {
    json->layout = JSON_LAYOUT_PRETTY;
    json->is_trial = content.size > 1;
  } else if (content.size == 2) {
    json->layout = JSON_LAYOUT_UNKNOWN;
  }
}

// Gives the object that starts a line if another follows it or the stream has gone quiet, and otherwise the line.
static enum framing frame_long_line(struct framer *framer, struct json_framing *json, struct frame *frame,
                                    struct line line) {
  if (!json->in_long_line) json->value = (struct extent){0};
  json->in_long_line = true;
  bool is_closed = json->value.end.size > 0 && json->value.depth == 0;
  if (!is_closed && framer->dropped == 0) is_closed = extent_scan(&json->value, line.text, false) == EXTENT_CLOSED;
  if (is_closed && framer->dropped == 0) {
    struct span value = {line.text.data, json->value.end.size};
    struct span next = without_gap(span_from(line.text, value.size));
    if (span_starts_with(next, "{") || (next.size == 0 && framer->is_quiet && !line.is_whole)) {
      json->in_long_line = false;
      return framer_give(framer, frame, value, value.data + value.size - framer_rest(framer).data, 0);
    }
  }
  json->in_long_line = !line.is_whole;
  return framer_give_line(framer, frame, line);
}

static enum framing frame_line(struct framer *framer, struct json_framing *json, struct frame *frame) {
  struct line line = framer_line(framer, 0);
  bool is_long = line.text.size > FRAMER_LOOKAHEAD_BYTES;
  struct span content =
      without_margins((struct span){line.text.data, is_long ? FRAMER_LOOKAHEAD_BYTES : line.text.size});
  if (content.size == 0) return framer_give_line(framer, frame, line);
  char first = *content.data;
  if (line.is_whole || is_long) {
    if (json->layout == JSON_LAYOUT_UNKNOWN) choose_layout(json, content, is_long);
  } else if (!framer->is_quiet || first != '{' || json->layout == JSON_LAYOUT_PRETTY) {
    return FRAMING_STARVED;
  }
  if (json->layout != JSON_LAYOUT_PRETTY) {
    if (first == '[' && (is_long || form_of(content) == FORM_WHOLE)) return enter(framer, json, content.data);
    bool is_awaited = !line.is_whole && framer->is_quiet;
    if (first == '{' && (line.text.size > LONG_LINE_BYTES || is_awaited))
      return frame_long_line(framer, json, frame, line);
    json->in_long_line &= !line.is_whole;
    return framer_give_line(framer, frame, line);
  }
  json->in_long_line = false;
  if (first == '{' || first == '[') return enter(framer, json, content.data);
  if (first != ',' && content.data == line.text.data) return framer_give_line(framer, frame, line);
  // The remains of a value that closed too early. What is nested in them must not pass for events.
  framer_advance(framer, content.data - framer_rest(framer).data, 0);
  return json_begin_value(json, true);
}

static enum framing frame_json(struct framer *framer, struct frame *frame) {
  struct json_framing *json = framer->state;
  if (framer->is_resumed) json->layout = JSON_LAYOUT_LINES;
  if (json->in_value) return json_frame_value(framer, json, frame);
  return json->in_array ? json_frame_in_array(framer, json, frame) : frame_line(framer, json, frame);
}

static bool can_resume(const struct format *format, struct span start) {
  struct framer framer;
  framer_init(&framer, format, 0, 1);
  bytes_append(&framer.text, start.data, start.size);
  const struct json_framing *json = framer.state;
  for (struct frame frame; json->layout == JSON_LAYOUT_UNKNOWN && framer_next(&framer, &frame);) {
  }
  bool is_pretty = json->layout == JSON_LAYOUT_PRETTY;
  framer_free(&framer);
  return !is_pretty;
}

bool json_fits(struct parsing *parsing, struct span line) {
  if (*line.data == '{') return true;
  bool may_be_long = line.size > FRAMER_LOOKAHEAD_BYTES / 2;
  if (*line.data == '[' && (may_be_long || form_of(line) != FORM_BROKEN || span_starts_with(line, "[{"))) return true;
  return json_parse(parsing->json, line, JSON_LENIENT) != JSON_BROKEN;
}

bool json_parse_event(struct parsing *parsing, struct span text) {
  enum json_outcome outcome = json_parse(parsing->json, text, JSON_LENIENT);
  if (outcome == JSON_BROKEN) json_describe_fault(text, JSON_LENIENT, parsing->line, parsing->fault);
  parsing->is_repaired = outcome == JSON_REPAIRED;
  parsing->is_nonstandard = outcome != JSON_SOUND;
  return outcome != JSON_BROKEN;
}

static void pack(void *parsing, const struct projection *projection, struct bytes *out) {
  json_pack(((struct parsing *)parsing)->json, projection, out);
}

static bool read_member(void *parsing, struct span name, struct scalar *value) {
  return json_read_member(((struct parsing *)parsing)->json, name, value);
}

const struct event_access JSON_ACCESS = {pack, read_member};

// An object ends where the next begins, or at NUL bytes before the next: a crash leaves those after half a line.
static struct span split(struct span *text) {
  struct span first = without_gap(*text);
  struct span rest = span_from(first, first.size);
  if (span_starts_with(first, "{")) {
    struct extent extent = {0};
    bool is_closed = extent_scan(&extent, first, false) == EXTENT_CLOSED;
    const char *zero = memchr(first.data, 0, extent.end.size);
    size_t size = zero ? (size_t)(zero - first.data) : is_closed ? extent.end.size : first.size;
    struct span next = without_gap(span_from(first, size));
    if (next.size == 0 || *next.data == '{') {
      first.size = size;
      rest = next;
    }
  }
  *text = rest;
  return first;
}

static bool encode(struct encoder *encoder, struct span json) {
  bytes_append(&encoder->out, json.data, json.size);
  return true;
}

const struct format_kind FORMAT_JSON = {
    .name = "json",
    .framing_state_size = sizeof(struct json_framing),
    .frame = frame_json,
    .can_resume = can_resume,
    .is_json = true,
    .fits = json_fits,
    .parse = json_parse_event,
    .access = &JSON_ACCESS,
    .split = split,
    .encode = encode,
};
