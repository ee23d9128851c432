// count, sum, mean, min, max and stddev.
//
// Taking a number out of a sum again would leave its rounding behind, and a minimum cannot be undone at all. So the
// running state is a queue made of two stacks: the newer panes with their summary, and for each older one the summary
// from it up to those. When the older ones run out, the newer ones become them.
#include <math.h>

#include "window/aggregate.h"
#include "window/fifo.h"

static void add_count(const struct aggregate *aggregate, void *state, const struct value *value) {
  (void)aggregate, (void)value;
  *(double *)state += 1;
}

static bool write_count(const struct aggregate *aggregate, const void *state, struct bytes *out) {
  (void)aggregate;
  value_put_number(out, *(const double *)state);
  return true;
}

static void enter_count(const struct aggregate *aggregate, void *running, const void *state) {
  (void)aggregate;
  *(double *)running += *(const double *)state;
}

static void leave_count(const struct aggregate *aggregate, void *running, const void *state) {
  (void)aggregate;
  *(double *)running -= *(const double *)state;
}

const struct aggregate_kind COUNT_AGGREGATE = {
    .state = {sizeof(double), write_count},
    .add = add_count,
    .running = {sizeof(double), write_count},
    .enter = enter_count,
    .leave = leave_count,
};

// A sum, a minimum or a maximum is `number` + `rest`, which keeps 64-bit integers whole and a long sum accurate.
// For stddev they are the mean, and the sum of the squared distances from it.
struct summary {
  double count;
  double number;
  double rest;
};

static inline struct summary sum_of(double one, double other, double rest) {
  double sum = one + other;
  double taken = sum - one;
  return (struct summary){.number = sum, .rest = (one - (sum - taken)) + (other - taken) + rest};
}

static inline bool is_less(const struct summary *one, const struct summary *other) {
  return one->number < other->number || (one->number == other->number && one->rest < other->rest);
}

static inline struct summary merge(const struct aggregate_kind *kind, struct summary one, struct summary other) {
  if (one.count == 0 || other.count == 0) return one.count == 0 ? other : one;
  double count = one.count + other.count;
  struct summary merged;
  if (kind == &MIN_AGGREGATE || kind == &MAX_AGGREGATE) {
    merged = is_less(&one, &other) == (kind == &MIN_AGGREGATE) ? one : other;
  } else if (kind == &STDDEV_AGGREGATE) {
    double distance = other.number - one.number;
    merged.number = one.number + distance * (other.count / count);
    merged.rest = one.rest + other.rest + distance * distance * (one.count * other.count / count);
  } else {
    merged = sum_of(one.number, other.number, one.rest + other.rest);
  }
  merged.count = count;
  return merged;
}

static void add_number(const struct aggregate *aggregate, void *state, const struct value *value) {
  struct summary one = {1, value->scalar.number, aggregate->kind == &STDDEV_AGGREGATE ? 0 : value->scalar.residue};
  *(struct summary *)state = merge(aggregate->kind, *(struct summary *)state, one);
}

static bool write_summary(const struct aggregate *aggregate, const void *state, struct bytes *out) {
  const struct summary *summary = state;
  const struct aggregate_kind *kind = aggregate->kind;
  if (kind != &SUM_AGGREGATE && summary->count < (kind == &STDDEV_AGGREGATE ? 2 : 1)) return false;
  if (kind == &STDDEV_AGGREGATE) {
    value_put_number(out, sqrt(summary->rest / (summary->count - 1)));
  } else if (kind == &MEAN_AGGREGATE) {
    value_put_number(out, (summary->number + summary->rest) / summary->count);
  } else {
    struct summary exact = sum_of(summary->number, summary->rest, 0);
    value_put_exactly(out, exact.number, exact.rest);
  }
  return true;
}

struct summary_queue {
  struct fifo summaries; // the older panes' first
  size_t older_count;
  struct summary newer;
};

static void enter_summary(const struct aggregate *aggregate, void *running, const void *state) {
  struct summary_queue *queue = running;
  fifo_push(&queue->summaries, state, sizeof(struct summary));
  queue->newer = merge(aggregate->kind, queue->newer, *(const struct summary *)state);
}

static void leave_summary(const struct aggregate *aggregate, void *running, const void *state) {
  (void)state;
  struct summary_queue *queue = running;
  if (queue->older_count == 0) {
    struct span all = fifo_contents(&queue->summaries);
    struct summary *summaries = (struct summary *)all.data;
    queue->older_count = all.size / sizeof *summaries;
    queue->newer = (struct summary){0};
    for (size_t place = queue->older_count - 1; place > 0; place--) {
      summaries[place - 1] = merge(aggregate->kind, summaries[place - 1], summaries[place]);
    }
  }
  queue->older_count--;
  fifo_drop(&queue->summaries, sizeof(struct summary));
}

static bool write_queue(const struct aggregate *aggregate, const void *running, struct bytes *out) {
  const struct summary_queue *queue = running;
  struct summary all = queue->newer;
  if (queue->older_count > 0) {
    all = merge(aggregate->kind, *(const struct summary *)fifo_contents(&queue->summaries).data, all);
  }
  return write_summary(aggregate, &all, out);
}

static void free_queue(void *running) {
  fifo_free(&((struct summary_queue *)running)->summaries);
}

// They differ only in `merge` and `write_summary`, which know them by their addresses.
#define SUMMARY_KIND                                                                                                   \
  {                                                                                                                    \
    .takes_numbers = true, .state = {sizeof(struct summary), write_summary}, .add = add_number,                        \
    .running = {sizeof(struct summary_queue), write_queue, free_queue}, .enter = enter_summary, .leave = leave_summary \
  }

const struct aggregate_kind SUM_AGGREGATE = SUMMARY_KIND, MEAN_AGGREGATE = SUMMARY_KIND, MIN_AGGREGATE = SUMMARY_KIND,
                            MAX_AGGREGATE = SUMMARY_KIND, STDDEV_AGGREGATE = SUMMARY_KIND;
