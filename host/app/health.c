#include "app/health.h"

#include <stdio.h>
#include <stdlib.h>

#include "actor/stats.h"
#include "base/clock.h"
#include "cell/runtime.h"
#include "cell/watchdog.h"

enum { STUCK_AFTER_MS = 1000 };

static const struct metric_spec cpu = {"process_cpu_seconds_total", "CPU time used.", "", METRIC_COUNTER, 0, NULL};
static const struct metric_spec resident = {
    "process_resident_memory_bytes", "Resident memory.", "", METRIC_GAUGE, 0, NULL};
static const struct metric_spec started = {
    "process_start_time_seconds", "When the host started, since the epoch.", "", METRIC_GAUGE, 0, NULL};

static const char CELL_LABELS[] = "cell\377scheduler";
static const struct metric_spec busy = {
    "eddy_cell_busy_seconds_total", "Time spent running handlers, sampled.", CELL_LABELS, METRIC_COUNTER, 0, NULL};
static const struct metric_spec heap = {
    "eddy_cell_memory_bytes", "The Lua heap, as of the cell's last turn.", CELL_LABELS, METRIC_GAUGE, 0, NULL};
static const struct metric_spec stalled = {
    "eddy_cell_stalled_seconds", "How long the cell has been in one handler.", CELL_LABELS, METRIC_GAUGE, 0, NULL};

static const struct cell_home *home_of(struct app *app, int32_t cell) {
  return cell_home(runtime_cell(app_runtime(app), cell));
}

struct search {
  struct app *app;
  cJSON *stuck;
};

static void note_if_stuck(const struct watch_report *report, void *argument) {
  const struct search *search = argument;
  bool is_long = report->stuck_ms >= STUCK_AFTER_MS && !home_of(search->app, report->cell)->may_block;
  if (!is_long && !report->is_unstoppable) return;
  cJSON *found = cJSON_CreateObject();
  cJSON_AddNumberToObject(found, "cell", report->cell);
  cJSON_AddStringToObject(found, "handler", report->handler);
  cJSON_AddNumberToObject(found, "ms", (double)(int64_t)report->stuck_ms);
  cJSON_AddItemToArray(search->stuck, found);
}

cJSON *health_stuck_cells(struct app *app) {
  struct search search = {app, cJSON_CreateArray()};
  watchdog_report(runtime_watchdog(app_runtime(app)), note_if_stuck, &search);
  return search.stuck;
}

static void measure_cell(const struct watch_report *report, void *app) {
  char *values = NULL;
  if (asprintf(&values, "%d%c%s", report->cell, METRIC_SEPARATOR, home_of(app, report->cell)->scheduler) < 0) return;
  metrics_set(app_metrics(app), &busy, values, report->busy_ms / 1000);
  metrics_set(app_metrics(app), &heap, values, report->memory_bytes);
  metrics_set(app_metrics(app), &stalled, values, report->stuck_ms / 1000);
  free(values);
}

void health_measure(struct app *app) {
  struct metrics *metrics = app_metrics(app);
  size_t resident_bytes = 0;
  uv_resident_set_memory(&resident_bytes);
  metrics_set(metrics, &cpu, "", clock_read_ms(CLOCK_PROCESS_CPUTIME_ID) / 1000);
  metrics_set(metrics, &resident, "", (double)resident_bytes);
  metrics_set(metrics, &started, "", app_started_ms(app) / 1000);
  watchdog_report(runtime_watchdog(app_runtime(app)), measure_cell, app);
  actor_stats_measure(app_actors(app), metrics);
}

cJSON *health_metrics(struct app *app) {
  health_measure(app);
  return metrics_describe(app_metrics(app));
}
