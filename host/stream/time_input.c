// How far one input has come, by its events alone. The outcome does not depend on how they were cut into batches.
#include <math.h>

#include "stream/time.h"

// fmin and fmax would be calls.
static inline double lesser(double one, double other) {
  return one < other ? one : other;
}

static inline double greater(double one, double other) {
  return one > other ? one : other;
}

void time_input_init(struct time_input *input) {
  *input = (struct time_input){.latest = -INFINITY, .bound = -INFINITY, .candidate = NAN};
  input->block_least[0] = INFINITY;
  for (int block = 1; block < TIME_BLOCKS; block++) {
    input->block_least[block] = -INFINITY;
  }
}

void time_input_confirm(struct time_input *input) {
  if (input->candidate > input->latest) input->latest = input->candidate;
  input->candidate = NAN;
}

static void propose(struct time_input *input, double time) {
  input->candidate = input->first_candidate = input->greatest_candidate = time;
  input->confirmations = 0;
}

// The candidate follows the earliest of the events that are ahead, so that one yet further ahead is not believed too.
static void note_ahead(struct time_input *input, double time, double max_ahead) {
  if (isnan(input->candidate)) return propose(input, time);
  if (time < input->candidate - max_ahead) {
    input->candidate = input->first_candidate = time;
  } else if (time <= input->candidate + max_ahead) {
    input->candidate = greater(input->candidate, time);
  }
  input->greatest_candidate = greater(input->greatest_candidate, time);
  if (++input->confirmations < TIME_CONFIRMING_EVENTS) return;
  time_input_confirm(input);
  if (time > input->latest) propose(input, time);
}

static inline void follow(struct time_input *input, const struct time_limits *limits, double time) {
  double present = limits->real_now + TIME_SKEW_MS;
  if (input->latest == -INFINITY && time <= present) {
    bool confirms = time >= input->candidate - limits->max_ahead && input->candidate <= present;
    if (!confirms && !limits->believes_first) return propose(input, time);
    input->latest = confirms ? input->candidate : time;
    input->candidate = NAN;
  }
  if (time > present || time > input->latest + limits->max_ahead) return note_ahead(input, time, limits->max_ahead);
  // An event that is far behind says nothing about those that are far ahead.
  if (time >= input->latest - limits->max_ahead) input->candidate = NAN;
  input->latest = greater(input->latest, time);
}

// An event that is older than all of the last blocks has more than 100,000 later ones before it. Going by their least
// time needs no heap, and no event that is ahead can raise it.
static inline void count_in_block(struct time_input *input, const struct time_limits *limits, double time) {
  input->block_least[input->block] = lesser(input->block_least[input->block], time);
  if (++input->block_count < TIME_BLOCK_EVENTS) return;
  double least = limits->real_now;
  for (int block = 0; block < TIME_BLOCKS; block++) {
    least = lesser(least, input->block_least[block]);
  }
  input->bound = greater(input->bound, least);
  input->block = (input->block + 1) % TIME_BLOCKS;
  input->block_least[input->block] = INFINITY;
  input->block_count = 0;
}

static inline double bound_of(const struct time_input *input, const struct time_limits *limits) {
  return greater(input->bound, lesser(input->latest - limits->lateness, limits->real_now));
}

int32_t time_input_judge(struct time_input *restrict input, const struct time_limits *limits, double *restrict times,
                         int32_t count, struct time_refusal *refusals) {
  int32_t refused = 0;
  int32_t taken = 0;
  input->earliest = INFINITY;
  for (int32_t index = 0; index < count; index++) {
    double time = times[index];
    if (isnan(time)) continue;
    if (time > limits->real_now + limits->max_ahead) {
      refusals[refused++] = (struct time_refusal){index, true, time - limits->real_now};
      times[index] = NAN;
      continue;
    }
    follow(input, limits, time);
    double behind = input->latest - time;
    if (time < limits->floor || time < bound_of(input, limits)) {
      // The floor may have come from another input, and the bound from events that are not yet believed.
      behind = greater(behind, greater(limits->floor, input->bound) - time);
      if (time < limits->floor && time >= input->latest - limits->lateness)
        behind = greater(behind, limits->latest - time);
      refusals[refused++] = (struct time_refusal){index, false, behind};
      times[index] = NAN;
    } else {
      taken++;
      input->earliest = lesser(input->earliest, time);
      if (limits->sorts_by_count) count_in_block(input, limits, time);
    }
    input->most_behind = greater(input->most_behind, behind);
  }
  input->count += taken;
  input->bound = bound_of(input, limits);
  return refused;
}
