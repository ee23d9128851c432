#include "app/history.h"

#include "app/health.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/metrics.h"

static const char *const sampled[] = {
    "eddy_loop_events_total",
    "eddy_loop_results_total",
    "eddy_loop_failures_total",
    "eddy_loop_latency_seconds",
    "eddy_loop_in_progress",
    "eddy_loop_clock_lag_seconds",
    "eddy_queue_ready",
    "eddy_kafka_lag",
    "eddy_rule_instances",
    "eddy_rule_parked",
    "eddy_window_open",
    "eddy_channel_published_total",
    "eddy_actors",
    "eddy_actor_messages_total",
    "eddy_actor_failures_total",
    "eddy_actor_queued_messages",
    "eddy_cell_memory_bytes",
    "process_cpu_seconds_total",
    "process_resident_memory_bytes",
};

static cJSON *new_sample(void) {
  cJSON *sample = cJSON_CreateObject();
  cJSON_AddNumberToObject(sample, "time", (double)(int64_t)clock_epoch_ms());
  return sample;
}

cJSON *history_measure(struct app *app) {
  health_measure(app);
  cJSON *sample = new_sample();
  for (size_t index = 0; index < sizeof sampled / sizeof *sampled; index++) {
    cJSON *series = metrics_sample(app_metrics(app), sampled[index]);
    if (series) cJSON_AddItemToObjectCS(sample, sampled[index], series);
  }
  return sample;
}

static void add(struct history *history, cJSON *sample) {
  char **place = &history->samples[history->count++ % HISTORY_SAMPLES];
  cJSON_free(*place);
  *place = memory_checked(cJSON_PrintUnformatted(sample));
  cJSON_Delete(sample);
}

void history_begin(struct history *history) {
  add(history, new_sample());
}

void history_record(struct history *history, struct app *app) {
  add(history, history_measure(app));
}

cJSON *history_list(const struct history *history) {
  cJSON *list = cJSON_CreateArray();
  size_t first = history->count > HISTORY_SAMPLES ? history->count - HISTORY_SAMPLES : 0;
  for (size_t number = first; number < history->count; number++) {
    cJSON_AddItemToArray(list, cJSON_CreateRaw(history->samples[number % HISTORY_SAMPLES]));
  }
  return list;
}
