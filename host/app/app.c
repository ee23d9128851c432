#include "app/app.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "actor/tree.h"
#include "app/control.h"
#include "app/rendezvous.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "cell/runtime.h"
#include "cell/state.h"
#include "rule/native.h"
#include "store/store.h"

enum { NOT_CHOSEN = -1 };

struct app {
  const struct invocation *invocation;
  struct runtime *runtime;
  struct control *control;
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
  return control_inspector(app->control);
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
  control_expect_end(app->control, now);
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
  control_summarize(app->control, error != EPIPE);
  rendezvous_close();
  exit(app_status(app));
}

// Otherwise the first file opened would take the place of a closed one, and get the results or the log. Opened the
// wrong way round, it fails as the closed one would.
static void fill_standard_descriptors(void) {
  for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++) {
    if (fcntl(descriptor, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0) exit(EXIT_FAILED);
  }
}

// Each cell and each connection takes descriptors, and the usual soft limit is only 1,024.
static void allow_many_descriptors(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void app_run(const struct invocation *invocation, const char *data_folder, bool virtual_clock) {
  fill_standard_descriptors();
  allow_many_descriptors();
  // Both come back as errors from the write that met them.
  (void)signal(SIGPIPE, SIG_IGN);
  (void)signal(SIGXFSZ, SIG_IGN);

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
  app->control = control_new(app);
  control_start(app->control);
  runtime_run(app->runtime);
  app_exit(app);
  abort();
}
