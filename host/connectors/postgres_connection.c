#include "connectors/postgres_connection.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/thread.h"

bool postgres_is_url(const char *url) {
  PQconninfoOption *options = libpq.PQconninfoParse(url, NULL);
  libpq.PQconninfoFree(options);
  return options != NULL;
}

// By default libpq prints notices on standard error.
static void ignore_notice(void *unused, const PGresult *notice) {
  (void)unused;
  (void)notice;
}

// The URL overrides the settings before it, and those after it override the URL. The probes find a server that has
// vanished within a minute.
static PGconn *open_handle(const char *url) {
  const char *keys[] = {"connect_timeout",  "keepalives_idle",  "keepalives_interval",
                        "keepalives_count", "tcp_user_timeout", "fallback_application_name",
                        "dbname",           "client_encoding",  NULL};
  const char *values[] = {
      getenv("PGCONNECT_TIMEOUT") ? NULL : "10", "30", "10", "3", "60000", "eddy", url, "UTF8", NULL};
  PGconn *handle = memory_checked(libpq.PQconnectdbParams(keys, values, true));
  libpq.PQsetNoticeReceiver(handle, ignore_notice, NULL);
  // libpq gives the SQLSTATE of a refusal only in a verbose message, and that can be asked for only after a first try.
  if (libpq.PQstatus(handle) != CONNECTION_OK && strstr(libpq.PQerrorMessage(handle), ":  ")) {
    libpq.PQsetErrorVerbosity(handle, PQERRORS_VERBOSE);
    libpq.PQreset(handle);
    libpq.PQsetErrorVerbosity(handle, PQERRORS_DEFAULT);
  }
  return handle;
}

static void *connect_now(void *argument) {
  struct postgres_connection *connection = argument;
  PGconn *handle = connection->handle = open_handle(connection->url);
  free(connection->url);
  connection->url = NULL;
  bool is_open = libpq.PQstatus(handle) == CONNECTION_OK && libpq.PQsetnonblocking(handle, true) == 0;
  if (is_open) connection->descriptor = fcntl(libpq.PQsocket(handle), F_DUPFD_CLOEXEC, 0);
  if (connection->descriptor < 0) {
    connection->reply.is_lost = true;
    connection->reply.message =
        is_open ? "connection to server failed: too many open files" : libpq.PQerrorMessage(handle);
  }
  cell_post(connection->cell, connection->token, 0, connection);
  return NULL;
}

void postgres_connect(struct cell *cell, double token, const char *url) {
  struct postgres_connection *connection = memory_new(sizeof *connection);
  *connection =
      (struct postgres_connection){.cell = cell, .token = token, .url = memory_copy_string(url), .descriptor = -1};
  pthread_detach(thread_start("pg-connect", connect_now, connection));
}

const char *postgres_password(struct postgres_connection *connection) {
  return libpq.PQpass(connection->handle);
}

void postgres_attach(struct postgres_connection *connection, double token) {
  connection->token = token;
  connection->is_attached = true;
  // This fails only for a descriptor that cannot be polled, or that is polled already.
  uv_poll_init_socket(cell_loop(connection->cell), &connection->poll, connection->descriptor);
  connection->poll.data = connection;
  postgres_poll(connection, false);
}

const struct postgres_reply *postgres_reply_of(struct postgres_connection *connection) {
  return &connection->reply;
}

static void destroy(struct postgres_connection *connection) {
  if (connection->descriptor >= 0) close(connection->descriptor);
  libpq.PQclear(connection->kept);
  libpq.PQfinish(connection->handle);
  bytes_free(&connection->types);
  bytes_free(&connection->columns);
  bytes_free(&connection->keys);
  bytes_free(&connection->byte_columns);
  bytes_free(&connection->rows);
  bytes_free(&connection->oids);
  free(connection);
}

static void on_closed(uv_handle_t *poll) {
  destroy(poll->data);
}

struct cancellation {
  PGcancel *request;
  struct cell *cell;
  double token;
};

// PQcancel blocks while it makes a connection of its own.
static void *cancel_now(void *argument) {
  struct cancellation *cancellation = argument;
  char ignored[256];
  libpq.PQcancel(cancellation->request, ignored, sizeof ignored);
  libpq.PQfreeCancel(cancellation->request);
  cell_post(cancellation->cell, cancellation->token, 0, NULL);
  free(cancellation);
  return NULL;
}

bool postgres_close(struct postgres_connection *connection, double token) {
  PGcancel *request = connection->is_busy ? libpq.PQgetCancel(connection->handle) : NULL;
  if (request) {
    struct cancellation *cancellation = memory_new(sizeof *cancellation);
    *cancellation = (struct cancellation){request, connection->cell, token};
    pthread_detach(thread_start("pg-cancel", cancel_now, cancellation));
  }
  if (connection->is_attached) {
    uv_close((uv_handle_t *)&connection->poll, on_closed);
  } else {
    destroy(connection);
  }
  return request != NULL;
}
