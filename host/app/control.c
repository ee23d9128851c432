#include "app/control.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "app/control_socket.h"
#include "app/inspector.h"
#include "app/progress.h"
#include "app/reloader.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "cell/runtime.h"
#include "cell/watchdog.h"

enum { STANDSTILL_LIMIT_MS = 1500, RELEASE_LIMIT_MS = 30000, LOOK_EVERY_MS = 100 };
enum { HINT_AFTER_MS = 1500, PROGRESS_AFTER_MS = 500, PROGRESS_EVERY_MS = 200, LAST_RECORD_LIMIT_S = 1 };

struct control {
  struct app *app;
  struct progress_line *progress_line; // NULL unless standard error is a terminal
  uv_loop_t loop;
  uv_signal_t interrupt, terminate;
  uv_async_t end_expected;
  uv_timer_t release, hint, redraw;
  atomic_bool ending_now;
  bool signalled;

  // Since the work in hand was given up, in the loop's time.
  uint64_t release_at_ms, moved_at_ms;
  uint32_t beats;
};

static void give_up(struct control *control, const char *why) {
  // Standard error may be the very thing that is stuck.
  alarm(LAST_RECORD_LIMIT_S);
  log_say(LOG_ERROR, "gave up on the shutdown: %s", why);
  app_fail(control->app, EXIT_FAILED);
  control_socket_close();
  _exit(app_status(control->app));
}

// Ending a million actors takes its time, so only a standstill, or handlers that keep starting others, is cut short.
static void check_release(uv_timer_t *timer) {
  struct control *control = timer->loop->data;
  uint64_t now_ms = uv_now(timer->loop);
  uint32_t beats = watchdog_beats(runtime_watchdog(app_runtime(control->app)));
  if (beats != control->beats) control->moved_at_ms = now_ms;
  control->beats = beats;
  if (now_ms - control->moved_at_ms >= STANDSTILL_LIMIT_MS) {
    give_up(control, "a handler never waits, or results cannot be written");
  }
  if (now_ms - control->release_at_ms >= RELEASE_LIMIT_MS) give_up(control, "handlers keep starting more work");
}

static void limit_ending(uv_async_t *request) {
  struct control *control = request->loop->data;
  uint64_t drain_ms = atomic_load(&control->ending_now) ? 0 : DRAIN_LIMIT_MS;
  uint64_t release_at_ms = uv_now(request->loop) + drain_ms;
  if (control->release_at_ms && control->release_at_ms <= release_at_ms) return;
  control->release_at_ms = control->moved_at_ms = release_at_ms;
  uv_timer_start(&control->release, check_release, drain_ms, LOOK_EVERY_MS);
}

static void expect_end(struct control *control, bool now) {
  if (now) atomic_store(&control->ending_now, true);
  uv_async_send(&control->end_expected);
}

static void give_hint(uv_timer_t *timer) {
  (void)timer;
  log_say(LOG_INFO, "finishing the work in hand for up to %d s; a second signal ends it now", DRAIN_LIMIT_MS / 1000);
}

static void take_signal(uv_signal_t *handle, int number) {
  (void)number;
  struct control *control = handle->loop->data;
  app_shut_down(control->app, control->signalled);
  if (control->signalled || !control->progress_line) {
    uv_timer_stop(&control->hint);
  } else {
    uv_timer_start(&control->hint, give_hint, HINT_AFTER_MS, 0);
  }
  control->signalled = true;
}

static void redraw(uv_timer_t *timer) {
  const struct control *control = timer->loop->data;
  progress_line_draw(control->progress_line);
}

static void *run(void *loop) {
  uv_run(loop, UV_RUN_DEFAULT);
  return NULL;
}

static void summarize(struct control *control, bool wanted) {
  if (control->progress_line) progress_line_finish(control->progress_line, wanted);
}

void control_start(struct app *app) {
  struct control *control = memory_new(sizeof *control);
  uv_loop_t *loop = &control->loop;
  control->app = app;
  if (uv_loop_init(loop) != 0 || uv_async_init(loop, &control->end_expected, limit_ending) != 0) {
    log_say(LOG_ERROR, "cannot start: too many open files");
    exit(EXIT_FAILED);
  }
  loop->data = control;
  uv_timer_init(loop, &control->release);
  uv_timer_init(loop, &control->hint);
  uv_signal_init(loop, &control->interrupt);
  uv_signal_init(loop, &control->terminate);
  uv_signal_start(&control->interrupt, take_signal, SIGINT);
  uv_signal_start(&control->terminate, take_signal, SIGTERM);
  reloader_start(app, loop);
  struct inspector *inspector = inspector_start(app, loop, &requests_protocol, &scrapes_protocol);
  if (app_shows_progress()) {
    control->progress_line = progress_line_new(app);
    uv_timer_init(loop, &control->redraw);
    uv_timer_start(&control->redraw, redraw, PROGRESS_AFTER_MS, PROGRESS_EVERY_MS);
  }
  app_set_control(app, (struct app_control){control, inspector, expect_end, summarize});
  pthread_detach(thread_start("eddy-control", run, loop));
}
