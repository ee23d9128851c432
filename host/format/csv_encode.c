// A cell is made from the JSON text of its value, so a number keeps its spelling, and an array or an object stays JSON.
#include "format/csv_encode.h"

#include <stdio.h>

#include "format/csv_header.h"
#include "format/extent.h"
#include "format/parsing.h"

enum { MOST_SHOWN_BYTES = 100 };

// `members` is what follows an object's opening brace. The key lasts until the next string is read.
static bool take_member(struct parsing *parsing, struct span *members, struct span *key, struct span *value) {
  *members = without_indent(*members);
  if (!span_starts_with(*members, "\"") || extent_take_value(members, 0, key) != EXTENT_CLOSED) return false;
  take_until(members, ':');
  *members = without_indent(*members);
  if (extent_take_value(members, 0, value) != EXTENT_CLOSED) return false;
  take_until(members, ',');
  *key = parsing_read_string(parsing, *key);
  return key->data != NULL;
}

static void add_name(struct encoder *encoder, struct span name) {
  char *end = packed_put_text(bytes_reserve(&encoder->names, PACKED_MOST_SIZE_BYTES + name.size), name);
  encoder->names.size = end - encoder->names.data;
}

static void index_names(struct encoder *encoder) {
  struct span name;
  keys_reset(&encoder->columns, encoder->names.size);
  for (struct span rest = {encoder->names.data, encoder->names.size}; packed_take_text(&rest, &name);) {
    keys_add(&encoder->columns, name);
  }
}

static void put_cell(struct encoder *encoder, struct span text, bool is_text) {
  bool needs_quotes = false;
  for (size_t at = 0; at < text.size; at++) {
    char byte = text.data[at];
    needs_quotes |= byte == encoder->delimiter || byte == '"' || byte == '\n' || byte == '\r';
  }
  char *to = bytes_room(&encoder->out, 2 * text.size + sizeof "\"'\"");
  if (needs_quotes) *to++ = '"';
  if (is_text && encoder->escapes && csv_is_formula(text)) *to++ = '\'';
  for (size_t at = 0; at < text.size; at++) {
    *to++ = text.data[at];
    if (text.data[at] == '"') *to++ = '"';
  }
  if (needs_quotes) *to++ = '"';
  encoder->out.size = to - encoder->out.data;
}

static void choose_columns(struct encoder *encoder, struct parsing *parsing, struct span members) {
  const struct format *format = encoder->format;
  struct span name;
  struct span value;
  const char *fallback = strcmp(format->kind->name, "tsv") == 0 ? "\t" : ",";
  encoder->delimiter = *(format->options.delimiter ? format->options.delimiter : fallback);
  for (const char *list = format->options.columns; format_take_name(&list, &name);) {
    add_name(encoder, name);
  }
  while (!format->options.columns && take_member(parsing, &members, &name, &value)) {
    add_name(encoder, name);
  }
  index_names(encoder);
}

static void put_header(struct encoder *encoder) {
  struct span name;
  for (struct span rest = {encoder->names.data, encoder->names.size}; packed_take_text(&rest, &name);) {
    put_cell(encoder, name, true);
    bytes_append(&encoder->out, rest.size > 0 ? &encoder->delimiter : "\n", 1);
  }
}

static bool refuse(struct encoder *encoder, const char *before, struct span name, const char *after) {
  size_t size = name.size < MOST_SHOWN_BYTES ? name.size : MOST_SHOWN_BYTES;
  (void)snprintf(encoder->fault, sizeof encoder->fault, "%s%.*s%s", before, (int)size, name.data, after);
  return false;
}

bool csv_resume_encoding(struct encoder *encoder, struct span header) {
  const struct csv_header *found = (const struct csv_header *)header.data;
  encoder->delimiter = found->dialect.delimiter;
  encoder->names.size = 0;
  for (uint32_t number = 0; number < found->count; number++) {
    add_name(encoder, csv_column_name(found, number));
  }
  index_names(encoder);
  struct span name;
  for (const char *list = encoder->format->options.columns; format_take_name(&list, &name);) {
    if (keys_find(&encoder->columns, name) == KEYS_ABSENT) {
      return refuse(encoder, "its header lacks \"", name, "\", which the columns option names");
    }
  }
  return true;
}

bool csv_encode(struct encoder *encoder, struct span json) {
  struct parsing *parsing = parsing_of_thread();
  struct span members = without_indent(json);
  if (!take_byte(&members, '{')) return refuse(encoder, "a row of CSV must be an object; got ", json, "");
  if (encoder->names.size == 0) choose_columns(encoder, parsing, members);
  size_t count = encoder->columns.count;
  if (count == 0) return refuse(encoder, "the first row of CSV must have a field; got ", json, "");
  struct span *cells = memset(bytes_room(&encoder->cells, count * sizeof *cells), 0, count * sizeof *cells);
  for (struct span key, value; take_member(parsing, &members, &key, &value);) {
    int32_t column = keys_find(&encoder->columns, key);
    if (column == KEYS_ABSENT) {
      return refuse(encoder, "the result has the field \"", key,
                    "\", which is no column of the CSV; see the columns option");
    }
    cells[column] = value;
  }
  if (encoder->is_header_due) put_header(encoder);
  size_t start = encoder->out.size;
  for (size_t column = 0; column < count; column++) {
    bytes_append(&encoder->out, &encoder->delimiter, column > 0);
    if (cells[column].size == 0 || *cells[column].data == 'n') continue;
    bool is_text = *cells[column].data == '"';
    put_cell(encoder, is_text ? parsing_read_string(parsing, cells[column]) : cells[column], is_text);
  }
  // A blank line would be no row to other programs.
  if (encoder->out.size == start) bytes_append(&encoder->out, "\"\"", 2);
  return true;
}
