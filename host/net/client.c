// libcurl's multi interface, driven by a cell's libuv loop.
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "base/bytes.h"
#include "base/memory.h"
#include "cell/cell.h"
#include "net/libcurl.h"

#include "net/client_ffi.h"
#include "net/tcp_ffi.h"

enum { MOST_KEPT_CONNECTIONS = 1024, STREAM_WINDOW_BYTES = 256 * 1024 };
// A stream has no timeout, so these are what notices a host that has gone without a word.
enum { STREAM_CONNECT_S = 5, PROBE_AFTER_S = 15, PROBE_EVERY_S = 3 };

struct client {
  const struct libcurl *curl;
  struct cell *cell;
  CURLM *multi;
  uv_timer_t timer;
};

struct socket_poll {
  uv_poll_t poll;
  struct client *client;
  curl_socket_t descriptor;
};

struct transfer {
  struct client *client;
  CURL *easy;
  struct curl_slist *headers;
  double token;
  size_t most_reply_bytes;
  bool streams, paused, too_large;
  struct bytes head, body;
  struct transfer_reply reply;
  char error[CURL_ERROR_SIZE];
  curl_socket_t descriptor; // the one last watched
  LIST_ENTRY(transfer) link;
};

// Those under the virtual clock, where all cells share one thread.
static LIST_HEAD(, transfer) virtual_transfers;

static enum transfer_outcome outcome_of(const struct transfer *transfer, CURLcode code) {
  if (transfer->too_large) return TRANSFER_TOO_LARGE;
  if (code == CURLE_OK) return TRANSFER_DONE;
  if (code == CURLE_OPERATION_TIMEDOUT) return TRANSFER_TIMED_OUT;
  bool has_bad_file = code == CURLE_SSL_CERTPROBLEM || code == CURLE_SSL_CACERT_BADFILE;
  return code == CURLE_URL_MALFORMAT || has_bad_file ? TRANSFER_INVALID : TRANSFER_FAILED;
}

static void advance(struct client *client, curl_socket_t descriptor, int events) {
  const struct libcurl *curl = client->curl;
  int count = 0;
  curl->multi_socket_action(client->multi, descriptor, events, &count);
  for (const CURLMsg *done; (done = curl->multi_info_read(client->multi, &count));) {
    struct transfer *transfer = NULL;
    curl->easy_getinfo(done->easy_handle, CURLINFO_PRIVATE, &transfer);
    transfer->reply.outcome = outcome_of(transfer, done->data.result);
    transfer->reply.error = transfer->error[0] ? transfer->error : curl->easy_strerror(done->data.result);
    cell_post(client->cell, transfer->token, 0, NULL);
  }
}

static void on_ready(uv_poll_t *poll, int status, int events) {
  const struct socket_poll *watch = poll->data;
  // After an error both directions are tried, so that libcurl reads a reply that came before a reset.
  if (status < 0) events = UV_READABLE | UV_WRITABLE;
  int ready = (events & UV_READABLE ? CURL_CSELECT_IN : 0) | (events & UV_WRITABLE ? CURL_CSELECT_OUT : 0);
  advance(watch->client, watch->descriptor, ready | (status < 0 ? CURL_CSELECT_ERR : 0));
}

static void free_watch(uv_handle_t *poll) {
  free(poll->data);
}

static int change_watch(CURL *easy, curl_socket_t descriptor, int wanted, void *owner, void *known) {
  struct client *client = owner;
  struct socket_poll *watch = known;
  if (wanted == CURL_POLL_REMOVE) {
    if (watch) uv_close((uv_handle_t *)&watch->poll, free_watch);
    return 0;
  }
  struct transfer *transfer = NULL;
  client->curl->easy_getinfo(easy, CURLINFO_PRIVATE, &transfer);
  if (transfer) transfer->descriptor = descriptor;
  if (!watch) {
    watch = memory_new(sizeof *watch);
    *watch = (struct socket_poll){.poll.data = watch, .client = client, .descriptor = descriptor};
    if (uv_poll_init_socket(cell_loop(client->cell), &watch->poll, descriptor) != 0) {
      free(watch);
      return -1;
    }
    client->curl->multi_assign(client->multi, descriptor, watch);
  }
  int events = (wanted & CURL_POLL_IN ? UV_READABLE : 0) | (wanted & CURL_POLL_OUT ? UV_WRITABLE : 0);
  return uv_poll_start(&watch->poll, events, on_ready) == 0 ? 0 : -1;
}

