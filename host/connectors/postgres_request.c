// Sends a request and gathers its results. Rows are taken one at a time, so that a large result is held only as JSON,
// and is converted over many turns of the cell.
#include <sched.h>
#include <stdlib.h>

#include "connectors/postgres_connection.h"

enum { COPY_MESSAGE_BYTES = 64 * 1024, MOST_KEPT_BYTES = 1024 * 1024 };

struct known_type {
  Oid oid;
  struct postgres_type type;
};

struct reply_column {
  struct postgres_type type;
  size_t key_end; // in `keys`
};

void postgres_add_type(struct postgres_connection *connection, uint32_t oid, const struct postgres_type *type) {
  bytes_append(&connection->types, &(struct known_type){oid, *type}, sizeof(struct known_type));
}

void postgres_shape_replies(struct postgres_connection *connection, bool as_lines, int32_t most_bytes) {
  connection->as_lines = as_lines;
  connection->most_bytes = most_bytes;
}

static struct postgres_type type_of(const struct postgres_connection *connection, Oid oid) {
  const struct known_type *known = (const struct known_type *)connection->types.data;
  for (size_t index = 0; index < connection->types.size / sizeof *known; index++) {
    if (known[index].oid == oid) return known[index].type;
  }
  return (struct postgres_type){.kind = POSTGRES_TEXT};
}

static void begin_rows(struct postgres_connection *connection, const PGresult *result) {
  struct bytes *byte_columns = &connection->byte_columns;
  connection->keys.size = connection->rows.size = byte_columns->size = 0;
  for (int index = 0; index < libpq.PQnfields(result); index++) {
    const char *name = libpq.PQfname(result, index);
    if (index > 0) bytes_append(&connection->keys, ",", 1);
    postgres_json_put_string(&connection->keys, (struct span){name, strlen(name)});
    bytes_append(&connection->keys, ":", 1);
    struct reply_column column = {type_of(connection, libpq.PQftype(result, index)), connection->keys.size};
    bytes_append(&connection->columns, &column, sizeof column);
    if (column.type.kind != POSTGRES_BYTES || column.type.delimiter) continue;
    bytes_append(byte_columns, byte_columns->size == 0 ? "[" : ",", 1);
    postgres_json_put_string(byte_columns, (struct span){name, strlen(name)});
  }
  if (byte_columns->size > 0) bytes_append(byte_columns, "]", sizeof "]");
  connection->reply.byte_columns = byte_columns->size > 0 ? byte_columns->data : NULL;
  connection->has_rows = true;
}

static void add_rows(struct postgres_connection *connection, const PGresult *result) {
  if (!connection->has_rows) begin_rows(connection, result);
  struct bytes *rows = &connection->rows;
  const struct reply_column *columns = (const struct reply_column *)connection->columns.data;
  for (int row = 0, row_count = libpq.PQntuples(result); row < row_count; row++) {
    if (!connection->as_lines) bytes_append(rows, rows->size == 0 ? "[" : ",", 1);
    bytes_append(rows, "{", 1);
    size_t key_start = 0;
    for (int index = 0; index < (int)(connection->columns.size / sizeof *columns); index++) {
      bytes_append(rows, connection->keys.data + key_start, columns[index].key_end - key_start);
      key_start = columns[index].key_end;
      struct span text = {libpq.PQgetvalue(result, row, index), libpq.PQgetlength(result, row, index)};
      if (text.size == 0 && libpq.PQgetisnull(result, row, index)) {
        bytes_append(rows, "null", strlen("null"));
      } else {
        postgres_json_put_value(rows, text, columns[index].type);
      }
    }
    bytes_append(rows, "}\n", 1 + connection->as_lines);
  }
}

static void end_statement(struct postgres_connection *connection, PGresult *result) {
  if (!connection->has_rows) connection->rows.size = 0;
  connection->has_rows = false;
  connection->columns.size = 0;
  connection->reply.completed++;
  connection->reply.affected = (double)strtoll(libpq.PQcmdTuples(result), NULL, 10);
}

static void read_description(struct postgres_connection *connection, const PGresult *result) {
  struct postgres_reply *reply = &connection->reply;
  connection->oids.size = 0;
  reply->parameter_count = libpq.PQnparams(result);
  reply->column_count = libpq.PQnfields(result);
  for (int index = 0; index < reply->parameter_count + reply->column_count; index++) {
    Oid oid = index < reply->parameter_count ? libpq.PQparamtype(result, index)
                                             : libpq.PQftype(result, index - reply->parameter_count);
    bytes_append(&connection->oids, &oid, sizeof oid);
  }
  reply->oids = (const uint32_t *)connection->oids.data;
}

