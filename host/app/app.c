#include "app/app.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "actor/tree.h"
#include "app/control_socket.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "cell/runtime.h"
#include "cell/state.h"
#include "rule/native.h"
#include "store/store.h"

enum { NOT_CHOSEN = -1 };

struct app {
  const struct invocation *invocation;
  struct runtime *runtime;
  struct app_control control;
  struct writer *output;
  struct snapshots *snapshots;
  struct store *store;
  struct tree *actors;
  struct metrics *metrics;
  double started_ms;
  struct progress progress;
  atomic_int status;
  atomic_int chosen_status;
  atomic_bool output_lost;
};

const struct invocation *app_invocation(const struct app *app) {
  return app->invocation;
}

const char *invocation_value(const struct invocation *invocation, const char *name, const char *otherwise) {
  for (int index = 0; index < invocation->flag_count; index++) {
    if (strcmp(invocation->flags[index].name, name) == 0) return invocation->flags[index].value;
  }
  return otherwise;
}

struct progress *app_progress(struct app *app) {
  return &app->progress;
}

bool app_shows_progress(void) {
  return isatty(STDERR_FILENO) && log_format() == LOG_TEXT;
}

struct writer *app_stdout(struct app *app) {
  return app->output;
}

struct snapshots *app_snapshots(struct app *app) {
  return app->snapshots;
}

struct store *app_store(struct app *app) {
  return app->store;
}

static void post_to_cell(void *cell, double token, int64_t status) {
  cell_post(cell, token, status, NULL);
}

void app_reload(struct app *app) {
  cell_post(runtime_cell(app->runtime, 0), TOKEN_RELOAD, 0, NULL);
}

struct tree *app_actors(struct app *app) {
  return app->actors;
}

struct metrics *app_metrics(struct app *app) {
  return app->metrics;
}

struct runtime *app_runtime(struct app *app) {
  return app->runtime;
}

struct inspector *app_inspector(struct app *app) {
  return app->control.inspector;
}

void app_set_control(struct app *app, struct app_control control) {
  app->control = control;
}

double app_started_ms(const struct app *app) {
  return app->started_ms;
}

void app_fail(struct app *app, enum exit_status status) {
  int known = EXIT_DONE;
  while (known < (int)status && !atomic_compare_exchange_weak(&app->status, &known, status))
    continue;
}

void app_choose_status(struct app *app, int status) {
  atomic_store(&app->chosen_status, status);
}

int app_status(struct app *app) {
  int chosen = atomic_load(&app->chosen_status);
  return chosen == NOT_CHOSEN ? atomic_load(&app->status) : chosen;
}

void app_shut_down(struct app *app, bool now) {
  app->control.expect_end(app->control.self, now);
  cell_post(runtime_cell(app->runtime, 0), TOKEN_SHUTDOWN, now, NULL);
}

void app_lose_stdout(struct app *app, int error) {
  if (atomic_exchange(&app->output_lost, true)) return;
  if (error != EPIPE) {
    log_say(LOG_ERROR, "cannot write to standard output: %s", strerror(error));
    if (app_status(app) == EXIT_DONE) app_choose_status(app, EXIT_FAILED);
  }
  app_shut_down(app, true);
}

void app_exit(struct app *app) {
  int error = writer_drain(app->output, false);
  if (error) app_lose_stdout(app, error);
  store_finish(app->store);
  app->control.summarize(app->control.self, error != EPIPE);
  control_socket_close();
  // This waits for libuv's thread pool, so that no write to a file is left half done.
  uv_library_shutdown();
  thread_exit_process(app_status(app));
}

struct app *app_new(const struct invocation *invocation, const char *data_folder, bool virtual_clock) {
  struct app *app = memory_new(sizeof *app);
  app->invocation = invocation;
  app->chosen_status = NOT_CHOSEN;
  app->output = writer_open_stdout();
  app->snapshots = snapshots_new();
  app->store = store_new(data_folder, post_to_cell, virtual_clock);
  app->actors = tree_new();
  state_add_module("eddy.rule.host", rule_native_open);
  app->metrics = metrics_new();
  app->started_ms = clock_epoch_ms();
  app->runtime = runtime_new(virtual_clock, "eddy.boot", app);
  return app;
}
