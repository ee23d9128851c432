#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/signals.h"
#include "base/thread.h"
#include "cell/cell.h"
#include "net/libnats.h"
#include "net/libssl.h"

#include "net/nats_ffi.h"

// A server that has gone silent is given up after two pings.
enum { RECONNECT_MS = 100, PING_MS = 2000, WRITE_DEADLINE_MS = 2000, SLOW_HANDSHAKE_MS = 1900, FAULT_BYTES = 256 };
// Older versions of nats.c leave out a signature whose first byte is 0, and so fail one signed login in 256.
enum { SIGNED_LOGINS = 4 };

struct nats_link {
  const struct libnats *nats;
  struct cell *cell;
  double token;
  natsOptions *options;
  natsConnection *connection;
  bool needs_tls, signs_login;
  char fault[FAULT_BYTES];
  pthread_mutex_t lock; // of `arrivals`
  struct bytes arrivals, taken;
};

struct nats_subscription {
  struct nats_link *link;
  natsSubscription *handle;
  int32_t number;
};

struct nats_link *nats_link_new(struct cell *cell, double token) {
  const struct libnats *nats = libnats_load();
  if (!nats) return NULL;
  struct nats_link *link = memory_new(sizeof *link);
  *link = (struct nats_link){.nats = nats, .cell = cell, .token = token};
  thread_init_brief_lock(&link->lock);
  return link;
}

static void on_disconnected(natsConnection *connection, void *argument) {
  (void)connection;
  struct nats_link *link = argument;
  cell_post(link->cell, link->token, NATS_LINK_INTERRUPTED, NULL);
}

// The default handler prints. nats_link_fault gives the same text.
static void on_error(natsConnection *connection, natsSubscription *subscription, natsStatus status, void *argument) {
  (void)connection, (void)subscription, (void)status, (void)argument;
}

static natsStatus set_identity(const struct libnats *nats, natsOptions *options, const struct nats_settings *given) {
  natsStatus status = NATS_OK;
  if (given->user) status = nats->natsOptions_SetUserInfo(options, given->user, given->password);
  if (!status && given->token) status = nats->natsOptions_SetToken(options, given->token);
  if (!status && given->credentials_file)
    status = nats->natsOptions_SetUserCredentialsFromFiles(options, given->credentials_file, NULL);
  if (!status && given->needs_tls) status = nats->natsOptions_SetSecure(options, true);
  if (!status && given->ca_file) status = nats->natsOptions_LoadCATrustedCertificates(options, given->ca_file);
  if (!status && given->certificate_file)
    status = nats->natsOptions_LoadCertificatesChain(options, given->certificate_file, given->key_file);
  return status;
}

static natsStatus make_options(struct nats_link *link, const struct nats_settings *given) {
  const struct libnats *nats = link->nats;
  natsStatus status = nats->natsOptions_Create(&link->options);
  signals_survive_failed_writes();
  if (status) return status;
  nats->natsOptions_SetName(link->options, "eddy");
  // Otherwise each subscription gets a thread.
  nats->natsOptions_UseGlobalMessageDelivery(link->options, true);
  nats->natsOptions_SetMaxReconnect(link->options, -1);
  nats->natsOptions_SetReconnectWait(link->options, RECONNECT_MS);
  nats->natsOptions_SetPingInterval(link->options, PING_MS);
  nats->natsOptions_SetWriteDeadline(link->options, WRITE_DEADLINE_MS);
  nats->natsOptions_SetDisconnectedCB(link->options, on_disconnected, link);
  nats->natsOptions_SetErrorHandler(link->options, on_error, NULL);
  status = nats->natsOptions_SetServers(link->options, given->servers, given->server_count);
  return status ? status : set_identity(nats, link->options, given);
}

