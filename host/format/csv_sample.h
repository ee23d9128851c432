// The first rows of a CSV stream, and the delimiter that splits them. format/csv_header.h finds the header among them.
#pragma once

#include "format/csv_cell.h"
#include "format/flat.h"
#include "format/framer.h"

enum { CSV_MOST_ROWS = 24, CSV_MOST_HEADER_BYTES = 1 << 20 };

static const char CSV_DELIMITERS[] = "\t;,";

struct csv_row {
  struct span text;
  size_t end;     // from the framer's `start`
  uint64_t lines; // up to there
  bool follows_blank;
};

// The rows at the start of the stream that are not empty.
struct csv_sample {
  struct csv_row rows[CSV_MOST_ROWS];
  int count;
  bool is_complete; // waiting would add none
  char delimiter;   // 0 unless it is known beforehand
  bool has_named_delimiter;
};

struct csv_measure {
  size_t cells;
  size_t filled;
  size_t width; // up to the last filled cell
  size_t numbers;
  uint64_t number_columns; // a bit for each of the first 64
  uint64_t filled_columns;
  size_t digit_starts; // cells that begin with a digit, as dates do
  size_t years;        // numbers that may well be the names of columns
  bool starts_with_number;
  bool is_padded; // a space follows each delimiter
  enum csv_cell_end end;
};

struct csv_measure csv_measure_row(struct span row, char delimiter);
// The delimiter that splits the row into most cells. One that splits the next row alike counts for more, as in
// "name;price, net, in EUR".
char csv_delimiter_of(const struct csv_sample *sample, int number);
void csv_take_sample(const struct framer *framer, struct csv_sample *sample, int most_rows);
// The delimiter that splits the first rows alike, into most cells, or 0. It then holds for the whole file, however
// other rows might be split.
char csv_delimiter_of_first_rows(const struct framer *framer);
