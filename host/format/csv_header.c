#include "format/csv_header.h"

#include <ctype.h>
#include <stdio.h>

#include "format/csv_notes.h"
#include "format/csv_sample.h"
#include "value/json_text.h"
#include "value/readable.h"

enum { MOST_TITLE_ROWS = 3, SUFFIX_BYTES = 24 };

// Whether the rows above this one are a title. They must all be narrower, and the rows below must be as wide. A title
// of several cells is easily confused with a header over broken rows, so that needs more evidence.
static bool is_below_title(const struct csv_sample *sample, int number) {
  char delimiter = csv_delimiter_of(sample, number);
  const struct csv_row *row = &sample->rows[number];
  struct csv_measure header = csv_measure_row(row->text, delimiter);
  if (header.filled < 2 || header.starts_with_number || header.end != CSV_ROW_END) return false;
  int wide_titles = 0;
  for (const struct csv_row *above = sample->rows; above < row; above++) {
    struct csv_measure title = csv_measure_row(above->text, delimiter);
    bool is_comment = *above->text.data == '#' && title.cells != header.cells;
    // A header may leave its first column unnamed, as pandas does.
    if (!is_comment && (title.filled >= header.filled || title.width >= header.width)) return false;
    wide_titles += !is_comment && title.filled > 1;
  }
  int alike = 0;
  for (int below = number + 1; below < sample->count; below++) {
    struct csv_measure data = csv_measure_row(sample->rows[below].text, delimiter);
    alike += data.cells >= header.width && data.width <= header.cells;
  }
  int rows_below = sample->count - number - 1;
  if (wide_titles == 0) return row->follows_blank ? 2 * alike >= rows_below : 2 * alike > rows_below;
  if (header.numbers > 0 || alike == 0 || 2 * alike < rows_below) return false;
  return row->follows_blank || (wide_titles == 1 && alike == rows_below);
}

// The last row from `number` on that is one line of only text, above rows in which each column is all numbers or all
// text. -1 if there is none. It is a header, a row of units, or data whose numbers are all missing.
static int row_above_numbers(const struct csv_sample *sample, int number) {
  struct csv_dialect dialect = {csv_delimiter_of(sample, number), false};
  uint64_t names = 0, numbers = 0, texts = 0; // a bit for each column
  int last = -1;
  int rows_below = 0;
  for (int row = number; row < sample->count; row++) {
    struct span text = sample->rows[row].text;
    struct csv_measure found = csv_measure_row(text, dialect.delimiter);
    if (rows_below == 0 && found.numbers == 0 && found.digit_starts == 0) {
      last = row;
      names = count_lines(text) == 0 ? found.filled_columns : 0;
    } else if (!csv_is_footer(text) && !csv_is_total(text, dialect)) {
      numbers |= found.number_columns;
      texts |= found.filled_columns & ~found.number_columns;
      rows_below++;
    }
  }
  return rows_below >= 2 && (names & numbers) && !(numbers & texts) ? last : -1;
}

// Whether the rows above this one are comments, or are set off by an empty row, as an instrument's settings are. Unlike
// a title, they may be as wide as the table.
static bool is_below_preamble(const struct csv_sample *sample, int number) {
  char delimiter = csv_delimiter_of(sample, number);
  struct csv_measure header = csv_measure_row(sample->rows[number].text, delimiter);
  if (header.filled != csv_measure_row(sample->rows[number + 1].text, delimiter).cells) return false;
  if (csv_is_units(sample->rows[number].text, (struct csv_dialect){delimiter, false})) return false;
  bool are_comments = *sample->rows[number].text.data != '#';
  for (int above = 0; above < number; above++) {
    are_comments &= *sample->rows[above].text.data == '#';
  }
  // Some files have an empty row after each row, or only after the header.
  return are_comments || (number > 1 && sample->rows[number].follows_blank && !sample->rows[number - 1].follows_blank);
}

// On a pipe, the first event should not wait for a whole sample.
static bool is_evident(const struct csv_sample *sample, int number) {
  if (number + 1 >= sample->count) return false;
  char delimiter = csv_delimiter_of(sample, number);
  struct csv_measure header = csv_measure_row(sample->rows[number].text, delimiter);
  struct csv_measure data = csv_measure_row(sample->rows[number + 1].text, delimiter);
  if (csv_is_units(sample->rows[number + 1].text, (struct csv_dialect){delimiter, false})) return false;
  return header.cells == data.cells && (header.filled > 1 || data.numbers > 0);
}