static enum nats_news news_of(const struct nats_link *link, natsStatus status) {
  const char *fault = link->fault;
  switch (status) {
  case NATS_OK:
    return NATS_LINK_CONNECTED;
  case NATS_PROTOCOL_ERROR:
    return link->needs_tls ? NATS_LINK_BROKEN_OFF : NATS_LINK_UNREACHABLE;
  case NATS_SSL_ERROR:
    return NATS_LINK_BROKEN_OFF;
  case NATS_ERR:
    // A server that has too many connections, or too many new ones, says so in words alone.
    return strstr(fault, "connections exceeded") || strstr(fault, "throttling") ? NATS_LINK_UNREACHABLE
                                                                                : NATS_LINK_REFUSED;
  case NATS_NO_SERVER:
  case NATS_IO_ERROR:
  case NATS_TIMEOUT:
  case NATS_SYS_ERROR:
  case NATS_CONNECTION_CLOSED:
    return NATS_LINK_UNREACHABLE;
  default:
    return NATS_LINK_REFUSED;
  }
}

// On the thread that had the status, since nats.c keeps its texts by thread.
static void finish_connecting(struct nats_link *link, natsStatus status) {
  const char *detail = status ? link->nats->nats_GetLastError(NULL) : "";
  (void)snprintf(link->fault, sizeof link->fault, "%s", detail ? detail : link->nats->natsStatus_GetText(status));
  link->nats->natsOptions_Destroy(link->options);
  link->options = NULL;
  cell_post(link->cell, link->token, news_of(link, status), NULL);
}

// OpenSSL keeps its errors by thread, and each attempt to connect has a new thread.
static bool has_tls_failed(void) {
  const struct libssl *ssl = libssl_load();
  return ssl && ssl->ERR_peek_error() != 0;
}

static void *connect_link(void *argument) {
  struct nats_link *link = argument;
  int tries_left = link->signs_login ? SIGNED_LOGINS : 1;
  double began_ms;
  natsStatus status;
  do {
    began_ms = clock_monotonic_ms();
    status = link->nats->natsConnection_Connect(&link->connection, link->options);
  } while (status == NATS_CONNECTION_AUTH_FAILED && --tries_left > 0);
  // A handshake that timed out has the same status as one that the server broke off for want of a certificate.
  if (status == NATS_PROTOCOL_ERROR && clock_monotonic_ms() - began_ms >= SLOW_HANDSHAKE_MS) status = NATS_TIMEOUT;
  // nats.c 3.10 gives a handshake that was broken off the same status as a proxy that has no server behind it.
  if (status == NATS_CONNECTION_CLOSED && has_tls_failed()) status = NATS_SSL_ERROR;
  finish_connecting(link, status);
  return NULL;
}

void nats_link_connect(struct nats_link *link, const struct nats_settings *settings) {
  link->nats->natsConnection_Destroy(link->connection);
  link->connection = NULL;
  link->needs_tls = settings->needs_tls;
  link->signs_login = settings->credentials_file != NULL;
  natsStatus status = make_options(link, settings);
  if (status)
    finish_connecting(link, status);
  else
    pthread_detach(thread_start("eddy-nats", connect_link, link));
}

const char *nats_link_fault(struct nats_link *link) {
  const char *text = link->fault;
  if (link->connection) link->nats->natsConnection_GetLastError(link->connection, &text);
  return text;
}

double nats_link_most_bytes(struct nats_link *link) {
  return (double)link->nats->natsConnection_GetMaxPayload(link->connection);
}

enum nats_outcome nats_link_publish(struct nats_link *link, const char *subject, const char *reply, const char *body,
                                    int size, const char *id, const char *after) {
  const struct libnats *nats = link->nats;
  // nats.c would keep the message for the next connection, and send it after those that are sent again.
  natsConnStatus state = nats->natsConnection_Status(link->connection);
  if (state != NATS_CONN_STATUS_CONNECTED) return state == NATS_CONN_STATUS_CLOSED ? NATS_LINK_CLOSED : NATS_LINK_DOWN;
  natsMsg *message = NULL;
  natsStatus status = nats->natsMsg_Create(&message, subject, reply, body, size);
  if (!status && id) status = nats->natsMsgHeader_Set(message, "Nats-Msg-Id", id);
  if (!status && after) status = nats->natsMsgHeader_Set(message, "Nats-Expected-Last-Subject-Sequence", after);
  if (!status) status = nats->natsConnection_PublishMsg(link->connection, message);
  nats->natsMsg_Destroy(message);
  if (status == NATS_MAX_PAYLOAD) return NATS_LINK_TOO_LARGE;
  return status ? NATS_LINK_DOWN : NATS_LINK_SENT;
}

