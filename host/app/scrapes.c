// HTTP for --metrics: /metrics and /healthz, one request a connection.
#include <llhttp.h>
#include <stdlib.h>
#include <string.h>

#include "app/health.h"
#include "app/inspector.h"
#include "app/prometheus.h"
#include "base/memory.h"

enum { LONGEST_REQUEST = 65536, LONGEST_TARGET = 256, VISIT_LIMIT_MS = 30000, HEAD_SIZE = 256 };

struct scrape {
  llhttp_t parser;
  size_t parsed;
  char target[LONGEST_TARGET];
  bool is_whole;
};

struct body {
  FILE *file;
  char *text;
  size_t size;
};

static FILE *open_body(struct body *body) {
  body->file = memory_checked(open_memstream(&body->text, &body->size));
  return body->file;
}

static void respond(struct peer *peer, const char *status, const char *text, size_t size) {
  const struct scrape *scrape = peer->state;
  char head[HEAD_SIZE];
  int head_size = snprintf(head, sizeof head,
                           "HTTP/1.1 %s\r\ncontent-type: text/plain; version=0.0.4; charset=utf-8\r\n"
                           "content-length: %zu\r\nallow: GET, HEAD\r\nconnection: close\r\n\r\n",
                           status, size);
  peers_send(peer->peers, peer->id, head, head_size, false);
  if (scrape->parser.method != HTTP_HEAD) peers_send(peer->peers, peer->id, text, size, false);
  peer_finish(peer);
}

static void respond_briefly(struct peer *peer, const char *status, const char *text) {
  respond(peer, status, text, strlen(text));
}

static void respond_with_body(struct peer *peer, const char *status, struct body *body) {
  (void)fclose(body->file);
  respond(peer, status, body->text, body->size);
  free(body->text);
}

static void send_metrics(struct peer *peer) {
  struct body body;
  cJSON *metrics = health_metrics(inspector_app(peer));
  prometheus_write(open_body(&body), metrics);
  cJSON_Delete(metrics);
  respond_with_body(peer, "200 OK", &body);
}

static void send_health(struct peer *peer) {
  struct body body;
  cJSON *stuck = health_stuck_cells(inspector_app(peer));
  (void)fputs(stuck->child ? "" : "ok\n", open_body(&body));
  for (const cJSON *cell = stuck->child; cell; cell = cell->next) {
    (void)fprintf(body.file, "cell %d has been stuck in %s for %.1f s\n", cJSON_GetObjectItem(cell, "cell")->valueint,
                  cJSON_GetObjectItem(cell, "handler")->valuestring,
                  cJSON_GetObjectItem(cell, "ms")->valuedouble / 1000);
  }
  respond_with_body(peer, stuck->child ? "503 Service Unavailable" : "200 OK", &body);
  cJSON_Delete(stuck);
}

static void route(struct peer *peer, struct scrape *scrape) {
  scrape->target[strcspn(scrape->target, "?")] = '\0';
  if (scrape->parser.method != HTTP_GET && scrape->parser.method != HTTP_HEAD) {
    respond_briefly(peer, "405 Method Not Allowed", "use GET\n");
  } else if (strcmp(scrape->target, "/metrics") == 0) {
    inspector_when_fresh(peer, send_metrics);
  } else if (strcmp(scrape->target, "/healthz") == 0) {
    send_health(peer);
  } else {
    respond_briefly(peer, "404 Not Found", "try /metrics or /healthz\n");
  }
}

static void take_input(struct peer *peer) {
  struct scrape *scrape = peer->state;
  if (scrape->is_whole) return;
  llhttp_errno_t outcome =
      llhttp_execute(&scrape->parser, peer->input.data + scrape->parsed, peer->input.size - scrape->parsed);
  scrape->parsed = peer->input.size;
  scrape->is_whole = outcome == HPE_PAUSED;
  if (scrape->is_whole) {
    route(peer, scrape);
  } else if (outcome != HPE_OK) {
    respond_briefly(peer, "400 Bad Request", "this is not HTTP/1.1\n");
  }
}

// What does not fit is no path of ours, or part of a query.
static int keep_target(llhttp_t *parser, const char *piece, size_t size) {
  struct scrape *scrape = parser->data;
  size_t room = LONGEST_TARGET - 1 - strlen(scrape->target);
  strncat(scrape->target, piece, size < room ? size : room);
  return HPE_OK;
}

static int stop_parsing(llhttp_t *parser) {
  (void)parser;
  return HPE_PAUSED;
}

static void on_open(struct peer *peer) {
  static const llhttp_settings_t settings = {.on_url = keep_target, .on_message_complete = stop_parsing};
  struct scrape *scrape = peer->state;
  llhttp_init(&scrape->parser, HTTP_REQUEST, &settings);
  scrape->parser.data = scrape;
  peer_drop_after(peer, VISIT_LIMIT_MS);
}

const struct protocol scrapes_protocol = {sizeof(struct scrape), LONGEST_REQUEST, on_open, take_input, NULL};
