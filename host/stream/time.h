#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "stream/time_ffi.h"

static inline bool time_stamp_precedes(const struct time_stamp *one, const struct time_stamp *other) {
  if (one->time != other->time) return one->time < other->time;
  return one->rank != other->rank ? one->rank < other->rank : one->serial < other->serial;
}
