// JSON with `each`: every value is a *wrapper* around an array, whose elements are the events. They are framed as they
// come, so a wrapper may have any size. An array at the top is taken as a list of wrappers.
#include <stdio.h>

#include "base/memory.h"
#include "format/json.h"
#include "format/margins.h"
#include "value/json_text.h"

enum { MOST_STEPS = 32, ALWAYS_SEARCHED_BYTES = 256 << 10 };

enum wrapper_part {
  PART_NONE,
  PART_ARRAY,
  PART_TAIL,     // what follows the array
  PART_EMPTY,    // all of a wrapper that has null for the array
  PART_UNFITTED, // all of a value that has no such array
};

struct each_framing {
  struct json_framing json;
  enum wrapper_part part;
  size_t indent;           // of the line on which the wrapper starts
  bool follows_text;       // on its line
  size_t searched_in_vain; // bytes in which the array has not begun
  size_t depth;            // of the containers around the array
  char closers[MOST_STEPS];
};

enum search { SEARCH_FOUND, SEARCH_NULL, SEARCH_ABSENT, SEARCH_STARVED };

static enum search failure_of(enum extent_end end) {
  return end == EXTENT_OPEN ? SEARCH_STARVED : SEARCH_ABSENT;
}

static bool is_at_path(struct span path, struct span name) {
  if (name.size > path.size || memcmp(path.data, name.data, name.size) != 0) return false;
  return name.size == path.size || path.data[name.size] == '.';
}

// Moves to the value of the container's next member or element, and gives its key or its index.
static enum extent_end take_name(struct span *rest, char closer, size_t index, char *digits, struct span *name) {
  if (closer == ']') {
    *name = span_between(digits, json_put_integer(digits, index, false));
    return EXTENT_CLOSED;
  }
  if (*rest->data != '"') return EXTENT_CUT;
  enum extent_end end = extent_take_value(rest, 0, name);
  if (end != EXTENT_CLOSED) return end;
  *name = (struct span){name->data + 1, name->size - 2};
  *rest = without_indent(*rest);
  if (rest->size > 0 && !take_byte(rest, ':')) return EXTENT_CUT;
  *rest = without_indent(*rest);
  return rest->size > 0 ? EXTENT_CLOSED : EXTENT_OPEN;
}

// `rest` starts with a container. If the array is found, it is moved past the opening bracket.
static enum search search(struct each_framing *each, struct span *rest, struct span path) {
  char closer = *rest->data == '{' ? '}' : ']';
  if (each->depth == MOST_STEPS) return SEARCH_ABSENT;
  each->closers[each->depth++] = closer;
  *rest = span_from(*rest, 1);
  for (size_t index = 1;; index++) {
    *rest = without_indent(*rest);
    if (rest->size > 0 && index > 1 && !take_byte(rest, ',')) return SEARCH_ABSENT;
    *rest = without_indent(*rest);
    char digits[JSON_MOST_NUMBER_BYTES];
    struct span name;
    enum extent_end end = rest->size > 0 ? take_name(rest, closer, index, digits, &name) : EXTENT_OPEN;
    if (end != EXTENT_CLOSED) return failure_of(end);
    bool is_last_step = span_equals(name, path);
    if (is_last_step && take_byte(rest, '[')) return SEARCH_FOUND;
    if (is_at_path(path, name) && *rest->data == 'n') return SEARCH_NULL;
    if (!is_last_step && is_at_path(path, name) && (*rest->data == '{' || *rest->data == '[')) {
      return search(each, rest, span_from(path, name.size + 1));
    }
    end = extent_take_value(rest, each->indent, &name);
    if (end != EXTENT_CLOSED) return failure_of(end);
  }
}

