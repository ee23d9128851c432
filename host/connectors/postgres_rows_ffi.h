// JSON as the text that PostgreSQL reads. It needs connectors/postgres_ffi.h.

struct postgres_column {
  const char *name;
  struct postgres_type type;
  bool has_default; // a row without its field gets something other than null
};

enum postgres_row_fault {
  POSTGRES_ROW_SOUND,
  POSTGRES_ROW_NO_OBJECT,
  POSTGRES_ROW_UNKNOWN_FIELD,
  POSTGRES_ROW_ZERO_BYTE,
};

struct postgres_row {
  uint32_t start, size; // of its line, without the newline
  enum postgres_row_fault fault;
  uint32_t first_cell, cell_count; // a faulty row has one cell, which holds the name of the field
};

// Rows of a table, at first none. The columns must outlast them.
struct postgres_rows *postgres_rows_new(const struct postgres_column *columns, int32_t column_count,
                                        bool ignores_unknown);
// Converts the lines of JSON that it has not had yet. The text must begin with all that was given before.
void postgres_rows_extend(struct postgres_rows *rows, const char *lines, size_t size);
void postgres_rows_free(struct postgres_rows *rows);
int32_t postgres_rows_count(const struct postgres_rows *rows);
int32_t postgres_rows_count_faulty(const struct postgres_rows *rows);
const struct postgres_row *postgres_rows_all(const struct postgres_rows *rows);
const char *postgres_rows_faulty_field(const struct postgres_rows *rows, int32_t index);

// What each of the rest gives is valid until it is called again.

// A "1" for each column that any sound row of the range has a field for, and a "0" for each other. NULL if one of
// those rows needs the default of a column that another gives, which one COPY cannot do.
const char *postgres_rows_columns(struct postgres_rows *rows, int32_t first, int32_t count);
// The sound rows of the range in COPY's text format, with the columns that postgres_rows_columns gave last.
const char *postgres_rows_copy(struct postgres_rows *rows, int32_t first, int32_t count, size_t *size);
// One row's values, in the order of the columns.
const struct postgres_parameters *postgres_rows_parameters(struct postgres_rows *rows, int32_t index);
// One JSON value as a parameter of that type. NULL if it holds a zero byte.
const char *postgres_parameter_text(const char *json, size_t size, const struct postgres_type *type);
