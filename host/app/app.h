// One run of the host: what its cells and threads share, and its exit status.
#pragma once

#include "app/snapshot.h"
#include "base/metrics.h"
#include "stream/writer.h"

#include "app/app_ffi.h"

struct app *app_new(const struct invocation *invocation, const char *data_folder, bool virtual_clock);

// What the app needs of the control thread. Any thread may call the functions.
struct app_control {
  struct control *self;
  struct inspector *inspector;
  // After the drain, or with `now` at once, the thread ends a process that makes no progress.
  void (*expect_end)(struct control *self, bool now);
  // Removes the progress line. A run that showed one gets its summary, if `wanted`.
  void (*summarize)(struct control *self, bool wanted);
};

// Before any cell runs.
void app_set_control(struct app *app, struct app_control control);

// The first value of the flag, else `otherwise`.
const char *invocation_value(const struct invocation *invocation, const char *name, const char *otherwise);

// As SIGHUP does.
void app_reload(struct app *app);

int app_status(struct app *app);
struct runtime *app_runtime(struct app *app);