static void on_timer(uv_timer_t *timer) {
  advance(timer->data, CURL_SOCKET_TIMEOUT, 0);
}

static int change_timer(CURLM *multi, long delay_ms, void *owner) {
  (void)multi;
  struct client *client = owner;
  if (delay_ms < 0) return uv_timer_stop(&client->timer);
  uv_update_time(client->timer.loop);
  // libuv counts whole milliseconds, and libcurl does not ask again for a timer that rang early.
  return uv_timer_start(&client->timer, on_timer, delay_ms ? delay_ms + 1 : 0, 0);
}

struct client *client_new(struct cell *cell) {
  const struct libcurl *curl = libcurl_load();
  if (!curl) return NULL;
  struct client *client = memory_new(sizeof *client);
  *client = (struct client){.curl = curl, .cell = cell, .multi = curl->multi_init(), .timer.data = client};
  uv_timer_init(cell_loop(cell), &client->timer);
  curl->multi_setopt(client->multi, CURLMOPT_SOCKETFUNCTION, change_watch);
  curl->multi_setopt(client->multi, CURLMOPT_SOCKETDATA, client);
  curl->multi_setopt(client->multi, CURLMOPT_TIMERFUNCTION, change_timer);
  curl->multi_setopt(client->multi, CURLMOPT_TIMERDATA, client);
  curl->multi_setopt(client->multi, CURLMOPT_MAXCONNECTS, (long)MOST_KEPT_CONNECTIONS);
  return client;
}

static size_t keep(struct transfer *transfer, struct bytes *part, const char *data, size_t size) {
  transfer->too_large = part->size + size > transfer->most_reply_bytes;
  if (transfer->too_large) return 0;
  bytes_append(part, data, size);
  return size;
}

static size_t take_header(const char *line, size_t unit, size_t size, void *owner) {
  (void)unit;
  struct transfer *transfer = owner;
  bool begins_response = size > strlen("HTTP/") && memcmp(line, "HTTP/", strlen("HTTP/")) == 0;
  if (!begins_response) return keep(transfer, &transfer->head, line, size);
  transfer->head.size = 0;
  return size;
}

static size_t take_body(const char *data, size_t unit, size_t size, void *owner) {
  (void)unit;
  struct transfer *transfer = owner;
  if (transfer->streams) {
    transfer->paused = transfer->body.size >= STREAM_WINDOW_BYTES;
    if (transfer->paused) return CURL_WRITEFUNC_PAUSE;
    if (transfer->body.size == 0) cell_post(transfer->client->cell, transfer->token, 0, NULL);
  }
  return keep(transfer, &transfer->body, data, size);
}

static struct curl_slist *list_headers(const struct libcurl *curl, const char *text) {
  // Waiting for "100 Continue" costs a second with the servers that never send it.
  struct curl_slist *list = curl->slist_append(NULL, "Expect:");
  char *lines = memory_copy_string(text);
  char *rest = NULL;
  for (const char *line = strtok_r(lines, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest)) {
    list = curl->slist_append(list, line);
  }
  free(lines);
  return list;
}

static void set_method(const struct libcurl *curl, CURL *easy, const struct transfer_request *request) {
  if (request->body) {
    curl->easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body_size);
    curl->easy_setopt(easy, CURLOPT_POSTFIELDS, request->body);
  }
  if (strcmp(request->method, "HEAD") == 0) {
    curl->easy_setopt(easy, CURLOPT_NOBODY, 1L);
  } else if (strcmp(request->method, request->body ? "POST" : "GET") != 0) {
    curl->easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
  }
}

static void set_route(const struct libcurl *curl, CURL *easy, const struct transfer_request *request) {
  curl->easy_setopt(easy, CURLOPT_URL, request->url);
  curl->easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
  if (request->cert_file) {
    curl->easy_setopt(easy, CURLOPT_SSLCERT, request->cert_file);
    curl->easy_setopt(easy, CURLOPT_SSLKEY, request->key_file);
    // Otherwise OpenSSL would ask for the password of an encrypted key on the terminal.
    curl->easy_setopt(easy, CURLOPT_KEYPASSWD, "");
  }
  if (request->skips_proxy) curl->easy_setopt(easy, CURLOPT_PROXY, "");
  if (request->ca_file) curl->easy_setopt(easy, CURLOPT_CAINFO, request->ca_file);
  // With no folder of certificates beside it, libcurl parses the bundle once rather than for each connection.
  if (request->ca_file || curl->version_info(CURLVERSION_NOW)->cainfo) curl->easy_setopt(easy, CURLOPT_CAPATH, NULL);
  curl->easy_setopt(easy, CURLOPT_TIMEOUT_MS, request->timeout_ms);
  if (request->streams) curl->easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, (long)STREAM_CONNECT_S);
  curl->easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
  curl->easy_setopt(easy, CURLOPT_TCP_KEEPIDLE, (long)PROBE_AFTER_S);
  curl->easy_setopt(easy, CURLOPT_TCP_KEEPINTVL, (long)PROBE_EVERY_S);
  curl->easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
  // Otherwise ending a transfer would block the cell until its name lookup returns.
  curl->easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
}

