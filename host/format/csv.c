// CSV and TSV. A row is a line, unless a quoted cell has line breaks. A quote that is never closed must not take the
// rest of the file with it, so lines are joined only if they make a sound row that has no more cells than the header.
#include <endian.h>
#include <limits.h>

#include "format/csv_encode.h"
#include "format/csv_header.h"
#include "format/csv_notes.h"
#include "format/parsing.h"

// The row that is being joined. Places count from the framer's `start`.
struct joining {
  size_t next; // where its next line begins; 0 if there is no such row
  uint64_t lines;
  size_t width; // up to the cell that is open
  size_t start;
  size_t first_line_size;
  size_t first_line_end;
};

struct framing_state {
  struct joining row;
  uint64_t rows;
  bool has_text_labels; // some row has begun with something other than a number or a date
};

static struct joining *joining_of(const struct framer *framer) {
  return &((struct framing_state *)framer->state)->row;
}

static struct csv_cell count_cells(struct span *line, struct csv_dialect dialect, size_t *width) {
  struct csv_cell cell = {.end = CSV_DELIMITER};
  for (size_t cells = *width; cell.end == CSV_DELIMITER;) {
    cell = csv_take_cell(line, dialect);
    cells++;
    if (cell.text.size > 0 || cell.end == CSV_OPEN_QUOTE) *width = cells;
  }
  return cell;
}

static enum framing frame_next_line(struct framer *framer, struct frame *frame, const struct csv_header *header) {
  struct joining *row = joining_of(framer);
  struct line line = framer_line(framer, row->next);
  const char *start = framer_rest(framer).data + row->start;
  bool may_go_on = line.end <= FRAMER_MOST_EVENT_BYTES;
  if (!line.is_whole && !framer->is_finished && may_go_on) return FRAMING_STARVED;
  enum csv_cell_end end = CSV_STRAY_TEXT;
  if (line.is_whole && may_go_on) {
    struct span rest = line.text;
    end = csv_take_quoted(&rest, header->dialect.delimiter).end;
    if (end == CSV_DELIMITER) end = count_cells(&rest, header->dialect, &row->width).end;
  }
  row->next = line.end;
  row->lines++;
  if (end == CSV_OPEN_QUOTE && row->width <= header->count) return FRAMING_AGAIN;
  row->next = 0;
  if (end == CSV_ROW_END && row->width <= header->count) {
    return framer_give(framer, frame, span_between(start, line.text.data + line.text.size), line.end, row->lines);
  }
  return framer_give(framer, frame, (struct span){start, row->first_line_size}, row->first_line_end, 1);
}

static bool is_header_again(const struct csv_header *header, struct span text) {
  return header->count > 1 &&
         span_equals(text, (struct span){(const char *)header + header->row_start, header->row_size});
}

// "Total" may be a name like any other, so a total is skipped only below rows that all begin with a number or a date.
static bool is_note(struct framer *framer, const struct csv_header *header, struct span text) {
  struct framing_state *state = framer->state;
  if (text.size == 0 || header->count == 1 || framer->format->options.columns) return false;
  bool has_text_label = !is_digit(text.data[text.size > 1 && *text.data == '"']);
  if (has_text_label && csv_is_footer(text)) return true;
  if (has_text_label && state->rows >= 2 && csv_is_total(text, header->dialect)) {
    bool is_certain = !state->has_text_labels;
    framer_warn(framer, 0, is_certain ? "is a total, and is skipped" : "looks like a total, but is read as a row");
    if (is_certain) return true;
  }
  state->rows++;
  state->has_text_labels |= has_text_label;
  return false;
}

static enum framing frame_row(struct framer *framer, struct frame *frame, char default_delimiter) {
  if (framer->header.size == 0 && !csv_find_header(framer, default_delimiter)) return FRAMING_STARVED;
  const struct csv_header *header = (const struct csv_header *)framer->header.data;
  struct joining *row = joining_of(framer);
  if (row->next > 0) return frame_next_line(framer, frame, header);
  struct line line = framer_line(framer, 0);
  if (!line.is_whole) return FRAMING_STARVED;
  if (header->is_log && span_starts_with(line.text, "#")) {
    struct span names = csv_fields_of_comment(line.text);
    if (names.size > 0 && header->count > 1 && !is_header_again(header, names)) {
      framer->refusal = "names other fields partway through; split it there";
    }
    line.text.size = 0;
  }
  struct span rest = line.text;
  size_t width = 1;
  bool may_be_empty = rest.size > 0 && (*rest.data == header->dialect.delimiter || *rest.data == ' ');
  if (rest.size <= FRAMER_MOST_EVENT_BYTES && (may_be_empty || memchr(rest.data, '"', rest.size))) {
    width = 0;
    if (count_cells(&rest, header->dialect, &width).end == CSV_OPEN_QUOTE) {
      ((struct framing_state *)framer->state)->has_text_labels |= !is_digit(*line.text.data);
      *row = (struct joining){line.end, 1, width, line.text.data - framer_rest(framer).data, line.text.size, line.end};
      return FRAMING_AGAIN;
    }
    width += rest.size;
  }
  if (width == 0 || is_header_again(header, line.text) || is_note(framer, header, line.text)) line.text.size = 0;
  return framer_give_line(framer, frame, line);
}

