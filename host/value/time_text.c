// The usual spellings are read here directly, at a twentieth of the cost of a format in the zone library.
#include "value/time_text.h"

#include <math.h>
#include <strings.h>

#include "base/zone.h"
#include "value/packed.h"

enum { MINUTE_MS = 60000, NO_YEAR = -1 };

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

// Midnight in milliseconds since 1970, or NaN if there is no such date.
static double midnight_of(int year, int month, int day) {
  static const int month_days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
  if (year < 0 || month < 1 || month > 12) return NAN;
  bool is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
  if (day < 1 || day > month_days[month - 1] + (month == 2 && is_leap)) return NAN;
  // In a year that starts in March the leap day comes last, and five months always have 153 days. The 400 years keep
  // the divisions positive.
  int years = year + 400 - (month <= 2);
  int days = 365 * years + years / 4 - years / 100 + years / 400 + (153 * ((month + 9) % 12) + 2) / 5 + day;
  return (days - 719469 - 146097) * 86400e3;
}

static double take_date(struct span *rest) {
  int year = take_digits(rest, 4);
  bool has_slashes = take_char(rest, '/');
  int month = has_slashes || take_char(rest, '-') ? take_digits(rest, 2) : -1;
  return take_char(rest, has_slashes ? '/' : '-') ? midnight_of(year, month, take_digits(rest, 2)) : NAN;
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
  // A fraction of a minute must not be taken for one of a second.
  if (is_digit_at(*rest, 1) && (*rest->data == '.' || *rest->data == ',')) return NAN;
  int second = take_char(rest, ':') ? take_digits(rest, 2) : 0;
  bool is_valid = hour >= 0 && hour < 24 && minute >= 0 && minute < 60 && second >= 0 && second <= 60;
  return is_valid ? ((hour * 60 + minute) * 60 + second) * 1000.0 : NAN;
}

static struct span take_word(struct span *rest) {
  struct span word = {rest->data, 0};
  while (word.size < rest->size && (unsigned)((word.data[word.size] | ' ') - 'a') < 26) {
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
  double local = take_date(&rest);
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

// The name's number from 1, in full or by its first three letters. 0 if the word is none of the names.
static int number_of_name(struct span word, const char *const *names, int count) {
  for (int number = 0; number < count && word.size >= 3; number++) {
    const char *name = names[number];
    if ((word.data[0] | ' ') != name[0] || (word.data[1] | ' ') != name[1] || (word.data[2] | ' ') != name[2]) continue;
    bool is_whole = word.size == 3 || (word.size == strlen(name) && strncasecmp(word.data, name, word.size) == 0);
    return is_whole ? number + 1 : 0;
  }
  return 0;
}

static int take_month_name(struct span *rest) {
  static const char *const names[] = {"january", "february", "march",     "april",   "may",      "june",
                                      "july",    "august",   "september", "october", "november", "december"};
  return number_of_name(take_word(rest), names, 12);
}

static bool take_spaces(struct span *rest) {
  size_t before = rest->size;
  while (take_char(rest, ' ')) {
  }
  return rest->size < before;
}

static void skip_weekday(struct span *rest) {
  static const char *const names[] = {"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"};
  struct span after = *rest;
  if (number_of_name(take_word(&after), names, 7) == 0) return;
  take_char(&after, ',');
  take_spaces(&after);
  *rest = after;
}

static int take_day(struct span *rest) {
  return take_digits(rest, is_digit_at(*rest, 1) ? 2 : 1);
}

struct named_time {
  int year;
  int month;
  int day;
  double time_of_day_ms;
  struct span zone_text; // what follows the time of day
  const struct zone *zone;
  double near;
};

// As in "01/Mar/2026:", "01-Mar-2026 " and "1 Mar 2026 ".
static bool take_day_first_date(struct span *rest, struct named_time *time) {
  time->day = take_day(rest);
  if (rest->size == 0) return false;
  char separator = *rest->data;
  if ((separator != '/' && separator != '-' && separator != ' ') || !take_char(rest, separator)) return false;
  time->month = take_month_name(rest);
  time->year = take_char(rest, separator) ? take_digits(rest, 4) : NO_YEAR;
  return time->year != NO_YEAR && (take_spaces(rest) || take_char(rest, ':'));
}

// As in "Mar  1 ", "Mar 1 2026 " and "Mar 1, 2026 ".
static bool take_month_first_date(struct span *rest, struct named_time *time) {
  time->month = take_month_name(rest);
  time->day = take_spaces(rest) ? take_day(rest) : -1;
  take_char(rest, ',');
  if (!take_spaces(rest)) return false;
  time->year = take_digits(rest, 4);
  return time->year == NO_YEAR || take_spaces(rest);
}

// The year comes last in "Sun Mar  1 10:00:00 2026".
static int take_last_year(struct span *rest) {
  if (rest->size < 5) return NO_YEAR;
  struct span last = {rest->data + rest->size - 5, 5};
  int year = take_char(&last, ' ') ? take_digits(&last, 4) : NO_YEAR;
  if (year != NO_YEAR) rest->size -= 5;
  return year;
}

static double instant_in_year(int year, const void *named_time) {
  const struct named_time *time = named_time;
  double local = midnight_of(year, time->month, time->day) + time->time_of_day_ms;
  struct span rest = time->zone_text;
  if (isnan(local)) return NAN;
  if (rest.size == 0) return zone_to_instant(time->zone, local, time->near);
  double instant = instant_of(local, rest, time->zone);
  return isnan(instant) && take_char(&rest, ' ') ? local - offset_of_mail_name(rest) : instant;
}

static double parse_named_month(struct span rest, const struct zone *zone, double near) {
  struct named_time time = {.zone = zone, .near = near};
  skip_weekday(&rest);
  if (!(is_digit_at(rest, 0) ? take_day_first_date : take_month_first_date)(&rest, &time)) return NAN;
  time.time_of_day_ms = take_time_of_day(&rest);
  double fraction = take_fraction_ms(&rest);
  if (time.year == NO_YEAR) time.year = take_last_year(&rest);
  time.zone_text = rest;
  if (time.year != NO_YEAR) return instant_in_year(time.year, &time) + fraction;
  return zone_choose_year(near, instant_in_year, &time) + fraction;
}

double time_parse(const char *text, size_t size, const struct zone *zone, double near) {
  struct span whole = {text, size};
  if (is_digit_at(whole, 0) && is_digit_at(whole, 1) && is_digit_at(whole, 2))
    return parse_year_first(whole, zone, near);
  return parse_named_month(whole, zone, near);
}
