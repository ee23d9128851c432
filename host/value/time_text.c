// Times that begin with their year are by far the commonest, and are read here directly, at a twentieth of the cost of
// a format. All others go to the zone library.
#include "value/time_text.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "base/zone.h"
#include "value/packed.h"

enum { MOST_TEXT_BYTES = 64, MINUTE_MS = 60000 };

// The readers take from the front of `rest`.

static bool take_char(struct span *rest, char wanted) {
  struct span taken;
  return rest->size > 0 && *rest->data == wanted && packed_take_span(rest, 1, &taken);
}

static bool is_digit_at(struct span text, size_t at) {
  return at < text.size && (unsigned)(text.data[at] - '0') < 10;
}

// -1 unless there are that many digits.
static inline int take_digits(struct span *rest, size_t count) {
  int value = 0;
  for (size_t at = 0; at < count; at++) {
    if (!is_digit_at(*rest, at)) return -1;
    value = value * 10 + (rest->data[at] - '0');
  }
  *rest = (struct span){rest->data + count, rest->size - count};
  return value;
}

// Days since 1970, or NaN if there is no such date.
static double take_date(struct span *rest) {
  static const int month_days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
  int year = take_digits(rest, 4);
  char separator = take_char(rest, '-') ? '-' : take_char(rest, '/') ? '/' : '\0';
  int month = take_digits(rest, 2);
  if (year < 0 || !separator || month < 1 || month > 12 || !take_char(rest, separator)) return NAN;
  int day = take_digits(rest, 2);
  bool is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
  if (day < 1 || day > month_days[month - 1] + (month == 2 && is_leap)) return NAN;
  // In a year that starts in March the leap day comes last, and five months always have 153 days. The 400 years keep
  // the divisions positive.
  int years = year + 400 - (month <= 2);
  int days = 365 * years + years / 4 - years / 100 + years / 400 + (153 * ((month + 9) % 12) + 2) / 5 + day;
  return days - 719469 - 146097;
}

static double take_fraction_ms(struct span *rest) {
  if (!is_digit_at(*rest, 1) || !(take_char(rest, '.') || take_char(rest, ','))) return 0;
  int nanoseconds = 0;
  for (int weight = 100000000; is_digit_at(*rest, 0); weight /= 10) {
    nanoseconds += take_digits(rest, 1) * weight;
  }
  return nanoseconds / 1e6;
}

// Whole seconds since midnight, in milliseconds, or NaN.
static double take_time_of_day(struct span *rest) {
  int hour = take_digits(rest, 2);
  int minute = take_char(rest, ':') ? take_digits(rest, 2) : -1;
  int second = take_char(rest, ':') ? take_digits(rest, 2) : 0;
  bool is_valid = hour >= 0 && hour < 24 && minute >= 0 && minute < 60 && second >= 0 && second <= 60;
  return is_valid ? ((hour * 60 + minute) * 60 + second) * 1000.0 : NAN;
}

static struct span take_word(struct span *rest) {
  struct span word = {rest->data, 0};
  while (word.size < rest->size && isalpha((unsigned char)word.data[word.size])) {
    word.size++;
  }
  packed_take_span(rest, word.size, &word);
  return word;
}

// Milliseconds east of UTC, or NaN. A name may follow, as in "+0100 CET" and "+0100 (CET)", and adds nothing.
static double offset_of_digits(struct span rest) {
  int sign = take_char(&rest, '+') ? 1 : take_char(&rest, '-') ? -1 : 0;
  int hours = take_digits(&rest, 2);
  int minutes = take_char(&rest, ':') || is_digit_at(rest, 0) ? take_digits(&rest, 2) : 0;
  if (sign == 0 || hours < 0 || hours > 23 || minutes < 0 || minutes > 59) return NAN;
  if (take_char(&rest, ' ')) {
    bool has_brackets = take_char(&rest, '(');
    if (take_word(&rest).size == 0 || has_brackets != take_char(&rest, ')')) return NAN;
  }
  return rest.size == 0 ? (double)sign * (hours * 60 + minutes) * MINUTE_MS : NAN;
}

static bool is_word(struct span text, const char *word) {
  return span_equals(text, (struct span){word, strlen(word)});
}

