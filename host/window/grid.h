// Where tumbling and hopping windows lie. They are numbered, and the one that starts at the epoch is 0.
#pragma once

#include "base/zone.h"

struct grid {
  double size;
  double step;
  const struct zone *zone; // unless it is NULL, the two count in its local time
  // The last answer of grid_latest, and the times that it holds for.
  double latest;
  double from;
  double to;
};

double grid_start(const struct grid *grid, double number);
double grid_end(const struct grid *grid, double number);
// The last window to start by that time.
double grid_latest(struct grid *grid, double time);
// The first window to end after that time.
double grid_earliest(struct grid *grid, double time);
