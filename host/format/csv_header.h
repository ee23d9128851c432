// Finds the header of a CSV file, below any title, and the delimiter that it uses.
#pragma once

#include "format/csv_cell.h"
#include "format/flat.h"
#include "format/framer.h"

struct csv_column {
  uint32_t name_start; // from the start of the header
  uint32_t name_size;
  enum flat_type type;
};

// What the framer's `header` holds. The names follow the columns. No two are equal, and none is empty.
struct csv_header {
  struct csv_dialect dialect;
  bool is_log; // a comment named the columns, so # begins a comment and a dash is null
  uint32_t count;
  uint32_t row_start; // of the row as it was written, so that a repeat of it can be passed over
  uint32_t row_size;
  struct csv_column columns[];
};

static inline struct span csv_column_name(const struct csv_header *header, uint32_t number) {
  return (struct span){(const char *)header + header->columns[number].name_start, header->columns[number].name_size};
}

// Sets the framer's header and moves past it, or refuses the stream. False if more text is needed.
bool csv_find_header(struct framer *framer, char default_delimiter);