static void append_name(struct bytes *names, struct csv_cell cell) {
  cell.text = without_margins(cell.text);
  if (csv_is_escaped(cell.text)) cell.text = span_from(cell.text, 1);
  struct bytes repaired = {0};
  cell.text = readable_repair(&repaired, cell.text);
  char *size = bytes_reserve(names, sizeof(uint32_t) + cell.text.size);
  char *end = csv_put_unquoted(size + sizeof(uint32_t), cell);
  packed_put_count(size, end - size - sizeof(uint32_t));
  names->size = end - names->data;
  bytes_free(&repaired);
}

// It is no refusal, since only some of a folder's files may have the column.
static void warn_of_unknown_text(struct framer *framer, struct keys *columns) {
  struct span name;
  for (const char *list = framer->format->options.text; format_take_name(&list, &name);) {
    if (keys_find(columns, name) != KEYS_ABSENT) continue;
    char warning[FORMAT_FAULT_BYTES];
    (void)snprintf(warning, sizeof warning, "begins a table that has no column \"%.*s\", which the text option names",
                   (int)name.size, name.data);
    framer_warn(framer, 0, warning);
  }
}

// `names` has a count and the bytes of each. An empty one becomes column_3, and a repeated one name_2.
static void set_header(struct framer *framer, struct csv_dialect dialect, struct span names, uint32_t count,
                       struct span row) {
  size_t names_start = sizeof(struct csv_header) + count * sizeof(struct csv_column);
  char *start = bytes_reserve(&framer->header, names_start + names.size + count * SUFFIX_BYTES + row.size);
  struct csv_header *header = (struct csv_header *)start;
  char *to = start + names_start;
  struct keys keys = {0};
  keys_reset(&keys, count);
  uint32_t repeats = 1;
  for (uint32_t number = 0; number < count; number++) {
    struct span given = {"", 0};
    packed_take_span(&names, packed_next_count(&names), &given);
    char *stem_end = packed_put(to, given.data, given.size);
    if (given.size == 0) stem_end += sprintf(to, "column_%u", number + 1);
    struct span name = span_between(to, stem_end);
    // Counting on from the last repeat keeps this quick for a header of one name.
    for (uint32_t suffix = repeats > CSV_MOST_ROWS ? repeats : 2; keys_find(&keys, name) != KEYS_ABSENT; repeats++) {
      name = span_between(to, stem_end + sprintf(stem_end, "_%u", suffix++));
    }
    keys_add(&keys, name);
    enum flat_type type = dialect.delimiter == ';' ? FLAT_COMMA_CELL : FLAT_CELL;
    if (format_keeps_as_text(framer->format, name)) type = FLAT_TEXT;
    header->columns[number] = (struct csv_column){to - start, name.size, type};
    to += name.size;
  }
  warn_of_unknown_text(framer, &keys);
  keys_free(&keys);
  header->dialect = dialect;
  header->is_log = false;
  header->count = count;
  header->row_start = to - start;
  header->row_size = row.size;
  framer->header.size = (row.data ? packed_put(to, row.data, row.size) : to) - start;
}

// A message may have only one row, whose text can hold more semicolons than it has commas.
static char delimiter_for_names(const struct framer *framer, const struct csv_sample *sample) {
  size_t count = count_lines(span_of_string(framer->format->options.columns));
  for (const char *delimiter = CSV_DELIMITERS; *delimiter && !sample->delimiter; delimiter++) {
    struct csv_measure row = csv_measure_row(sample->rows[0].text, *delimiter);
    if (row.cells == count && row.end == CSV_ROW_END) return *delimiter;
  }
  return csv_delimiter_of(sample, 0);
}

// No repeat of a single name is skipped further down, where it may well be a value.
static void pass_single_name(struct framer *framer, const struct csv_sample *sample, struct span name) {
  for (const struct csv_row *row = sample->rows; row < sample->rows + sample->count; row++) {
    if (row > sample->rows + MOST_TITLE_ROWS) return;
    struct span rest = row->text;
    if (!span_equals(csv_take_cell(&rest, (struct csv_dialect){',', false}).text, name) || rest.size > 0) continue;
    if (row > sample->rows) framer_warn(framer, row->lines - 1, "is the header, so the rows above it are skipped");
    return framer_advance(framer, row->end, row->lines);
  }
}

static void use_given_names(struct framer *framer, const struct csv_sample *sample) {
  struct bytes names = {0};
  struct bytes row = {0};
  uint32_t count = 0;
  char delimiter = delimiter_for_names(framer, sample);
  struct span name;
  for (const char *list = framer->format->options.columns; format_take_name(&list, &name); count++) {
    append_name(&names, (struct csv_cell){.text = name});
    bytes_append(&row, &delimiter, count > 0);
    bytes_append(&row, name.data, name.size);
  }
  set_header(framer, (struct csv_dialect){delimiter, false}, (struct span){names.data, names.size}, count,
             (struct span){row.data, row.size});
  // Where the second row has these very names, the first is the upper half of a header, unless it has numbers.
  const struct csv_row *second = &sample->rows[1];
  if (count > 1 && sample->count > 1 && span_equals(second->text, (struct span){row.data, row.size}) &&
      csv_measure_row(sample->rows[0].text, delimiter).numbers == 0) {
    framer_advance(framer, second->end, second->lines);
  }
  if (count == 1) pass_single_name(framer, sample, (struct span){row.data, row.size});
  bytes_free(&names);
  bytes_free(&row);
}

