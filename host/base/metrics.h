// Counters, gauges and histograms, in memory that any thread can read while their writers are stuck.
//
//   metric ──> a series for each set of label values ──> a part for each writer, added up when read
//
// A writer is a cell. Nobody else changes its part, so counting is one plain addition, with no lock and no call.
#pragma once

#include <cJSON.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/metrics_ffi.h"

struct metrics *metrics_new(void);

// For a figure that is measured only when someone asks, and always by the same thread.
void metrics_set(struct metrics *metrics, const struct metric_spec *spec, const char *values, double number);

// The sum of all series of a counter or gauge; 0 if there is none of that name.
double metrics_total(struct metrics *metrics, const char *name);

// `{ LABELS: number }`, with a line break between the values of labels, and for a histogram a list of its numbers.
// NULL if there is no metric of that name. Release it with cJSON_Delete.
cJSON *metrics_sample(struct metrics *metrics, const char *name);

// `[{ name, type, help, bounds, series: [{ labels: {}, numbers: [] }] }]`. Release it with cJSON_Delete.
cJSON *metrics_describe(struct metrics *metrics);
