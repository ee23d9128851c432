// The cells of a CSV row, by RFC 4180. A quote counts only at the start of a cell.
#pragma once

#include "format/margins.h"

struct csv_dialect {
  char delimiter;
  bool is_padded; // with spaces around each cell, which are no part of it
};

enum csv_cell_end {
  CSV_DELIMITER,
  CSV_ROW_END,
  CSV_OPEN_QUOTE,
  CSV_STRAY_TEXT, // follows the closing quote
};

struct csv_cell {
  struct span text; // without the quotes around it
  bool has_doubled_quotes;
  enum csv_cell_end end;
};

static inline struct span csv_without_spaces(struct span text) {
  while (take_byte(&text, ' ')) {
  }
  return text;
}

// Takes the rest of a cell whose opening quote has been taken.
static inline struct csv_cell csv_take_quoted(struct span *row, char delimiter) {
  struct csv_cell cell = {.text = *row, .end = CSV_OPEN_QUOTE};
  const char *end = row->data + row->size;
  const char *quote = row->data;
  for (; (quote = memchr(quote, '"', end - quote)) && quote + 1 < end && quote[1] == '"'; quote += 2) {
    cell.has_doubled_quotes = true;
  }
  if (!quote) return cell;
  cell.text = span_between(row->data, quote);
  *row = span_between(quote + 1, end);
  if (delimiter != ' ') *row = csv_without_spaces(*row);
  cell.end = row->size == 0 ? CSV_ROW_END : take_byte(row, delimiter) ? CSV_DELIMITER : CSV_STRAY_TEXT;
  return cell;
}

// Programs that write tabs seldom quote, so there a cell that only begins like a quoted one is taken as it is.
static inline struct csv_cell csv_take_cell(struct span *row, struct csv_dialect dialect) {
  if (dialect.is_padded) *row = csv_without_spaces(*row);
  struct span quoted = *row;
  if (take_byte(&quoted, '"')) {
    struct csv_cell cell = csv_take_quoted(&quoted, dialect.delimiter);
    if (cell.end != CSV_STRAY_TEXT || dialect.delimiter != '\t') {
      *row = quoted;
      return cell;
    }
  }
  size_t size = row->size;
  struct csv_cell cell = {.text = take_until(row, dialect.delimiter)};
  cell.end = cell.text.size < size ? CSV_DELIMITER : CSV_ROW_END;
  while (dialect.is_padded && cell.text.size > 0 && cell.text.data[cell.text.size - 1] == ' ') {
    cell.text.size--;
  }
  return cell;
}

// What follows "#fields" or "#Fields:" at the start of a line. Empty for any other line.
static inline struct span csv_fields_of_comment(struct span line) {
  bool is_named = span_starts_with(line, "#fields\t") || span_starts_with(line, "#Fields:");
  return is_named ? without_margins(span_from(line, strlen("#Fields:"))) : (struct span){0};
}

// Whether a spreadsheet would run the text, once any apostrophes before it are gone. Those count, so that adding one
// can always be undone.
static inline bool csv_is_formula(struct span text) {
  while (take_byte(&text, '\'')) {
  }
  return text.size > 0 && *text.data && strchr("=+-@\t\r", *text.data);
}

static inline bool csv_is_escaped(struct span text) {
  return span_starts_with(text, "'") && csv_is_formula(text);
}

// Writes the cell's text with each doubled quote as one, and returns the end.
static inline char *csv_put_unquoted(char *to, struct csv_cell cell) {
  for (size_t at = 0; at < cell.text.size; at++) {
    *to++ = cell.text.data[at];
    at += cell.has_doubled_quotes && cell.text.data[at] == '"';
  }
  return to;
}