static void use_row(struct framer *framer, const struct csv_sample *sample, int number) {
  const struct csv_row *row = &sample->rows[number];
  char delimiter = csv_delimiter_of(sample, number);
  struct csv_measure header = csv_measure_row(row->text, delimiter);
  if (header.end != CSV_ROW_END) {
    framer->refusal = "has a quote in its CSV header that is never closed, or that text follows";
    return;
  }
  // pandas numbers its columns from 0 if they have no names.
  bool may_be_data = header.numbers > 0 && is_digit(*row->text.data) && !span_starts_with(row->text, "0,1");
  struct csv_measure data =
      number + 1 < sample->count ? csv_measure_row(row[1].text, delimiter) : (struct csv_measure){0};
  if (may_be_data && data.numbers == header.numbers) {
    framer->refusal = "begins with values where its CSV header should be; name its columns with the columns option";
    return;
  }
  if (header.numbers == 1 && header.years == 0 && data.number_columns == header.number_columns) {
    framer_warn(framer, row->lines - 1,
                "is read as the header; if it holds values, name the columns with the columns option");
  }
  // Delimiters at the end of the header name columns only if rows fill them.
  size_t count = header.width;
  for (int below = number + 1; below < sample->count; below++) {
    size_t width = csv_measure_row(sample->rows[below].text, delimiter).width;
    if (width > count && width <= header.cells) count = width;
  }
  struct csv_dialect dialect = {delimiter, header.is_padded};
  struct bytes names = {0};
  struct span rest = row->text;
  for (size_t index = 0; index < count; index++) {
    append_name(&names, csv_take_cell(&rest, (struct csv_dialect){delimiter, delimiter != ' '}));
  }
  set_header(framer, dialect, (struct span){names.data, names.size}, count, row->text);
  bytes_free(&names);
  framer_advance(framer, row->end, row->lines);
}

// Zeek's logs and the W3C's name their columns in one of the comments at their start.
static bool use_fields_comment(struct framer *framer, struct csv_sample *sample) {
  for (struct csv_row *row = sample->rows; row < sample->rows + sample->count && *row->text.data == '#'; row++) {
    struct span names = csv_fields_of_comment(row->text);
    if (names.size == 0) continue;
    if (!sample->delimiter || !memchr(names.data, sample->delimiter, names.size)) {
      sample->delimiter = memchr(names.data, '\t', names.size) ? '\t' : ' ';
    }
    row->text = names;
    sample->count = (int)(row - sample->rows) + 1;
    use_row(framer, sample, sample->count - 1);
    if (!framer->refusal) ((struct csv_header *)framer->header.data)->is_log = true;
    return true;
  }
  return false;
}

// The framer has just moved past the header, which is row `number`.
static void pass_units(struct framer *framer, const struct csv_sample *sample, int number) {
  int above_numbers = row_above_numbers(sample, number);
  const struct csv_header *header = (const struct csv_header *)framer->header.data;
  if (above_numbers != number + 1 || header->count == 1) return;
  const struct csv_row *row = &sample->rows[above_numbers];
  uint64_t lines = row->lines - row[-1].lines;
  if (csv_is_units(row->text, header->dialect)) {
    framer_warn(framer, lines - 1, "is a row of units, and is skipped");
    framer_advance(framer, row->end - row[-1].end, lines);
  } else if (!span_equals(row->text, row[-1].text)) {
    framer_warn(framer, lines - 1,
                "looks like units or a second header, but is read as a row; a second header can be given as the "
                "columns option");
  }
}

// Whether a title of one line could as well be a header, over rows whose text has a comma that should be in quotes.
static bool may_be_header(const struct csv_sample *sample) {
  const struct csv_row *title = sample->rows;
  char delimiter = csv_delimiter_of(sample, 1);
  bool has_names = !memchr(title->text.data, ' ', title->text.size) && isalpha((unsigned char)*title->text.data);
  return has_names && !title[1].follows_blank &&
         (csv_measure_row(title[1].text, delimiter).is_padded || csv_measure_row(title->text, delimiter).filled > 1);
}

enum { HAS_DIGIT = 1, HAS_SIGN = 2, BEGINS_WITH_CAPITAL = 4, BEGINS_WITH_DIGIT = 8 };

