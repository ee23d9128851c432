#include "base/metrics.h"

#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { CACHE_LINE = 64 };

static const char *const type_names[] = {"counter", "gauge", "histogram"};

struct part {
  struct part *next;
  int32_t writer;
  double numbers[];
};

struct series {
  const char *values;
  struct part *parts;
};

struct metric {
  struct metrics *metrics;
  struct metric *next;
  struct metric_spec spec;
  void *series; // a search tree, by label values
  int series_count;
};

struct metrics {
  pthread_mutex_t lock;
  struct metric *first;
};

struct metrics *metrics_new(void) {
  struct metrics *metrics = memory_new(sizeof *metrics);
  pthread_mutex_init(&metrics->lock, NULL);
  return metrics;
}

static bool is_alike(const struct metric_spec *one, const struct metric_spec *other) {
  bool alike = one->type == other->type && one->bound_count == other->bound_count;
  for (int index = 0; alike && index < one->bound_count; index++) {
    alike = one->bounds[index] == other->bounds[index];
  }
  return alike && strcmp(one->labels, other->labels) == 0;
}

static bool is_exposed_as(const struct metric_spec *spec, const char *name) {
  size_t size = strlen(spec->name);
  if (spec->type != METRIC_HISTOGRAM || strncmp(spec->name, name, size) != 0) return false;
  return strcmp(name + size, "_bucket") == 0 || strcmp(name + size, "_sum") == 0 || strcmp(name + size, "_count") == 0;
}

static struct metric *find_or_add(struct metrics *metrics, const struct metric_spec *spec) {
  struct metric **link = &metrics->first;
  for (; *link; link = &(*link)->next) {
    const struct metric_spec *known = &(*link)->spec;
    if (strcmp(known->name, spec->name) == 0) return is_alike(known, spec) ? *link : NULL;
    if (is_exposed_as(known, spec->name) || is_exposed_as(spec, known->name)) return NULL;
  }
  struct metric *metric = *link = memory_new(sizeof *metric);
  double *bounds = spec->bound_count > 0 ? memory_new(spec->bound_count * sizeof *bounds) : NULL;
  if (bounds) memcpy(bounds, spec->bounds, spec->bound_count * sizeof *bounds);
  metric->metrics = metrics;
  metric->spec = (struct metric_spec){memory_copy_string(spec->name),
                                      memory_copy_string(spec->help),
                                      memory_copy_string(spec->labels),
                                      spec->type,
                                      spec->bound_count,
                                      bounds};
  return metric;
}

struct metric *metrics_declare(struct metrics *metrics, const struct metric_spec *spec) {
  pthread_mutex_lock(&metrics->lock);
  struct metric *metric = find_or_add(metrics, spec);
  pthread_mutex_unlock(&metrics->lock);
  return metric;
}

static int by_values(const void *one, const void *other) {
  return strverscmp(((const struct series *)one)->values, ((const struct series *)other)->values);
}

static struct series *find_series(struct metric *metric, const char *values) {
  struct series **found = tfind(&(struct series){.values = values}, &metric->series, by_values);
  return found ? *found : NULL;
}

static int width_of(const struct metric *metric) {
  return metric->spec.type == METRIC_HISTOGRAM ? metric->spec.bound_count + 2 : 1;
}

static double *numbers_of(const struct metric *metric, struct series *series, int32_t writer) {
  struct part *part = series->parts;
  while (part && part->writer != writer)
    part = part->next;
  if (part) return part->numbers;
  // The padding keeps two cells' numbers off one cache line.
  part = memory_new(sizeof *part + width_of(metric) * sizeof(double) + CACHE_LINE);
  part->next = series->parts;
  part->writer = writer;
  series->parts = part;
  return part->numbers;
}

double *metric_numbers(struct metric *metric, const char *values, int32_t writer, bool is_limited) {
  pthread_mutex_lock(&metric->metrics->lock);
  struct series *series = find_series(metric, values);
  if (!series && (!is_limited || metric->series_count < METRIC_MOST_SERIES)) {
    series = memory_new(sizeof *series);
    series->values = memory_copy_string(values);
    memory_checked(tsearch(series, &metric->series, by_values));
    metric->series_count++;
  }
  double *numbers = series ? numbers_of(metric, series, writer) : NULL;
  pthread_mutex_unlock(&metric->metrics->lock);
  return numbers;
}

static double sum_of(const struct series *series, int place) {
  double sum = 0;
  for (struct part *part = series->parts; part; part = part->next) {
    double number = 0;
    __atomic_load(&part->numbers[place], &number, __ATOMIC_RELAXED);
    sum += number;
  }
  return sum;
}

double metric_read(struct metric *metric, const char *values, int32_t place) {
  pthread_mutex_lock(&metric->metrics->lock);
  const struct series *series = find_series(metric, values);
  double sum = series ? sum_of(series, place) : 0;
  pthread_mutex_unlock(&metric->metrics->lock);
  return sum;
}

