#include "format/csv_sample.h"

#include "format/csv_notes.h"

struct csv_measure csv_measure_row(struct span row, char delimiter) {
  struct csv_measure found = {.is_padded = delimiter != '\t' && delimiter != ' ', .end = CSV_DELIMITER};
  while (found.end == CSV_DELIMITER) {
    if (found.cells++ > 0 && row.size > 0) found.is_padded &= *row.data == ' ';
    struct csv_cell cell = csv_take_cell(&row, (struct csv_dialect){delimiter, delimiter != ' '});
    found.end = cell.end;
    if (cell.text.size == 0) continue;
    bool is_number = flat_is_number(cell.text, FLAT_COMMA_CELL);
    found.starts_with_number |= is_number && found.cells == 1;
    found.numbers += is_number;
    found.digit_starts += is_digit(*cell.text.data);
    found.years +=
        is_number && cell.text.size == 4 && (span_starts_with(cell.text, "19") || span_starts_with(cell.text, "20"));
    uint64_t column = found.cells <= 64 ? UINT64_C(1) << (found.cells - 1) : 0;
    found.filled_columns |= column;
    if (is_number) found.number_columns |= column;
    found.filled++;
    found.width = found.cells;
  }
  found.is_padded &= found.width > 1;
  return found;
}

char csv_delimiter_of(const struct csv_sample *sample, int number) {
  if (sample->delimiter) return sample->delimiter;
  char best = ',';
  size_t best_score = 0;
  for (const char *delimiter = CSV_DELIMITERS; *delimiter; delimiter++) {
    struct csv_measure row = csv_measure_row(sample->rows[number].text, *delimiter);
    if (row.cells < 2 || row.end == CSV_STRAY_TEXT) continue;
    bool agrees =
        number + 1 < sample->count && csv_measure_row(sample->rows[number + 1].text, *delimiter).cells == row.cells;
    size_t score = row.cells + (agrees ? CSV_MOST_HEADER_BYTES : 0);
    if (score > best_score) best = *delimiter;
    if (score > best_score) best_score = score;
  }
  return best;
}

static bool is_empty_row(struct span text) {
  for (size_t at = 0; at < text.size; at++) {
    if (span_starts_with(span_from(text, at), "\"\"")) {
      at++;
    } else if (!strchr(" \t,;", text.data[at])) {
      return false;
    }
  }
  return true;
}

static bool has_open_quote(const struct csv_sample *sample) {
  struct span text = sample->rows[sample->count].text;
  if (!memchr(text.data, '"', text.size)) return false;
  return csv_measure_row(text, csv_delimiter_of(sample, sample->count)).end == CSV_OPEN_QUOTE;
}

void csv_take_sample(const struct framer *framer, struct csv_sample *sample, int most_rows) {
  enum { MOST_ROW_LINES = 256 };
  struct span rest = framer_rest(framer);
  struct span ahead = {rest.data, rest.size < CSV_MOST_HEADER_BYTES ? rest.size : CSV_MOST_HEADER_BYTES};
  bool is_final = framer->is_finished && ahead.size == rest.size;
  sample->is_complete = framer->is_finished || ahead.size == CSV_MOST_HEADER_BYTES;
  bool follows_blank = false;
  for (uint64_t lines = 1; sample->count < most_rows; lines++) {
    struct line line = framer_take_line(framer, &ahead, is_final);
    if (!line.is_whole) return;
    struct csv_row *row = &sample->rows[sample->count];
    *row = (struct csv_row){line.text, ahead.data - rest.data, lines, follows_blank};
    follows_blank = is_empty_row(line.text);
    if (follows_blank) continue;
    // Excel's way to name the delimiter.
    if (lines == 1 && line.text.size == 5 && span_starts_with(line.text, "sep=")) {
      sample->has_named_delimiter = true;
      if (!sample->delimiter) sample->delimiter = line.text.data[4];
      continue;
    }
    struct csv_row first_line = *row;
    struct span after_first_line = ahead;
    while (line.is_whole && row->lines - lines < MOST_ROW_LINES && has_open_quote(sample)) {
      line = framer_take_line(framer, &ahead, is_final);
      row->text = span_between(row->text.data, line.text.data + line.text.size);
      row->end = ahead.data - rest.data;
      row->lines++;
    }
    if (!line.is_whole && !sample->is_complete) return;
    if (!line.is_whole || has_open_quote(sample)) {
      *row = first_line;
      ahead = after_first_line;
    }
    lines = row->lines;
    sample->count++;
  }
  sample->is_complete = true;
}

static bool has_usual_delimiter(struct span row) {
  for (const char *delimiter = CSV_DELIMITERS; *delimiter; delimiter++) {
    if (csv_measure_row(row, *delimiter).cells > 1) return true;
  }
  return false;
}

char csv_delimiter_of_first_rows(const struct framer *framer) {
  enum { COMPARED_ROWS = 4 };
  char best = 0;
  size_t most_cells = 1;
  // A bar counts only where none of the usual delimiters does.
  for (const char *delimiter = "\t;,|"; *delimiter && !(*delimiter == '|' && best); delimiter++) {
    struct csv_sample trial = {.delimiter = *delimiter};
    csv_take_sample(framer, &trial, COMPARED_ROWS);
    if (trial.count > 0 && csv_is_footer(trial.rows[trial.count - 1].text)) trial.count--;
    size_t cells = trial.count > 1 ? csv_measure_row(trial.rows[0].text, *delimiter).cells : 0;
    for (int number = 0; number < trial.count; number++) {
      struct csv_measure row = csv_measure_row(trial.rows[number].text, *delimiter);
      if (row.cells != cells || row.end != CSV_ROW_END || trial.has_named_delimiter) cells = 0;
    }
    if (*delimiter == '|' && cells > 1 && has_usual_delimiter(trial.rows[0].text)) cells = 0;
    if (cells > most_cells) best = *delimiter;
    if (cells > most_cells) most_cells = cells;
  }
  return best;
}
