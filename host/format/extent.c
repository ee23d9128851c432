#include "format/extent.h"

#include "format/margins.h"

// What closes the container at this depth, or 0 if that is not known.
static char closer_at(const struct extent *extent, size_t depth) {
  if (depth == 0 || depth > JSON_MOST_DEPTH) return 0;
  return extent->closers[depth];
}

static bool may_take_value(const struct extent *extent) {
  char previous = extent->previous;
  bool follows_element = previous == ',' && closer_at(extent, extent->depth) != '}';
  return !extent->is_junk && (previous == '[' || previous == ':' || follows_element);
}

static enum extent_end cut(struct extent *extent, struct extent_place place) {
  extent->end = extent->suspect.size > 0 ? extent->suspect : place;
  return EXTENT_CUT;
}

// Stops at a newline too, which no string may hold.
static void skip_string(struct extent *extent, struct span text) {
  size_t at = extent->end.size;
  bool is_escaped = extent->is_escaped;
  for (; at < text.size && text.data[at] != '\n' && (is_escaped || text.data[at] != '"'); at++) {
    is_escaped = !is_escaped && text.data[at] == '\\';
  }
  extent->in_string = at == text.size;
  extent->is_escaped = is_escaped && extent->in_string;
  extent->end.size = at + (at < text.size && text.data[at] == '"');
}

// Whether the byte, which is the first on its line, must belong to the next value.
static bool starts_next(struct extent *extent, char byte) {
  extent->in_margin = false;
  size_t indent = extent->end.size - extent->line_end.size - 1;
  if (indent > extent->indent || strchr("\",:]}", byte)) return false;
  if (!may_take_value(extent)) return true;
  extent->suspect = extent->line_end;
  return false;
}

// As in [{"a":1,{"a":2}], where no newline helps.
static bool starts_next_element(const struct extent *extent) {
  return extent->is_element && extent->end.lines == 0 && extent->depth == 1 && extent->previous == ',' &&
         extent->closers[1] == '}';
}

// A closer that fits the container further out closes that one too. Whether the value is now whole.
static bool close_container(struct extent *extent, char byte) {
  if (extent->depth == 0) return false;
  char expected = closer_at(extent, extent->depth);
  if (!expected || expected == byte) {
    extent->depth--;
  } else if (closer_at(extent, extent->depth - 1) == byte) {
    extent->depth -= 2;
  }
  return extent->depth == 0 && !extent->is_junk;
}

// Takes a byte that is outside any string, and is not white space.
static enum extent_end take_mark(struct extent *extent, char byte) {
  if (extent->in_margin && starts_next(extent, byte)) return cut(extent, extent->line_end);
  if (extent->is_element && extent->depth == 0 && (byte == ',' || byte == ']')) return EXTENT_CLOSED;
  if (byte == '{' && starts_next_element(extent)) return cut(extent, extent->end);
  extent->previous = byte;
  extent->end.size++;
  extent->in_string = byte == '"';
  if ((byte == '{' || byte == '[') && ++extent->depth <= JSON_MOST_DEPTH) {
    extent->closers[extent->depth] = byte == '{' ? '}' : ']';
  }
  return (byte == '}' || byte == ']') && close_container(extent, byte) ? EXTENT_CLOSED : EXTENT_OPEN;
}

enum extent_end extent_scan(struct extent *extent, struct span text, bool is_final) {
  while (extent->end.size < text.size) {
    char byte = text.data[extent->end.size];
    if (extent->in_string) {
      skip_string(extent, text);
    } else if (byte == '\n') {
      if (extent->is_element && extent->depth == 0) return EXTENT_CLOSED;
      if (extent->is_confined) return cut(extent, extent->end);
      extent->line_end = extent->end;
      extent->end = (struct extent_place){extent->end.size + 1, extent->end.lines + 1};
      extent->in_margin = true;
    } else if (byte == ' ' || byte == '\t' || byte == '\r') {
      extent->end.size++;
    } else {
      enum extent_end end = take_mark(extent, byte);
      if (end != EXTENT_OPEN) return end;
    }
  }
  if (!is_final) return EXTENT_OPEN;
  return extent->depth == 0 && !extent->in_string ? EXTENT_CLOSED : cut(extent, extent->end);
}

enum extent_end extent_take_value(struct span *text, size_t indent, struct span *value) {
  struct span rest = *text;
  if (rest.size == 0) return EXTENT_OPEN;
  if (*rest.data == '{' || *rest.data == '[') {
    struct extent extent = {.indent = indent};
    enum extent_end end = extent_scan(&extent, rest, false);
    if (end != EXTENT_CLOSED) return end;
    rest = span_from(rest, extent.end.size);
  } else if (*rest.data == '"') {
    struct span inside = span_from(rest, 1);
    bool is_closed = take_quoted(&rest, &inside);
    if (memchr(inside.data, '\n', inside.size)) return EXTENT_CUT;
    if (!is_closed) return EXTENT_OPEN;
  } else {
    while (rest.size > 0 && !is_space(*rest.data) && !strchr(",]}{[\"", *rest.data)) {
      rest = span_from(rest, 1);
    }
    if (rest.data == text->data) return EXTENT_CUT;
  }
  *value = span_between(text->data, rest.data);
  *text = rest;
  return EXTENT_CLOSED;
}