void metric_add(double *number, double amount) {
  _Atomic(double) *shared = (_Atomic(double) *)number;
  double before = *shared;
  while (!atomic_compare_exchange_weak(shared, &before, before + amount))
    continue;
}

// In Lua, this loop would keep the caller's own from being compiled.
void metric_observe(const struct metric *metric, double *numbers, double value, double times) {
  int bucket = 0;
  while (bucket < metric->spec.bound_count && value > metric->spec.bounds[bucket])
    bucket++;
  numbers[bucket] += times;
  numbers[metric->spec.bound_count + 1] += value * times;
}

void metrics_set(struct metrics *metrics, const struct metric_spec *spec, const char *values, double number) {
  *metric_numbers(metrics_declare(metrics, spec), values, METRIC_SHARED, false) = number;
}

// This makes a walk visit each series once, in order.
static bool is_in_order(VISIT visit) {
  return visit == postorder || visit == leaf;
}

static void add_to_total(const void *node, VISIT visit, void *total) {
  if (is_in_order(visit)) *(double *)total += sum_of(*(struct series *const *)node, 0);
}

double metrics_total(struct metrics *metrics, const char *name) {
  double total = 0;
  pthread_mutex_lock(&metrics->lock);
  for (const struct metric *metric = metrics->first; metric; metric = metric->next) {
    if (strcmp(metric->spec.name, name) == 0) twalk_r(metric->series, add_to_total, &total);
  }
  pthread_mutex_unlock(&metrics->lock);
  return total;
}

static void describe_labels(cJSON *labels, const char *joined_names, const char *joined_values) {
  static const char separator[] = {(char)METRIC_SEPARATOR, '\0'};
  char *names = memory_copy_string(joined_names);
  char *values = memory_copy_string(joined_values);
  for (char *name = names, *value = values; name && *name && value;) {
    cJSON_AddStringToObject(labels, strsep(&name, separator), strsep(&value, separator));
  }
  free(names);
  free(values);
}

struct listing {
  const struct metric *metric;
  cJSON *series;
};

static cJSON *list_numbers(const struct metric *metric, const struct series *series) {
  cJSON *numbers = cJSON_CreateArray();
  for (int place = 0; place < width_of(metric); place++) {
    cJSON_AddItemToArray(numbers, cJSON_CreateNumber(sum_of(series, place)));
  }
  return numbers;
}

static void sample_series(const void *node, VISIT visit, void *argument) {
  if (!is_in_order(visit)) return;
  const struct listing *listing = argument;
  const struct series *series = *(struct series *const *)node;
  char *labels = memory_copy_string(series->values);
  for (char *byte = labels; *byte; byte++) {
    if (*byte == (char)METRIC_SEPARATOR) *byte = '\n';
  }
  bool is_list = listing->metric->spec.type == METRIC_HISTOGRAM;
  cJSON_AddItemToObject(listing->series, labels,
                        is_list ? list_numbers(listing->metric, series) : cJSON_CreateNumber(sum_of(series, 0)));
  free(labels);
}

cJSON *metrics_sample(struct metrics *metrics, const char *name) {
  pthread_mutex_lock(&metrics->lock);
  const struct metric *metric = metrics->first;
  while (metric && strcmp(metric->spec.name, name) != 0)
    metric = metric->next;
  cJSON *sample = metric ? cJSON_CreateObject() : NULL;
  if (metric) twalk_r(metric->series, sample_series, &(struct listing){metric, sample});
  pthread_mutex_unlock(&metrics->lock);
  return sample;
}

static void describe_series(const void *node, VISIT visit, void *argument) {
  if (!is_in_order(visit)) return;
  const struct listing *listing = argument;
  const struct series *series = *(struct series *const *)node;
  cJSON *described = cJSON_CreateObject();
  describe_labels(cJSON_AddObjectToObject(described, "labels"), listing->metric->spec.labels, series->values);
  cJSON_AddItemToObject(described, "numbers", list_numbers(listing->metric, series));
  cJSON_AddItemToArray(listing->series, described);
}

cJSON *metrics_describe(struct metrics *metrics) {
  cJSON *list = cJSON_CreateArray();
  pthread_mutex_lock(&metrics->lock);
  for (const struct metric *metric = metrics->first; metric; metric = metric->next) {
    const struct metric_spec *spec = &metric->spec;
    cJSON *described = cJSON_CreateObject();
    cJSON_AddStringToObject(described, "name", spec->name);
    cJSON_AddStringToObject(described, "type", type_names[spec->type]);
    cJSON_AddStringToObject(described, "help", spec->help);
    if (spec->bounds)
      cJSON_AddItemToObject(described, "bounds", cJSON_CreateDoubleArray(spec->bounds, spec->bound_count));
    twalk_r(metric->series, describe_series, &(struct listing){metric, cJSON_AddArrayToObject(described, "series")});
    cJSON_AddItemToArray(list, described);
  }
  pthread_mutex_unlock(&metrics->lock);
  return list;
}