static void append_headers(const struct libnats *nats, natsMsg *message, struct bytes *text) {
  const char **names = NULL;
  int name_count = 0;
  if (nats->natsMsgHeader_Keys(message, &names, &name_count) != NATS_OK) return;
  for (int name = 0; name < name_count; name++) {
    const char **values = NULL;
    int value_count = 0;
    if (nats->natsMsgHeader_Values(message, names[name], &values, &value_count) != NATS_OK) continue;
    for (int value = 0; value < value_count; value++) {
      bytes_append(text, names[name], strlen(names[name]));
      bytes_append(text, ": ", 2);
      bytes_append(text, values[value], strlen(values[value]));
      bytes_append(text, "\r\n", 2);
    }
    free((void *)values);
  }
  free((void *)names);
}

static void on_message(natsConnection *connection, natsSubscription *handle, natsMsg *message, void *argument) {
  (void)connection, (void)handle;
  const struct nats_subscription *subscription = argument;
  struct nats_link *link = subscription->link;
  const struct libnats *nats = link->nats;
  const char *subject = nats->natsMsg_GetSubject(message), *reply = nats->natsMsg_GetReply(message), *status = NULL;
  struct nats_arrival arrival = {.subscription = subscription->number,
                                 .subject_size = (int32_t)strlen(subject),
                                 .reply_size = reply ? (int32_t)strlen(reply) : 0,
                                 .body_size = nats->natsMsg_GetDataLength(message)};
  if (!reply && arrival.body_size == 0 && nats->natsMsgHeader_Get(message, "Status", &status) == NATS_OK)
    arrival.status = (int32_t)strtol(status, NULL, 10);
  pthread_mutex_lock(&link->lock);
  size_t start = link->arrivals.size;
  bytes_append(&link->arrivals, &arrival, sizeof arrival);
  bytes_append(&link->arrivals, subject, arrival.subject_size);
  if (reply) bytes_append(&link->arrivals, reply, arrival.reply_size);
  if (arrival.body_size) bytes_append(&link->arrivals, nats->natsMsg_GetData(message), arrival.body_size);
  size_t headers_start = link->arrivals.size;
  append_headers(nats, message, &link->arrivals);
  ((struct nats_arrival *)(link->arrivals.data + start))->headers_size = (int32_t)(link->arrivals.size - headers_start);
  pthread_mutex_unlock(&link->lock);
  nats->natsMsg_Destroy(message);
  if (start == 0) cell_post(link->cell, link->token, NATS_LINK_ARRIVALS, NULL);
}

struct nats_subscription *nats_link_subscribe(struct nats_link *link, const char *subject, int32_t number) {
  struct nats_subscription *subscription = memory_new(sizeof *subscription);
  *subscription = (struct nats_subscription){.link = link, .number = number};
  if (link->nats->natsConnection_Subscribe(&subscription->handle, link->connection, subject, on_message,
                                           subscription)) {
    free(subscription);
    return NULL;
  }
  link->nats->natsSubscription_SetPendingLimits(subscription->handle, -1, -1);
  return subscription;
}

void nats_link_unsubscribe(struct nats_subscription *subscription) {
  const struct libnats *nats = subscription->link->nats;
  natsSubscription *handle = subscription->handle;
  // Its thread may be in on_message now.
  nats->natsSubscription_SetOnCompleteCB(handle, free, subscription);
  nats->natsSubscription_Destroy(handle);
}

const char *nats_link_take(struct nats_link *link, size_t *size) {
  link->taken.size = 0;
  pthread_mutex_lock(&link->lock);
  bytes_swap(&link->arrivals, &link->taken);
  pthread_mutex_unlock(&link->lock);
  *size = link->taken.size;
  return link->taken.data;
}

void nats_link_close(struct nats_link *link) {
  link->nats->natsConnection_Close(link->connection);
}
