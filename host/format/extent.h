// Finds where a JSON value ends, by its brackets and quotes alone, as its text arrives. Any thread.
//
// A broken value must not take its neighbours with it. So it is cut off at a line that is indented no further than its
// own first line and starts a value where JSON allows none. Valid JSON is never cut, however it is laid out.
#pragma once

#include "value/packed.h"

enum extent_end {
  EXTENT_OPEN, // more text is needed
  EXTENT_CLOSED,
  EXTENT_CUT,
};

struct extent_place {
  size_t size;    // bytes from the value's start
  uint64_t lines; // newlines among them
};

// Set the first four fields and zero the rest.
struct extent {
  size_t indent;    // of the line that it starts on
  bool is_element;  // of an array, so a comma or a bracket can end it
  bool is_confined; // to its first line
  bool is_junk;     // known to be broken, so its brackets mean nothing

  struct extent_place end;      // so far
  struct extent_place line_end; // the latest newline
  // Before the latest line that may be the next value, though JSON allows a nested one there. Zero if there is none.
  struct extent_place suspect;
  size_t depth;
  char previous; // the last byte that is not white space
  bool in_string;
  bool is_escaped;
  bool in_margin;
  char closers[JSON_MOST_DEPTH + 1];
};

// `text` begins with the value, and holds all that earlier calls saw up to `end`. Sets `end`.
enum extent_end extent_scan(struct extent *extent, struct span text, bool is_final);

// Takes a value of any kind from the front of the text, if that is EXTENT_CLOSED. `indent` is as in a struct extent.
enum extent_end extent_take_value(struct span *text, size_t indent, struct span *value);
