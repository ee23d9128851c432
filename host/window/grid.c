#include "window/grid.h"

#include <math.h>

static double instant_of(const struct grid *grid, double local) {
  const double most = (ZONE_MOST_DAYS - 2) * 86400000.0;
  return grid->zone && fabs(local) < most ? zone_first_instant(grid->zone, local) : local;
}

double grid_start(const struct grid *grid, double number) {
  return instant_of(grid, number * grid->step);
}

double grid_end(const struct grid *grid, double number) {
  return instant_of(grid, number * grid->step + grid->size);
}

double grid_latest(struct grid *grid, double time) {
  if (time >= grid->from && time < grid->to) return grid->latest;
  // A zone's offset or the division's rounding may put this one off. Adding 0 turns -0 into 0.
  double number = floor(time / grid->step) + 0.0;
  while (grid_start(grid, number) > time) {
    number--;
  }
  while (grid_start(grid, number + 1) <= time) {
    number++;
  }
  grid->from = grid_start(grid, number);
  grid->to = grid_start(grid, number + 1);
  return grid->latest = number;
}

double grid_earliest(struct grid *grid, double time) {
  double latest = grid_latest(grid, time);
  double number = latest - floor(grid->size / grid->step);
  while (number < latest && grid_end(grid, number) <= time) {
    number++;
  }
  return number;
}
