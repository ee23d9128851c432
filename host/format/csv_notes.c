#include "format/csv_notes.h"

#include <ctype.h>
#include <strings.h>

#include "format/flat.h"

static bool is_word(struct span text, const char *word) {
  return text.size == strlen(word) && strncasecmp(text.data, word, text.size) == 0;
}

bool csv_is_footer(struct span row) {
  if (is_word(row, "```") || is_word(row, "\x1a")) return true;
  if (!take_byte(&row, '(') || take_digits(&row).size == 0) return false;
  return is_word(row, " row)") || is_word(row, " rows)") || is_word(row, " row affected)") ||
         is_word(row, " rows affected)");
}

static const char TOTAL_LABELS[][sizeof "grand total"] = {"total",  "totals", "grand total", "subtotal",
                                                          "sum",    "summe",  "gesamt",      "totale",
                                                          "totaal", "totalt", "somme",       "summa"};

static bool is_total_label(struct span label) {
  label = without_margins(label);
  if (label.size > 0 && label.data[label.size - 1] == ':') label.size--;
  for (size_t index = 0; index < sizeof TOTAL_LABELS / sizeof *TOTAL_LABELS; index++) {
    if (is_word(label, TOTAL_LABELS[index])) return true;
  }
  return false;
}

// This runs on most rows of a file, so it looks only at the first letters.
static bool may_be_total(struct span row, char delimiter) {
  while (take_byte(&row, delimiter) || take_byte(&row, '"')) {
  }
  if (row.size < 3) return false;
  char start[] = {(char)(row.data[0] | ' '), (char)(row.data[1] | ' '), (char)(row.data[2] | ' ')};
  for (size_t index = 0; index < sizeof TOTAL_LABELS / sizeof *TOTAL_LABELS; index++) {
    if (memcmp(start, TOTAL_LABELS[index], sizeof start) == 0) return true;
  }
  return false;
}

bool csv_is_total(struct span row, struct csv_dialect dialect) {
  if (!may_be_total(row, dialect.delimiter)) return false;
  struct csv_cell cell = csv_take_cell(&row, dialect);
  while (cell.text.size == 0 && cell.end == CSV_DELIMITER) {
    cell = csv_take_cell(&row, dialect);
  }
  if (!is_total_label(cell.text)) return false;
  bool has_number = false;
  while (cell.end == CSV_DELIMITER) {
    cell = csv_take_cell(&row, dialect);
    if (cell.text.size > 0 && !flat_is_number(cell.text, FLAT_COMMA_CELL)) return false;
    has_number |= cell.text.size > 0;
  }
  return has_number && cell.end == CSV_ROW_END;
}

bool csv_is_markdown_rule(struct span row) {
  row = without_margins(row);
  for (size_t at = 0; at < row.size; at++) {
    if (!strchr("|-: ", row.data[at])) return false;
  }
  // "-|-" is more likely a row of missing values.
  bool is_marked = span_starts_with(row, "|-") || span_starts_with(row, "| -") || memmem(row.data, row.size, "--", 2) ||
                   memmem(row.data, row.size, ":-", 2);
  return is_marked && memchr(row.data, '|', row.size) && !memmem(row.data, row.size, "||", 2);
}

bool csv_is_usual_name(struct span cell) {
  static const char *const names[] = {"address", "amount", "category", "city", "code",  "country",  "customer",
                                      "date",    "email",  "host",     "id",   "item",  "key",      "name",
                                      "product", "status", "title",    "url",  "value", "username", "user"};
  for (size_t index = 0; index < sizeof names / sizeof *names; index++) {
    if (is_word(cell, names[index])) return true;
  }
  return false;
}

static bool is_unit(struct span cell) {
  if (cell.size == 0 || is_word(cell, "€") || is_word(cell, "£") || is_word(cell, "°C")) return true;
  char last = cell.data[cell.size - 1];
  // Accountants write a negative number in brackets.
  if ((*cell.data == '[' && last == ']') || (*cell.data == '(' && last == ')')) return !is_digit(cell.data[1]);
  for (size_t at = 0; at < cell.size; at++) {
    if (!ispunct((unsigned char)cell.data[at])) return false;
  }
  return true;
}

bool csv_is_units(struct span row, struct csv_dialect dialect) {
  for (struct csv_cell cell = {.end = CSV_DELIMITER}; cell.end == CSV_DELIMITER;) {
    cell = csv_take_cell(&row, dialect);
    if (!is_unit(without_margins(cell.text))) return false;
  }
  return true;
}
