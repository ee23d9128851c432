#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "base/zone_ffi.h"

// For a time that names no year: its instant in the year that puts it nearest to `near`, or if that is NaN, in the
// latest year that does not put it in the future. `instant_in` gives NaN for a year that has no such date.
double zone_choose_year(double near, double (*instant_in)(int year, const void *time), const void *time);

#ifdef __cplusplus
}
#endif