// The names that RFC 2822 defines. Elsewhere most of them are ambiguous: CST is also China's.
static double offset_of_mail_name(struct span name) {
  static const char *const names[] = {"EDT", "EST", "CDT", "CST", "MDT", "MST", "PDT", "PST"};
  for (int number = 0; number < 8; number++) {
    int hours_west = 4 + (number + 1) / 2;
    if (is_word(name, names[number])) return -hours_west * 60.0 * MINUTE_MS;
  }
  return NAN;
}

// An abbreviation is understood if it is the zone's own at that time.
static double instant_by_name(double local, struct span name, const struct zone *zone) {
  struct zone_instants instants;
  struct zone_offset offset;
  zone_instants_of(zone, local, &instants);
  zone_offset_at(zone, instants.before, &offset);
  if (is_word(name, offset.abbreviation)) return instants.before;
  zone_offset_at(zone, instants.after, &offset);
  return is_word(name, offset.abbreviation) ? instants.after : NAN;
}

// `rest` is what follows the time of day, and is not empty.
static double instant_of(double local, struct span rest, const struct zone *zone) {
  take_char(&rest, ' ');
  struct span name = take_word(&rest);
  bool is_utc = is_word(name, "Z") || is_word(name, "z") || is_word(name, "UTC") || is_word(name, "GMT");
  if (name.size == 0 || (is_utc && name.size > 1 && rest.size > 0)) return local - offset_of_digits(rest);
  if (rest.size > 0) return NAN;
  return is_utc || is_word(name, "UT") ? local : instant_by_name(local, name, zone);
}

static double parse_year_first(struct span rest, const struct zone *zone, double near) {
  double local = take_date(&rest) * 86400e3;
  double fraction = 0;
  if (take_char(&rest, 'T') || take_char(&rest, ' ') || take_char(&rest, 't')) {
    local += take_time_of_day(&rest);
    fraction = take_fraction_ms(&rest);
  } else if (rest.size > 0) {
    return NAN;
  }
  if (isnan(local)) return NAN;
  return (rest.size == 0 ? zone_to_instant(zone, local, near) : instant_of(local, rest, zone)) + fraction;
}

// The date's format, for a text whose month is a name.
static const char *date_format_of(struct span date) {
  if (is_digit_at(date, 0)) return memchr(date.data, '/', date.size) ? "%d/%b/%Y:" : "%d %b %Y ";
  if (memchr(date.data, ',', date.size)) return "%a, %d %b %Y ";
  return date.size > 5 && is_digit_at(date, date.size - 5) ? "%b %d %Y " : "%b %d ";
}

static double parse_named_month(struct span text, const struct zone *zone, double near) {
  // The time of day begins two digits before the first colon that does not follow a year.
  size_t colon = 3;
  while (colon < text.size && (text.data[colon] != ':' || is_digit_at(text, colon - 3))) {
    colon++;
  }
  if (colon >= text.size) return NAN;
  struct span rest = {text.data + colon - 2, text.size - colon + 2};
  const char *date_format = date_format_of((struct span){text.data, colon - 2});
  if (isnan(take_time_of_day(&rest))) return NAN;
  size_t size = text.size - rest.size;
  char format[MOST_TEXT_BYTES];
  (void)snprintf(format, sizeof format, "%s%s", date_format, size - colon > 3 ? "%T" : "%R");
  double fraction = take_fraction_ms(&rest);
  if (rest.size == 0) return zone_parse(zone, format, text.data, size, near) + fraction;
  double local = zone_parse(NULL, format, text.data, size, near);
  if (isnan(local)) return NAN;
  double instant = instant_of(local, rest, zone);
  if (isnan(instant) && take_char(&rest, ' ')) instant = local - offset_of_mail_name(rest);
  return instant + fraction;
}

double time_parse(const char *text, size_t size, const struct zone *zone, double near) {
  struct span whole = {text, size};
  if (is_digit_at(whole, 0) && is_digit_at(whole, 1) && is_digit_at(whole, 2))
    return parse_year_first(whole, zone, near);
  return size < MOST_TEXT_BYTES ? parse_named_month(whole, zone, near) : NAN;
}
