// What postgres_connection.c, which opens and closes a connection, shares with postgres_request.c.
#pragma once

#include "cell/cell.h"
#include "connectors/libpq.h"
#include "connectors/postgres_json.h"

struct postgres_connection {
  PGconn *handle;
  struct cell *cell;
  double token;
  char *url; // only while it connects
  // A duplicate of libpq's descriptor, which libpq closes without notice. -1 until it has connected.
  int descriptor;
  uv_poll_t poll;
  bool is_attached;
  int polled_events;

  bool is_busy, is_describing, is_paused, is_lost;
  bool has_rows; // the statement in progress has begun to give them
  bool as_lines;
  size_t most_bytes;
  struct span copy_data;
  struct bytes types;   // of struct known_type
  struct bytes columns; // of struct reply_column, for the statement whose rows are arriving
  struct bytes keys;    // their names as JSON
  struct bytes byte_columns, rows, oids;
  PGresult *kept; // the first failure, which the reply points into
  struct postgres_reply reply;
};

// Polls for what the connection is waiting for.
void postgres_poll(struct postgres_connection *connection, bool has_output);
