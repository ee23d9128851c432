// The state of the host, as the control thread finds it without any cell's help. Release the results with cJSON_Delete.
#pragma once

#include <cJSON.h>

#include "app/app.h"

// `[{ cell, handler, ms }]`: the cells that one handler has kept from all else for over a second. A cell of the `io`
// scheduler is there for blocking calls, so it counts only with a runaway that cannot be stopped.
cJSON *health_stuck_cells(struct app *app);
// Brings the metrics of the process, the cells and the actors up to date.
void health_measure(struct app *app);
// Does that, and gives all metrics as metrics_describe does.
cJSON *health_metrics(struct app *app);
