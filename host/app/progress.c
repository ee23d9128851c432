#include "app/progress.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"

enum { LINE_SIZE = 256, NUMBER_SIZE = 32 };

struct progress_line {
  const volatile struct progress *progress;
  struct metrics *metrics;
  double began_ms;
  pthread_mutex_t lock;
  bool drawn;
  bool finished;
};

struct progress_line *progress_line_new(struct app *app) {
  struct progress_line *progress_line = memory_new(sizeof *progress_line);
  progress_line->progress = app_progress(app);
  progress_line->metrics = app_metrics(app);
  progress_line->began_ms = clock_monotonic_ms();
  pthread_mutex_init(&progress_line->lock, NULL);
  return progress_line;
}

struct number {
  char text[NUMBER_SIZE];
};

// 1234567 as "1,234,567".
static struct number grouped(double value) {
  char digits[NUMBER_SIZE];
  int count = snprintf(digits, sizeof digits, "%llu", (unsigned long long)llround(value));
  struct number number = {{0}};
  for (int from = 0, to = 0; from < count; from++) {
    if (from > 0 && (count - from) % 3 == 0) number.text[to++] = ',';
    number.text[to++] = digits[from];
  }
  return number;
}

static double events_of(const struct progress_line *progress_line) {
  return metrics_total(progress_line->metrics, "eddy_loop_events_total");
}

static void describe(const struct progress_line *progress_line, char line[LINE_SIZE], bool with_share) {
  struct progress now = *progress_line->progress;
  double events = events_of(progress_line);
  double results = metrics_total(progress_line->metrics, "eddy_loop_results_total");
  double failures = metrics_total(progress_line->metrics, "eddy_loop_failures_total");
  double seconds = (clock_monotonic_ms() - progress_line->began_ms) / 1000;
  int size = snprintf(line, LINE_SIZE, "%s events in %.1f s (%s/s), %s results, %s failed", grouped(events).text,
                      seconds, grouped(events / seconds).text, grouped(results).text, grouped(failures).text);
  if (with_share && now.bytes_in_all > 0) {
    (void)snprintf(line + size, LINE_SIZE - (size_t)size, ", %.0f%% read",
                   fmin(floor(100 * now.bytes_read / now.bytes_in_all), 100));
  }
}

void progress_line_draw(struct progress_line *progress_line) {
  pthread_mutex_lock(&progress_line->lock);
  if (!progress_line->finished && events_of(progress_line) > 0) {
    char line[LINE_SIZE];
    describe(progress_line, line, true);
    log_status(line);
    progress_line->drawn = true;
  }
  pthread_mutex_unlock(&progress_line->lock);
}

void progress_line_finish(struct progress_line *progress_line, bool summarize) {
  pthread_mutex_lock(&progress_line->lock);
  log_status(NULL);
  if (progress_line->drawn && summarize && !progress_line->finished) {
    char line[LINE_SIZE];
    describe(progress_line, line, false);
    (void)fprintf(stderr, "%s\n", line);
  }
  progress_line->finished = true;
  pthread_mutex_unlock(&progress_line->lock);
}