static void keep_failure(struct postgres_connection *connection, PGresult *result) {
  struct postgres_reply *reply = &connection->reply;
  libpq.PQclear(connection->kept);
  connection->kept = result;
  reply->outcome = POSTGRES_FAILED;
  reply->sqlstate = libpq.PQresultErrorField(result, PG_DIAG_SQLSTATE);
  reply->message =
      reply->sqlstate ? libpq.PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY) : libpq.PQresultErrorMessage(result);
  reply->detail = libpq.PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL);
  reply->hint = libpq.PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);
  reply->constraint = libpq.PQresultErrorField(result, PG_DIAG_CONSTRAINT_NAME);
  reply->column = libpq.PQresultErrorField(result, PG_DIAG_COLUMN_NAME);
  reply->routine = libpq.PQresultErrorField(result, PG_DIAG_SOURCE_FUNCTION);
  // The server closes the connection after such an error. One without a severity is libpq's own.
  const char *severity = libpq.PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED);
  if (!severity || strcmp(severity, "ERROR") != 0) connection->is_lost = true;
}

// libpq queues all of it, and sends it as the socket takes it.
static void put_copy_data(struct postgres_connection *connection) {
  struct span data = connection->copy_data;
  bool is_queued = true;
  for (size_t at = 0; is_queued && at < data.size; at += COPY_MESSAGE_BYTES) {
    size_t size = data.size - at < COPY_MESSAGE_BYTES ? data.size - at : COPY_MESSAGE_BYTES;
    is_queued = libpq.PQputCopyData(connection->handle, data.data + at, (int)size) == 1;
  }
  const char *refusal = data.data ? NULL : "a query has no input; write to the destination postgres:TABLE instead";
  if (!is_queued || libpq.PQputCopyEnd(connection->handle, refusal) != 1) connection->is_lost = true;
}

static void post_reply(struct postgres_connection *connection) {
  if (!connection->as_lines && connection->rows.size > 0) bytes_append(&connection->rows, "]", 1);
  connection->reply.rows = connection->rows.data;
  connection->reply.rows_size = (int32_t)connection->rows.size;
  cell_post(connection->cell, connection->token, 0, NULL);
}

static void finish(struct postgres_connection *connection) {
  PGTransactionStatusType status = libpq.PQtransactionStatus(connection->handle);
  connection->is_busy = false;
  connection->reply.transaction = status == PQTRANS_INTRANS   ? POSTGRES_IN_TRANSACTION
                                  : status == PQTRANS_INERROR ? POSTGRES_FAILED_TRANSACTION
                                                              : POSTGRES_NO_TRANSACTION;
  post_reply(connection);
}

// Takes over the result.
static void take_result(struct postgres_connection *connection, PGresult *result) {
  switch (libpq.PQresultStatus(result)) {
  case PGRES_SINGLE_TUPLE:
    add_rows(connection, result);
    connection->is_paused = connection->rows.size >= connection->most_bytes;
    break;
  case PGRES_TUPLES_OK:
    add_rows(connection, result);
    end_statement(connection, result);
    break;
  case PGRES_COMMAND_OK:
    if (connection->is_describing) read_description(connection, result);
    end_statement(connection, result);
    break;
  case PGRES_FATAL_ERROR:
    if (connection->reply.outcome != POSTGRES_FAILED) {
      keep_failure(connection, result);
      return;
    }
    break;
  case PGRES_COPY_IN:
    put_copy_data(connection);
    break;
  case PGRES_COPY_OUT:
  case PGRES_COPY_BOTH:
    connection->reply.sqlstate = "0A000";
    connection->reply.message = "a query cannot COPY to its client; use SELECT";
    connection->is_lost = true;
    break;
  case PGRES_PIPELINE_SYNC:
    if (!libpq.PQexitPipelineMode(connection->handle)) connection->is_lost = true;
    break;
  default:
    break;
  }
  libpq.PQclear(result);
}

static void take_results(struct postgres_connection *connection) {
  PGconn *handle = connection->handle;
  while (connection->is_busy && !connection->is_paused && !connection->is_lost && !libpq.PQisBusy(handle)) {
    PGresult *result = libpq.PQgetResult(handle);
    if (result) {
      take_result(connection, result);
    } else if (libpq.PQstatus(handle) != CONNECTION_OK) {
      connection->is_lost = true;
    } else if (libpq.PQpipelineStatus(handle) == PQ_PIPELINE_OFF) {
      finish(connection);
    }
  }
  // After a LISTEN these would pile up.
  for (PGnotify *unwanted = NULL; (unwanted = libpq.PQnotifies(handle));)
    libpq.PQfreemem(unwanted);
}

