// The last 15 minutes of the host's own metrics, which the inspector plots. Only the control thread uses it.
#pragma once

#include <cJSON.h>

#include "app/app.h"

enum { HISTORY_EVERY_MS = 5000, HISTORY_SAMPLES = 15 * 60 * 1000 / HISTORY_EVERY_MS + 1 };

struct history {
  char *samples[HISTORY_SAMPLES]; // as JSON; a ring
  size_t count;                   // of all that were ever added
};

// `{ time, METRIC: { LABELS: numbers } }` for the present, with series as metrics_sample gives them. The app's own
// metrics are left out, since they may have many thousands of series. Release it with cJSON_Delete.
cJSON *history_measure(struct app *app);
// Adds a sample with no series, which stands for zeros. The work before the first measurement then has a rate too.
void history_begin(struct history *history);
// Adds a sample of the present, in the place of the oldest once the history is full.
void history_record(struct history *history, struct app *app);
// The samples, oldest first. Release the list with cJSON_Delete.
cJSON *history_list(const struct history *history);
