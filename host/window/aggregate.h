// What each kind of aggregate provides. A *state* sums up the values of one window or pane. Windows that overlap also
// have a *running* state, which panes enter and leave in order, so that a row never has to go through them all.
//
// Both begin zeroed, and keep whatever else they need in the cell's heap.
#pragma once

#include "window/value.h"

struct aggregate;

struct aggregate_form {
  size_t size;
  // Appends the result as a packed value. False if it is to be left out.
  bool (*write)(const struct aggregate *aggregate, const void *state, struct bytes *out);
  void (*free)(void *state); // NULL if it keeps nothing
};

struct aggregate_kind {
  bool takes_numbers; // a value's scalar is then a finite number
  bool grows;         // its state has no fixed size
  struct aggregate_form state;
  // The value is never missing.
  void (*add)(const struct aggregate *aggregate, void *state, const struct value *value);
  // The store holds these bytes. With no `save`, it holds the state as it is.
  void (*save)(const void *state, struct bytes *out);
  bool (*load)(void *state, struct span *rest);

  struct aggregate_form running;
  // The pane's state neither changes nor moves between the two.
  void (*enter)(const struct aggregate *aggregate, void *running, const void *state);
  void (*leave)(const struct aggregate *aggregate, void *running, const void *state);
};

struct aggregate {
  const struct aggregate_kind *kind;
  double parameter; // a quantile's share, or the length of a list
  size_t offset;    // of its state among those of all the window's aggregates
  size_t running_offset;
};

extern const struct aggregate_kind COUNT_AGGREGATE, SUM_AGGREGATE, MEAN_AGGREGATE, MIN_AGGREGATE, MAX_AGGREGATE,
    STDDEV_AGGREGATE, FIRST_AGGREGATE, LAST_AGGREGATE, LIST_AGGREGATE, DISTINCT_AGGREGATE, QUANTILE_AGGREGATE,
    TOP_AGGREGATE;

// Up to this many values, `distinct` and `quantile` are exact.
enum { AGGREGATE_MOST_EXACT = 10000 };
