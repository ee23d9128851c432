// One run of the host: puts the runtime, standard output and the control thread together, and settles the exit status.
#pragma once

#include "app/snapshot.h"
#include "base/metrics.h"
#include "stream/writer.h"

#include "app/app_ffi.h"

// Runs the Lua side of the command, `eddy.cli.commands.NAME`, and exits.
_Noreturn void app_run(const struct invocation *invocation, const char *data_folder, bool virtual_clock);

// The first value of the flag, else `otherwise`.
const char *invocation_value(const struct invocation *invocation, const char *name, const char *otherwise);

// As SIGHUP does.
void app_reload(struct app *app);

int app_status(struct app *app);
struct runtime *app_runtime(struct app *app);
