#include "app/inspector.h"

#include <stdatomic.h>
#include <string.h>

#include "app/control_socket.h"
#include "base/log.h"
#include "base/memory.h"
#include "cell/runtime.h"

enum { REFRESH_LIMIT_MS = 200, FIRST_SAMPLE_AFTER_MS = 2000, NO_CLIENT = -1 };

struct waiter {
  struct peers *peers;
  int32_t id;
  void (*answer)(struct peer *);
};

struct inspector {
  struct app *app;
  struct peers *clients;
  struct peers *scrapers;
  struct bytes waiters;
  bool is_refreshing; // a stuck cell is asked only once
  uv_timer_t refresh_limit;

  struct history history;
  uv_timer_t next_sample;
  bool is_sample_due; // it waits for the gauges, as a waiter does

  // What cells hand over. No descriptor is 0, which is standard input.
  uv_async_t wakeup;
  atomic_bool is_refreshed;
  atomic_int new_listener;
  atomic_int new_client;
};

struct app *inspector_app(const struct peer *peer) {
  return ((const struct inspector *)peer->owner)->app;
}

const struct history *inspector_history(const struct peer *peer) {
  return &((const struct inspector *)peer->owner)->history;
}

static bool post(struct app *app, int32_t client, int32_t cell, const char *request, size_t size) {
  struct cell *found = cell >= 0 ? runtime_cell(app_runtime(app), cell) : NULL;
  if (found) cell_post(found, TOKEN_CONTROL, client, memory_copy_text(request, size));
  return found;
}

bool inspector_forward(const struct peer *peer, int32_t cell, const char *request, size_t size) {
  return post(inspector_app(peer), peer->id, cell, request, size);
}

static void answer_waiters(uv_timer_t *refresh_limit) {
  struct inspector *inspector = refresh_limit->data;
  uv_timer_stop(refresh_limit);
  for (size_t offset = 0; offset < inspector->waiters.size; offset += sizeof(struct waiter)) {
    const struct waiter *waiter = (const struct waiter *)(inspector->waiters.data + offset);
    struct peer *peer = peers_find(waiter->peers, waiter->id);
    if (peer) waiter->answer(peer);
  }
  inspector->waiters.size = 0;
  if (inspector->is_sample_due) history_record(&inspector->history, inspector->app);
  inspector->is_sample_due = false;
}

static void refresh(struct inspector *inspector) {
  static const char request[] = "{\"op\":\"refresh\"}";
  if (!uv_is_active((uv_handle_t *)&inspector->refresh_limit)) {
    uv_timer_start(&inspector->refresh_limit, answer_waiters, REFRESH_LIMIT_MS, 0);
  }
  if (!inspector->is_refreshing)
    inspector->is_refreshing = post(inspector->app, NO_CLIENT, 0, request, strlen(request));
}

static void begin_sample(uv_timer_t *next_sample) {
  struct inspector *inspector = next_sample->data;
  inspector->is_sample_due = true;
  refresh(inspector);
}

void inspector_when_fresh(struct peer *peer, void (*answer)(struct peer *)) {
  struct inspector *inspector = peer->owner;
  bytes_append(&inspector->waiters, &(struct waiter){peer->peers, peer->id, answer}, sizeof(struct waiter));
  refresh(inspector);
}

static void take_handovers(uv_async_t *wakeup) {
  struct inspector *inspector = wakeup->data;
  int listener = atomic_exchange(&inspector->new_listener, 0);
  int client = atomic_exchange(&inspector->new_client, 0);
  if (listener) peers_listen(inspector->scrapers, listener);
  if (client) peers_adopt(inspector->clients, client);
  if (!atomic_exchange(&inspector->is_refreshed, false)) return;
  inspector->is_refreshing = false;
  answer_waiters(&inspector->refresh_limit);
}

bool inspector_reply(struct inspector *inspector, int32_t client, const char *line, size_t size, bool may_drop) {
  return peers_send(inspector->clients, client, line, size, may_drop);
}

void inspector_refreshed(struct inspector *inspector) {
  inspector->is_refreshed = true;
  uv_async_send(&inspector->wakeup);
}

void inspector_serve_http(struct inspector *inspector, int listener) {
  inspector->new_listener = listener;
  uv_async_send(&inspector->wakeup);
}

void inspector_serve_client(struct inspector *inspector, int descriptor) {
  inspector->new_client = descriptor;
  uv_async_send(&inspector->wakeup);
}

struct inspector *inspector_start(struct app *app, uv_loop_t *loop, const struct protocol *for_clients,
                                  const struct protocol *for_scrapers) {
  struct inspector *inspector = memory_new(sizeof *inspector);
  inspector->app = app;
  inspector->clients = peers_new(loop, for_clients, inspector);
  inspector->scrapers = peers_new(loop, for_scrapers, inspector);
  uv_timer_init(loop, &inspector->refresh_limit);
  uv_timer_init(loop, &inspector->next_sample);
  uv_async_init(loop, &inspector->wakeup, take_handovers);
  inspector->refresh_limit.data = inspector->next_sample.data = inspector->wakeup.data = inspector;
  if (strcmp(app_invocation(app)->command, "run") != 0) return inspector;
  // A run on the virtual clock must repeat exactly, so nothing may reach its cells by the real one.
  if (strcmp(invocation_value(app_invocation(app), "clock", ""), "virtual") != 0) {
    history_begin(&inspector->history);
    uv_timer_start(&inspector->next_sample, begin_sample, FIRST_SAMPLE_AFTER_MS, HISTORY_EVERY_MS);
  }
  int listener = control_socket_open();
  if (listener >= 0) {
    peers_listen(inspector->clients, listener);
  } else {
    log_say(LOG_WARN, "eddy ps and the like cannot reach this host, as %s can hold no socket: %s; set EDDY_RUNTIME_DIR",
            control_socket_folder(), control_socket_explain(listener));
  }
  return inspector;
}
