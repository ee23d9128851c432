// The thread for what must work while every cell is stuck: signals, the limit on a shutdown, the progress line,
// the control socket and --metrics.
#pragma once

#include "app/app.h"

// Starts the thread, and tells the app of it.
void control_start(struct app *app);
