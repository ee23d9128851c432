// The parts of the JSON format that `each` builds on.
#pragma once

#include "format/extent.h"
#include "format/framer.h"

enum json_layout { JSON_LAYOUT_UNKNOWN, JSON_LAYOUT_LINES, JSON_LAYOUT_PRETTY };

struct json_framing {
  enum json_layout layout;
  size_t indent; // of the current line

  bool in_value;
  bool is_trial;    // the value may be a broken first line after all
  bool was_cut;     // the last value was never closed
  uint64_t dropped; // the framer's, when the value was last scanned
  struct extent value;

  bool in_long_line; // `value` is the first of that line
  bool in_array;
  struct {
    bool is_confined; // to its line
    bool in_margin;
    bool needs_comma;
    bool follows_comma;
    bool has_fault; // of its punctuation, which is reported once
  } array;
};

// The value is then the next text of the framer.
enum framing json_begin_value(struct json_framing *json, bool is_junk);
// While `in_value`.
enum framing json_frame_value(struct framer *framer, struct json_framing *json, struct frame *frame);
// The framer is past the opening bracket.
enum framing json_begin_array(struct json_framing *json, bool is_confined);
// While `in_array`. The first gives whether anything but white space follows within the array's bounds.
bool json_skip_array_space(struct framer *framer, struct json_framing *json);
enum framing json_frame_in_array(struct framer *framer, struct json_framing *json, struct frame *frame);

bool json_fits(struct parsing *parsing, struct span line);
bool json_parse_event(struct parsing *parsing, struct span text);
extern const struct event_access JSON_ACCESS;
