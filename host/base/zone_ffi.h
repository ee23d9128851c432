// Time zones and strftime-style formats, by cctz with the system's tzdata. Any thread may call these.
//
// An *instant* is epoch milliseconds. A *local time* is what a zone's clocks show, counted in milliseconds as if that
// were UTC. Both are finite, and within ZONE_MOST_DAYS of 1970.
struct zone;

enum { ZONE_MOST_DAYS = 100000000 };

// A name such as "Europe/Berlin" or "UTC", or an offset such as "+05:30". NULL if there is no such zone.
// A zone is never freed, and loading its name again gives the same one. Everywhere below, NULL stands for UTC.
const struct zone *zone_load(const char *name);

struct zone_offset {
  // East of UTC.
  int32_t seconds;
  bool is_daylight_saving;
  // Such as "CEST".
  const char *abbreviation;
};
void zone_offset_at(const struct zone *zone, double instant, struct zone_offset *offset);
double zone_to_local(const struct zone *zone, double instant);

// The instants of a local time. The three are equal unless the clocks skip that time (before > after) or show it twice
// (before < after).
struct zone_instants {
  // By the offset that held before the clocks changed.
  double before;
  // When the clocks changed.
  double change;
  double after;
};
void zone_instants_of(const struct zone *zone, double local, struct zone_instants *instants);
// Of a local time that is shown twice it gives the instant nearer to `near`, or the first if `near` is NaN.
// A skipped one is read by the offset before the change, so 02:30 is 03:30.
double zone_to_instant(const struct zone *zone, double local, double near);

// The first instant at which the clocks show that local time, or a later one if they skip it.
double zone_first_instant(const struct zone *zone, double local);
// The start of the period that holds the instant, where periods begin at the local times that are multiples of
// `size_ms`. For a size of one day that is the last midnight, or what the clocks showed in its place.
double zone_floor(const struct zone *zone, double instant, double size_ms);

// Formats are strftime's, with %f for a second's fraction (six digits when written) and %L for its milliseconds.

// The first directive of the format that zone_parse cannot read, as a pointer into the format; NULL if there is none.
const char *zone_unreadable_directive(const char *format);
// The instant, or NaN if the whole text does not fit. `zone` is for a text that gives no offset. `near` is as above.
// If the format has no year, the year is the one nearest to `near`, or with NaN the latest that is not in the future.
double zone_parse(const struct zone *zone, const char *format, const char *text, size_t size, double near);
// Gives the size of the text, which is written only if it fits in `capacity`. No NUL is added.
size_t zone_format(const struct zone *zone, const char *format, double instant, char *to, size_t capacity);