// Sends what libpq has queued, and tells Lua of a pause or a loss.
static void proceed(struct postgres_connection *connection) {
  int unsent = connection->is_lost ? 0 : libpq.PQflush(connection->handle);
  if (unsent < 0) connection->is_lost = true;
  postgres_poll(connection, unsent > 0);
  connection->reply.is_lost = connection->is_lost;
  // The reply of a request that has ended may not have been read yet, and must stay as it is.
  if (!connection->is_busy || !(connection->is_lost || connection->is_paused)) return;
  connection->reply.outcome = connection->is_lost ? POSTGRES_FAILED : POSTGRES_PAUSED;
  if (!connection->reply.message) connection->reply.message = libpq.PQerrorMessage(connection->handle);
  post_reply(connection);
}

// OpenSSL may hold the rest of a record, for which the socket will not be readable again.
static bool has_decrypted_input(PGconn *handle) {
  const SSL *tls = libpq.PQsslStruct(handle, "OpenSSL");
  return tls && libpq.SSL_pending(tls) > 0;
}

static void on_ready(uv_poll_t *poll, int status, int events) {
  struct postgres_connection *connection = poll->data;
  (void)events;
  // libuv stops polling after an error.
  if (status < 0) connection->polled_events = 0;
  bool is_open = false;
  do {
    is_open = libpq.PQconsumeInput(connection->handle);
  } while (is_open && has_decrypted_input(connection->handle));
  take_results(connection);
  if (!is_open) connection->is_lost = true;
  proceed(connection);
}

// An idle connection is read too, so that it is known at once when the server closes it.
void postgres_poll(struct postgres_connection *connection, bool has_output) {
  int events = connection->is_lost || connection->is_paused ? 0 : UV_READABLE | (has_output ? UV_WRITABLE : 0);
  if (events == connection->polled_events) return;
  connection->polled_events = events;
  uv_poll_start(&connection->poll, events, on_ready);
}

void postgres_resume(struct postgres_connection *connection) {
  connection->is_paused = false;
  connection->rows.size = 0;
  connection->reply.outcome = POSTGRES_DONE;
  connection->reply.message = NULL;
  take_results(connection);
  proceed(connection);
}

static void begin_request(struct postgres_connection *connection, bool is_sent, bool may_give_rows) {
  libpq.PQclear(connection->kept);
  connection->kept = NULL;
  connection->reply = (struct postgres_reply){0};
  if (connection->rows.capacity > MOST_KEPT_BYTES) bytes_free(&connection->rows);
  connection->rows.size = connection->columns.size = 0;
  connection->copy_data = (struct span){0};
  connection->has_rows = connection->is_describing = false;
  connection->is_busy = true;
  if (!is_sent) connection->is_lost = true;
  if (is_sent && may_give_rows) libpq.PQsetSingleRowMode(connection->handle);
  proceed(connection);
}

void postgres_send_script(struct postgres_connection *connection, const char *sql) {
  begin_request(connection, libpq.PQsendQuery(connection->handle, sql), true);
}

void postgres_send_prepare(struct postgres_connection *connection, const char *name, const char *sql) {
  begin_request(connection, libpq.PQsendPrepare(connection->handle, name, sql, 0, NULL), false);
}

void postgres_send_describe(struct postgres_connection *connection, const char *name) {
  begin_request(connection, libpq.PQsendDescribePrepared(connection->handle, name), false);
  connection->is_describing = true;
}

static int send_prepared(PGconn *handle, const char *name, const struct postgres_parameters *given) {
  return libpq.PQsendQueryPrepared(handle, name, given->count, given->values, given->sizes, given->is_binary, 0);
}

void postgres_send_query(struct postgres_connection *connection, const char *name, const char *sql,
                         const struct postgres_parameters *parameters) {
  int is_sent = name ? send_prepared(connection->handle, name, parameters)
                     : libpq.PQsendQueryParams(connection->handle, sql, parameters->count, NULL, parameters->values,
                                               parameters->sizes, parameters->is_binary, 0);
  begin_request(connection, is_sent, true);
}

void postgres_give_copy_data(struct postgres_connection *connection, const char *data, size_t size) {
  connection->copy_data = (struct span){data, size};
  // A server nearby has asked for the data by now, and would otherwise be idle until the cell's turn ends. One on
  // this machine may be waiting for this core.
  sched_yield();
  if (!connection->is_lost) on_ready(&connection->poll, 0, UV_READABLE);
}

void postgres_pipeline_add(struct postgres_connection *connection, const char *name,
                           const struct postgres_parameters *parameters) {
  bool is_queued = libpq.PQenterPipelineMode(connection->handle) && send_prepared(connection->handle, name, parameters);
  if (!is_queued) connection->is_lost = true;
}

void postgres_send_pipeline(struct postgres_connection *connection) {
  begin_request(connection, !connection->is_lost && libpq.PQpipelineSync(connection->handle), false);
}
