#pragma once

#include "app/app.h"

// Sets the process up, runs the Lua side of the command, `eddy.cli.commands.NAME`, and exits.
_Noreturn void app_run(const struct invocation *invocation, const char *data_folder, bool virtual_clock);
