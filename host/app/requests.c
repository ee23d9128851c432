// The control socket's protocol. A request is `{ op, cell, ... }`; those that are not in `operations` are a cell's.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "actor/stats.h"
#include "app/control_socket.h"
#include "app/health.h"
#include "app/inspector.h"
#include "base/clock.h"
#include "cell/runtime.h"
#include "cell/watchdog.h"

enum { LONGEST_REQUEST = 16 << 20, EVERY_CELL = -1 };

struct client {
  bool is_known_to_cells;
  size_t searched; // of the input, for the end of a line
};

// Takes `answer`.
static void reply(const struct peer *peer, cJSON *answer) {
  char *line = cJSON_PrintUnformatted(answer);
  size_t size = strlen(line);
  line[size] = '\n';
  peers_send(peer->peers, peer->id, line, size + 1, false);
  cJSON_free(line);
  cJSON_Delete(answer);
}

static void reply_with(const struct peer *peer, const char *name, cJSON *value) {
  cJSON *answer = cJSON_CreateObject();
  cJSON_AddItemToObject(answer, name, value);
  reply(peer, answer);
}

static int number_in(const cJSON *request, const char *name) {
  const cJSON *number = cJSON_GetObjectItem(request, name);
  return cJSON_IsNumber(number) ? number->valueint : 0;
}

static cJSON *describe_host(struct app *app) {
  cJSON *host = cJSON_CreateObject();
  char *folder = getcwd(NULL, 0);
  cJSON_AddNumberToObject(host, "pid", getpid());
  cJSON_AddStringToObject(host, "app", app_invocation(app)->subject);
  cJSON_AddStringToObject(host, "folder", folder);
  cJSON_AddNumberToObject(host, "uptime_ms", (double)(int64_t)(clock_epoch_ms() - app_started_ms(app)));
  cJSON_AddItemToObject(host, "stuck", health_stuck_cells(app));
  free(folder);
  return host;
}

static void introduce(struct peer *peer, const cJSON *request) {
  (void)request;
  reply(peer, describe_host(inspector_app(peer)));
}

static void send_stats(struct peer *peer) {
  cJSON *host = describe_host(inspector_app(peer));
  cJSON_AddItemToObject(host, "metrics", health_metrics(inspector_app(peer)));
  reply(peer, host);
}

static void ask_for_stats(struct peer *peer, const cJSON *request) {
  (void)request;
  inspector_when_fresh(peer, send_stats);
}

static void send_sample(struct peer *peer) {
  cJSON *host = describe_host(inspector_app(peer));
  cJSON_AddItemToObject(host, "sample", history_measure(inspector_app(peer)));
  reply(peer, host);
}

static void ask_for_sample(struct peer *peer, const cJSON *request) {
  (void)request;
  inspector_when_fresh(peer, send_sample);
}

static void list_history(struct peer *peer, const cJSON *request) {
  (void)request;
  reply_with(peer, "samples", history_list(inspector_history(peer)));
}

static void list_actors(struct peer *peer, const cJSON *request) {
  reply_with(peer, "actors", actor_stats_list(app_actors(inspector_app(peer)), number_in(request, "limit")));
}

static void list_busiest(struct peer *peer, const cJSON *request) {
  (void)request;
  reply_with(peer, "actors", actor_stats_busiest(app_actors(inspector_app(peer))));
}

static void stop(struct peer *peer, const cJSON *request) {
  app_shut_down(inspector_app(peer), cJSON_IsTrue(cJSON_GetObjectItem(request, "now")));
}

// Breaks into code of this client's that never waits, and so could not be told to end.
static void interrupt(struct peer *peer, const cJSON *request) {
  (void)request;
  char handler[sizeof "REPL session -2147483648"];
  (void)snprintf(handler, sizeof handler, "REPL session %d", peer->id);
  watchdog_cut_short(runtime_watchdog(app_runtime(inspector_app(peer))), handler);
}

static const struct {
  const char *name;
  void (*serve)(struct peer *peer, const cJSON *request);
} operations[] = {
    {"host", introduce}, {"stats", ask_for_stats}, {"actors", list_actors},    {"busiest", list_busiest},
    {"stop", stop},      {"interrupt", interrupt}, {"sample", ask_for_sample}, {"history", list_history},
};

static void forward_to_all(const struct peer *peer, const char *line, size_t size) {
  for (int32_t cell = 0; inspector_forward(peer, cell, line, size); cell++)
    continue;
}

static void serve(struct peer *peer, const cJSON *request, const char *line, size_t size) {
  const char *name = cJSON_GetStringValue(cJSON_GetObjectItem(request, "op"));
  if (!name) {
    reply_with(peer, "error", cJSON_CreateString("a request is a JSON object with an op"));
    return;
  }
  for (size_t index = 0; index < sizeof operations / sizeof *operations; index++) {
    if (strcmp(operations[index].name, name) != 0) continue;
    operations[index].serve(peer, request);
    return;
  }
  ((struct client *)peer->state)->is_known_to_cells = true;
  if (number_in(request, "cell") == EVERY_CELL) {
    forward_to_all(peer, line, size);
  } else if (!inspector_forward(peer, number_in(request, "cell"), line, size)) {
    reply_with(peer, "error", cJSON_CreateString("there is no such cell; `eddy stats` lists them"));
  }
}

static void take_input(struct peer *peer) {
  struct client *client = peer->state;
  struct bytes *input = &peer->input;
  size_t taken = 0;
  for (; client->searched < input->size; client->searched++) {
    if (input->data[client->searched] != '\n') continue;
    cJSON *request = cJSON_ParseWithLength(input->data + taken, client->searched - taken);
    serve(peer, request, input->data + taken, client->searched - taken);
    cJSON_Delete(request);
    taken = client->searched + 1;
  }
  client->searched = input->size -= taken;
  if (taken > 0) memmove(input->data, input->data + taken, input->size);
}

static void on_open(struct peer *peer) {
  if (!control_socket_is_same_user(peer->descriptor)) peer_drop(peer);
}

static void on_close(struct peer *peer) {
  static const char leave[] = "{\"op\":\"leave\"}";
  if (!((const struct client *)peer->state)->is_known_to_cells) return;
  interrupt(peer, NULL);
  forward_to_all(peer, leave, strlen(leave));
}

const struct protocol requests_protocol = {sizeof(struct client), LONGEST_REQUEST, on_open, take_input, on_close};