static unsigned traits_of(struct span cell) {
  unsigned traits = cell.size > 0 && isupper((unsigned char)*cell.data) ? BEGINS_WITH_CAPITAL : 0;
  for (size_t at = 0; at < cell.size; at++) {
    if (is_digit(cell.data[at])) traits |= at == 0 ? BEGINS_WITH_DIGIT | HAS_DIGIT : HAS_DIGIT;
    if (strchr("@./:", cell.data[at])) traits |= HAS_SIGN;
  }
  return traits;
}

static struct span first_cell(const struct csv_sample *sample, int number) {
  struct span text = sample->rows[number].text;
  return csv_take_cell(&text, (struct csv_dialect){csv_delimiter_of(sample, number), true}).text;
}

// Whether a row below the first looks like the header of a single column: it is set off by an empty row, it is a usual
// name, or it lacks something that all the rows below it have.
static bool may_head_one_column(const struct csv_sample *sample, int number) {
  struct span name = first_cell(sample, number);
  unsigned shared = ~0U;
  for (int row = number; row < sample->count; row++) {
    if (csv_measure_row(sample->rows[row].text, csv_delimiter_of(sample, row)).width > 1) return false;
    if (row > number) shared &= traits_of(first_cell(sample, row));
  }
  if (number + 1 == sample->count || traits_of(name) & BEGINS_WITH_DIGIT) return false;
  bool is_set_off = sample->rows[number].follows_blank && !sample->rows[number + 1].follows_blank;
  return is_set_off || csv_is_usual_name(name) || (shared & ~traits_of(name)) != 0;
}

// A title over one column is as wide as its header, so only the user can tell which is which.
static void warn_of_title(struct framer *framer, const struct csv_sample *sample) {
  if (csv_is_usual_name(first_cell(sample, 0))) return;
  for (int number = 1; number <= MOST_TITLE_ROWS && number < sample->count; number++) {
    if (!may_head_one_column(sample, number)) continue;
    return framer_warn(framer, sample->rows[0].lines - 1,
                       "is read as the header, but looks like a title; if so, give the column's name as the columns "
                       "option");
  }
}

// Further down in a file whose first rows are split alike, such a rule is only somebody's text.
static bool is_markdown_table(const struct csv_sample *sample) {
  bool is_split_alike = sample->delimiter && sample->delimiter != '|';
  for (int number = 1; number < sample->count && !(is_split_alike && number > MOST_TITLE_ROWS); number++) {
    struct span above = sample->rows[number - 1].text;
    if (csv_is_markdown_rule(sample->rows[number].text) && memchr(above.data, '|', above.size)) return true;
  }
  return false;
}

static const char *refusal_of(const struct framer *framer, const struct csv_sample *sample) {
  if (sample->count == 0) {
    return framer_rest(framer).size >= CSV_MOST_HEADER_BYTES ? "has no CSV header within its first MiB" : NULL;
  }
  if (!framer->format->options.columns && is_markdown_table(sample)) {
    return "is a Markdown table, not CSV; convert it, or pick out its cells with the pattern option";
  }
  struct span first = without_margins(sample->rows[0].text);
  bool is_json = span_starts_with(first, "{\"") || span_starts_with(first, "[{");
  return is_json ? "looks like JSON, not CSV; read it with format=json" : NULL;
}

bool csv_find_header(struct framer *framer, char default_delimiter) {
  const struct format_options *options = &framer->format->options;
  struct csv_sample sample = {.delimiter = (char)(options->delimiter ? *options->delimiter : default_delimiter)};
  if (!sample.delimiter) sample.delimiter = csv_delimiter_of_first_rows(framer);
  csv_take_sample(framer, &sample, CSV_MOST_ROWS);
  framer->refusal = refusal_of(framer, &sample);
  if (sample.count == 0 || framer->refusal) return false;
  if (options->columns) {
    use_given_names(framer, &sample);
    return true;
  }
  if (use_fields_comment(framer, &sample)) return !framer->refusal;
  int number = sample.count - 1;
  // The comment that names the columns may be still to come.
  if (!sample.is_complete && !framer->is_quiet && *sample.rows[number].text.data == '#') return false;
  while (number > 0 && !is_below_title(&sample, number)) {
    number--;
  }
  int above_numbers = row_above_numbers(&sample, number);
  if (above_numbers > number && is_below_preamble(&sample, above_numbers)) number = above_numbers;
  if (!sample.is_complete && !is_evident(&sample, number) && !(framer->is_quiet && number + 1 < sample.count))
    return false;
  if (number == 1 && may_be_header(&sample)) {
    framer_warn(framer, sample.rows[0].lines - 1,
                "is skipped as a title; if it is the header, the rows below it have too many cells");
  }
  if (number == 0) warn_of_title(framer, &sample);
  use_row(framer, &sample, number);
  if (!framer->refusal) pass_units(framer, &sample, number);
  return !framer->refusal;
}