static enum framing begin_wrapper(struct framer *framer, struct each_framing *each) {
  struct span text = framer_rest(framer);
  bool is_last_try = framer->is_finished || text.size > FRAMER_MOST_EVENT_BYTES;
  // Each search starts again, so in a long text the next waits until that has doubled.
  bool is_due = text.size <= ALWAYS_SEARCHED_BYTES || text.size >= 2 * each->searched_in_vain || framer->is_quiet;
  if (!is_due && !is_last_try) return FRAMING_STARVED;
  struct span rest = text;
  each->depth = 0;
  enum search found = search(each, &rest, span_of_string(framer->format->options.each));
  each->searched_in_vain = found == SEARCH_STARVED && !is_last_try ? text.size : 0;
  if (each->searched_in_vain > 0) return FRAMING_STARVED;
  each->json.indent = each->indent;
  each->json.was_cut = false;
  each->follows_text = true;
  if (found != SEARCH_FOUND) {
    each->part = found == SEARCH_NULL ? PART_EMPTY : PART_UNFITTED;
    return json_begin_value(&each->json, false);
  }
  each->part = PART_ARRAY;
  framer_advance(framer, rest.data - text.data, count_lines(span_between(text.data, rest.data)));
  return json_begin_array(&each->json, false);
}

static enum framing frame_between_wrappers(struct framer *framer, struct each_framing *each, struct frame *frame) {
  struct span rest = framer_rest(framer);
  if (rest.size == 0) return FRAMING_STARVED;
  if (*rest.data == '{') return begin_wrapper(framer, each);
  size_t mark = rest.size - json_without_bom(rest).size;
  if (mark == 0 && !strchr(" \t\r\n[],", *rest.data)) return framer_frame_line(framer, frame);
  bool is_newline = *rest.data == '\n';
  each->follows_text = !is_newline && (each->follows_text || *rest.data == ',');
  if (!each->follows_text && mark == 0) each->indent = is_newline ? 0 : each->indent + 1;
  framer_advance(framer, mark > 0 ? mark : 1, is_newline);
  return FRAMING_AGAIN;
}

static void begin_tail(struct each_framing *each) {
  each->part = PART_TAIL;
  each->json.indent = each->indent;
  json_begin_value(&each->json, false);
  each->json.value.depth = each->depth;
  each->json.value.previous = ']';
  memcpy(each->json.value.closers + 1, each->closers, each->depth);
}

static enum framing frame_in_array(struct framer *framer, struct each_framing *each, struct frame *frame) {
  struct json_framing *json = &each->json;
  if (json->in_value) return json_frame_value(framer, json, frame);
  bool has_next = json_skip_array_space(framer, json);
  bool is_broken_off = json->array.in_margin && (json->was_cut || json->array.needs_comma);
  if (has_next && is_broken_off && *framer_rest(framer).data == '{' && json->indent <= each->indent) {
    // The wrapper was cut short, and this is the next one.
    json->in_array = each->follows_text = false;
    each->part = PART_NONE;
    each->indent = json->indent;
    if (json->was_cut) return FRAMING_AGAIN;
    framer_give(framer, frame, (struct span){framer_rest(framer).data, 0}, 0, 0);
    frame->fault = "not valid JSON: the array is never closed, so events may be missing";
    return FRAMING_FOUND;
  }
  if (has_next) json->was_cut = false;
  enum framing step = json_frame_in_array(framer, json, frame);
  if (!json->in_array && has_next) begin_tail(each);
  if (!json->in_array && !has_next) each->part = PART_NONE;
  return step;
}

static enum framing frame_each(struct framer *framer, struct frame *frame) {
  struct each_framing *each = framer->state;
  if (each->part == PART_NONE) return frame_between_wrappers(framer, each, frame);
  if (each->part == PART_ARRAY) return frame_in_array(framer, each, frame);
  if (json_frame_value(framer, &each->json, frame) == FRAMING_STARVED) return FRAMING_STARVED;
  bool is_unfitted = each->part == PART_UNFITTED;
  each->part = PART_NONE;
  if (each->json.was_cut) {
    frame->fault = "not valid JSON: the value is never closed, so events may be missing";
    return FRAMING_FOUND;
  }
  if (!frame->fault) frame->fault = framer->format->prepared;
  return is_unfitted ? FRAMING_FOUND : FRAMING_AGAIN;
}

static bool prepare(struct format *format, char *fault) {
  (void)snprintf(fault, FORMAT_FAULT_BYTES, "the value has no array at %.200s, which the each option names",
                 format->options.each);
  format->prepared = memory_copy_string(fault);
  return true;
}

const struct format_kind FORMAT_JSON_EACH = {
    .name = "json",
    .prepare = prepare,
    .framing_state_size = sizeof(struct each_framing),
    .frame = frame_each,
    .is_json = true,
    .fits = json_fits,
    .parse = json_parse_event,
    .access = &JSON_ACCESS,
};
