#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/zone.h"
#include "stream/batch.h"
#include "stream/time.h"
#include "value/fields.h"
#include "value/time_text.h"

enum { MOST_KEPT_BYTES = 64 };

struct time_reader {
  struct fields fields;
  int field;
  enum time_unit unit;
  const struct zone *zone;
  char *format;
  // Neighbouring lines of a log often have the same time, and a format is slow to read.
  char last_text[MOST_KEPT_BYTES];
  size_t last_size;
  double last_time;
};

struct time_reader *time_reader_new(const char *path, enum time_unit unit, const struct zone *zone,
                                    const char *format) {
  struct time_reader *reader = memory_new(sizeof *reader);
  reader->field = path ? fields_path(&reader->fields, FIELD_NONE, (struct span){path, strlen(path)}) : FIELD_NONE;
  reader->unit = unit;
  reader->zone = zone;
  reader->format = format ? memory_copy_string(format) : NULL;
  reader->last_time = NAN;
  return reader;
}

void time_reader_free(struct time_reader *reader) {
  fields_free(&reader->fields);
  free(reader->format);
  free(reader);
}

// `residue` is what a 64-bit integer has beyond its nearest double.
static inline double time_of_number(enum time_unit unit, double number, double residue) {
  if (!isfinite(number)) return NAN;
  switch (unit) {
  case TIME_UNIT_UNKNOWN:
    // Such a number is far more likely to be in another unit.
    return number > 1e14 || (number >= 1e9 && number <= 1e10) ? NAN : number;
  case TIME_UNIT_S:
    // 1.005 s is 1005 ms, not 1004.9999999999999.
    return fabs(number) < 1e300 ? floor(number * 1e6 + 0.5) / 1e3 : NAN;
  case TIME_UNIT_US:
    return (number + residue) / 1e3;
  case TIME_UNIT_NS:
    return (double)(((long double)number + residue) / 1e6L);
  default:
    return number;
  }
}

double time_read_number(const struct time_reader *reader, double number) {
  return time_of_number(reader->unit, number, 0);
}

static double time_of_digits(enum time_unit unit, struct span text) {
  char digits[MOST_KEPT_BYTES] = {0};
  if (text.size == 0 || text.size >= sizeof digits) return NAN;
  memcpy(digits, text.data, text.size);
  char *end = NULL;
  long double number = strtold(digits, &end);
  if (end != digits + text.size || strspn(digits, "0123456789.+-eE") != text.size) return NAN;
  return time_of_number(unit, (double)number, (double)(number - (double)number));
}

static double time_of_text(struct time_reader *reader, struct span text, double near) {
  if (near == reader->last_time && span_equals(text, (struct span){reader->last_text, reader->last_size})) return near;
  double time = reader->format ? zone_parse(reader->zone, reader->format, text.data, text.size, near) : NAN;
  if (isnan(time)) time = time_parse(text.data, text.size, reader->zone, near);
  // Digits that do not fit the format are a faulty date, unless a unit says that they are a number.
  if (isnan(time) && (!reader->format || reader->unit != TIME_UNIT_UNKNOWN)) time = time_of_digits(reader->unit, text);
  if (text.size > 0 && text.size <= MOST_KEPT_BYTES) {
    memcpy(reader->last_text, text.data, text.size);
    reader->last_size = text.size;
    reader->last_time = time;
  }
  return time;
}

static inline double time_of_value(struct time_reader *reader, const struct scalar *value, double near) {
  if (value->kind == SCALAR_STRING) return time_of_text(reader, value->text, near);
  if (value->kind != SCALAR_NUMBER) return NAN;
  if (!reader->format || reader->unit != TIME_UNIT_UNKNOWN) {
    return time_of_number(reader->unit, value->number, value->residue);
  }
  // A date such as 20260301 is a number in a CSV file.
  char digits[MOST_KEPT_BYTES];
  int size = snprintf(digits, sizeof digits, "%.19Lg", (long double)value->number + value->residue);
  return time_of_text(reader, (struct span){digits, size}, near);
}

int32_t time_read_batch(struct time_reader *reader, const struct batch *batch, int32_t first, int32_t count,
                        double *times, double *near) {
  int32_t unread = 0;
  double last = *near;
  for (int32_t place = 0; place < count; place++) {
    const struct batch_event *event = &batch->events[first + place];
    double time = NAN;
    if (!event->is_broken && !event->is_skipped && reader->field != FIELD_NONE) {
      fields_look_at(&reader->fields, batch_packed(batch, first + place));
      time = time_of_value(reader, fields_value(&reader->fields, reader->field), last);
    }
    times[place] = time;
    if (isnan(time)) {
      unread++;
    } else {
      last = time;
    }
  }
  *near = last;
  return unread;
}

double time_read_packed(struct time_reader *reader, const char *packed, size_t size, double *near) {
  struct scalar value = scalar_of_packed((struct span){packed, size});
  double time = time_of_value(reader, &value, *near);
  if (!isnan(time)) *near = time;
  return time;
}