static enum framing frame_csv(struct framer *framer, struct frame *frame) {
  return frame_row(framer, frame, 0);
}

static enum framing frame_tsv(struct framer *framer, struct frame *frame) {
  return frame_row(framer, frame, '\t');
}

static inline __attribute__((always_inline)) void add_cell(struct flat *flat, const struct csv_header *header,
                                                           uint32_t number, struct csv_cell cell) {
  bool is_null = cell.text.size == 0 || (header->is_log && span_equals(cell.text, span_of_string("-")));
  enum flat_type type = is_null ? FLAT_NULL : header->columns[number].type;
  struct span text = cell.text;
  if (cell.has_doubled_quotes) text = flat_keep_text(flat, csv_put_unquoted(flat_text_start(flat), cell));
  if (csv_is_escaped(text)) {
    text = span_from(text, 1);
    type = FLAT_TEXT;
  }
  flat_add(flat, csv_column_name(header, number), text, type);
}

// The top bit of each of the eight bytes that is this one.
static inline uint64_t find_bytes(const char *text, char byte) {
  const uint64_t each = UINT64_MAX / 0xff;
  const uint64_t low = each * 0x7f;
  uint64_t word = 0;
  memcpy(&word, text, sizeof word);
  word = le64toh(word) ^ each * (unsigned char)byte;
  return ~(((word & low) + low) | word | low);
}

// The usual row has no quote, and a cell for each column. This finds its delimiters a word at a time.
static bool parse_plain_row(struct flat *flat, const struct csv_header *header, struct span text) {
  if (header->dialect.is_padded || text.size < sizeof(uint64_t) || memchr(text.data, '"', text.size)) return false;
  uint32_t count = 0;
  const char *start = text.data;
  for (size_t at = 0; at < text.size; at += sizeof(uint64_t)) {
    // The last word overlaps the one before it.
    size_t from = at + sizeof(uint64_t) <= text.size ? at : text.size - sizeof(uint64_t);
    uint64_t found = find_bytes(text.data + from, header->dialect.delimiter) >> (at - from) * CHAR_BIT;
    for (; found; found &= found - 1) {
      const char *end = text.data + at + __builtin_ctzll(found) / CHAR_BIT;
      if (count + 1 == header->count) return false;
      add_cell(flat, header, count++, (struct csv_cell){.text = span_between(start, end)});
      start = end + 1;
    }
  }
  add_cell(flat, header, count++, (struct csv_cell){.text = span_between(start, text.data + text.size)});
  return count == header->count;
}

static bool parse(struct parsing *parsing, struct span text) {
  const struct csv_header *header = (const struct csv_header *)parsing->header.data;
  text = parsing_begin_flat(parsing, text);
  if (parse_plain_row(&parsing->flat, header, text)) return true;
  flat_begin(&parsing->flat, text.size);
  size_t count = 0;
  size_t width = 0;
  for (struct csv_cell cell = {.end = CSV_DELIMITER}; cell.end == CSV_DELIMITER; count++) {
    cell = csv_take_cell(&text, header->dialect);
    if (cell.end == CSV_OPEN_QUOTE) {
      return parsing_fail(parsing, "not valid CSV: the quote that opens cell %zu is never closed", count + 1);
    }
    if (cell.end == CSV_STRAY_TEXT) {
      return parsing_fail(parsing, "not valid CSV: text follows the closing quote of cell %zu", count + 1);
    }
    if (count < header->count) add_cell(&parsing->flat, header, count, cell);
    if (cell.text.size > 0) width = count + 1;
  }
  if (width > header->count) {
    return parsing_fail(parsing, "the row has too many cells: %zu, where the header has %u", width, header->count);
  }
  for (; count < header->count; count++) {
    flat_add(&parsing->flat, csv_column_name(header, count), text, FLAT_NULL);
  }
  return true;
}

const struct format_kind FORMAT_CSV = {
    .name = "csv",
    .framing_state_size = sizeof(struct framing_state),
    .frame = frame_csv,
    .parse = parse,
    .access = &FLAT_ACCESS,
    .resume_encoding = csv_resume_encoding,
    .encode = csv_encode,
};

const struct format_kind FORMAT_TSV = {
    .name = "tsv",
    .framing_state_size = sizeof(struct framing_state),
    .frame = frame_tsv,
    .parse = parse,
    .access = &FLAT_ACCESS,
    .resume_encoding = csv_resume_encoding,
    .encode = csv_encode,
};