struct transfer *transfer_start(struct client *client, const struct transfer_request *request, double token) {
  const struct libcurl *curl = client->curl;
  CURL *easy = curl->easy_init();
  struct transfer *transfer = memory_new(sizeof *transfer);
  *transfer = (struct transfer){.client = client,
                                .easy = easy,
                                .headers = list_headers(curl, request->headers),
                                .token = token,
                                .most_reply_bytes = request->most_reply_bytes,
                                .streams = request->streams,
                                .descriptor = CURL_SOCKET_BAD};
  if (cell_is_virtual(client->cell)) LIST_INSERT_HEAD(&virtual_transfers, transfer, link);
  set_method(curl, easy, request);
  set_route(curl, easy, request);
  curl->easy_setopt(easy, CURLOPT_HTTPHEADER, transfer->headers);
  curl->easy_setopt(easy, CURLOPT_USERAGENT, "eddy");
  if (request->unzips) curl->easy_setopt(easy, CURLOPT_ACCEPT_ENCODING, "");
  curl->easy_setopt(easy, CURLOPT_PRIVATE, transfer);
  curl->easy_setopt(easy, CURLOPT_ERRORBUFFER, transfer->error);
  curl->easy_setopt(easy, CURLOPT_HEADERFUNCTION, take_header);
  curl->easy_setopt(easy, CURLOPT_HEADERDATA, transfer);
  curl->easy_setopt(easy, CURLOPT_WRITEFUNCTION, take_body);
  curl->easy_setopt(easy, CURLOPT_WRITEDATA, transfer);
  curl->multi_add_handle(client->multi, easy);
  advance(client, CURL_SOCKET_TIMEOUT, 0);
  return transfer;
}

void transfer_mark_in_process(const char *host, int port, bool is_in_process) {
  for (struct transfer *each = LIST_FIRST(&virtual_transfers); each; each = LIST_NEXT(each, link)) {
    if (each->reply.is_in_process == is_in_process || each->reply.outcome != TRANSFER_RUNNING) continue;
    struct tcp_name name;
    tcp_name(each->descriptor, false, &name);
    if (name.port != port || strcmp(name.host, host) != 0) continue;
    each->reply.is_in_process = is_in_process;
    cell_post(each->client->cell, each->token, 0, NULL);
    return;
  }
}

const struct transfer_reply *transfer_reply(struct transfer *transfer) {
  struct transfer_reply *reply = &transfer->reply;
  long status = 0;
  transfer->client->curl->easy_getinfo(transfer->easy, CURLINFO_RESPONSE_CODE, &status);
  transfer->client->curl->easy_getinfo(transfer->easy, CURLINFO_REDIRECT_URL, &reply->location);
  reply->status = (int)status;
  reply->head = transfer->head.data;
  reply->head_size = transfer->head.size;
  reply->body = transfer->body.data;
  reply->body_size = transfer->body.size;
  return reply;
}

void transfer_consume(struct transfer *transfer) {
  transfer->body.size = 0;
  if (!transfer->paused) return;
  transfer->paused = false;
  transfer->client->curl->easy_pause(transfer->easy, CURLPAUSE_CONT);
}

void transfer_free(struct transfer *transfer) {
  const struct libcurl *curl = transfer->client->curl;
  if (cell_is_virtual(transfer->client->cell)) LIST_REMOVE(transfer, link);
  curl->multi_remove_handle(transfer->client->multi, transfer->easy);
  curl->easy_cleanup(transfer->easy);
  curl->slist_free_all(transfer->headers);
  bytes_free(&transfer->head);
  bytes_free(&transfer->body);
  free(transfer);
}
