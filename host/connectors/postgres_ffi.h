// A connection to PostgreSQL. It belongs to one cell, is used only on that cell's turn, and runs one request at a time.
//
//   postgres_send_* ──> libpq, polled by the cell's loop ──> rows as JSON text ──> one notice ──> the reply
struct postgres_connection;
struct postgres_rows;

// What decides how a value is converted.
enum postgres_kind {
  POSTGRES_TEXT,
  POSTGRES_BOOLEAN,
  POSTGRES_INTEGER,
  POSTGRES_DECIMAL,
  POSTGRES_JSON,
  POSTGRES_TIMESTAMP,
  POSTGRES_BYTES,
};

struct postgres_type {
  uint8_t kind;   // an enum postgres_kind; for an array, that of its elements
  char delimiter; // between the elements of an array; 0 for any other type
};

enum postgres_outcome {
  POSTGRES_DONE,
  POSTGRES_PAUSED, // the rows have reached `most_bytes`; postgres_resume goes on
  POSTGRES_FAILED,
};

enum postgres_transaction { POSTGRES_NO_TRANSACTION, POSTGRES_IN_TRANSACTION, POSTGRES_FAILED_TRANSACTION };

// Valid until the next request.
struct postgres_reply {
  enum postgres_outcome outcome;
  enum postgres_transaction transaction;
  bool is_lost;     // the connection can only be closed. This is also set when an idle one is lost
  const char *rows; // a JSON array of objects, or with `as_lines` one object a line; empty if there are none
  int32_t rows_size;
  const char *byte_columns; // a JSON array of the names of the bytea columns; NULL if there is none
  int32_t completed;        // how many statements have run to their end
  double affected;          // rows, by the last of them
  // After postgres_send_describe: the types of the parameters, and then those of the columns.
  const uint32_t *oids;
  int32_t parameter_count, column_count;
  // After a failure. All but `message` may be NULL.
  const char *message, *sqlstate, *detail, *hint, *constraint, *column;
  const char *routine; // the function of the server's own source that has reported it
};

// Loads libpq. NULL, or what is missing.
const char *postgres_load(void);
// Whether libpq can read the URL or connection string. Its own message is withheld, as that may quote the password.
bool postgres_is_url(const char *url);

// Connects on a thread of its own, because libpq blocks to look up a name. One notice has the connection as its
// payload. If that failed, the reply says why, and the connection must still be closed.
void postgres_connect(struct cell *cell, double token, const char *url);
// NULL or empty if it has none.
const char *postgres_password(struct postgres_connection *connection);
// From now on the end of each request is posted with this token.
void postgres_attach(struct postgres_connection *connection, double token);
const struct postgres_reply *postgres_reply_of(struct postgres_connection *connection);
// Frees it. A request in progress is cancelled on the server; it then gives true, and posts `token` once that is sent.
bool postgres_close(struct postgres_connection *connection, double token);

// Columns of any other type are given as text.
void postgres_add_type(struct postgres_connection *connection, uint32_t oid, const struct postgres_type *type);
void postgres_shape_replies(struct postgres_connection *connection, bool as_lines, int32_t most_bytes);
void postgres_resume(struct postgres_connection *connection);

struct postgres_parameters {
  int32_t count;
  const char **values; // NULL for a null
  int *sizes;          // read only for a binary one
  int *is_binary;
};

// It may hold several statements, and gives the rows of the last.
void postgres_send_script(struct postgres_connection *connection, const char *sql);
void postgres_send_prepare(struct postgres_connection *connection, const char *name, const char *sql);
void postgres_send_describe(struct postgres_connection *connection, const char *name);
// Runs the prepared statement of that name, or if `name` is NULL, the text.
void postgres_send_query(struct postgres_connection *connection, const char *name, const char *sql,
                         const struct postgres_parameters *parameters);
// A COPY FROM STDIN is sent as a script, and is given its data in the same turn. The data must last until the request
// has ended.
void postgres_give_copy_data(struct postgres_connection *connection, const char *data, size_t size);
// Prepared statements that are sent without waiting for each other, and succeed or fail together.
void postgres_pipeline_add(struct postgres_connection *connection, const char *name,
                           const struct postgres_parameters *parameters);
void postgres_send_pipeline(struct postgres_connection *connection);
