#include "base/zone.h"

#include <cctz/time_zone.h>

#include <cmath>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

struct zone {
  cctz::time_zone rules;
};

namespace {

using whole_time = cctz::time_point<cctz::seconds>;
using fine_time = cctz::time_point<std::chrono::microseconds>;

constexpr double DAY_MS = 86400e3;
constexpr cctz::civil_second EPOCH(1970);

cctz::time_zone rules_of(const zone *zone) {
  return zone ? zone->rules : cctz::utc_time_zone();
}

int64_t seconds_of(double milliseconds) {
  return static_cast<int64_t>(std::floor(milliseconds / 1000));
}

whole_time whole_time_of(double instant) {
  return whole_time(cctz::seconds(seconds_of(instant)));
}

double instant_of(whole_time time) {
  return static_cast<double>(time.time_since_epoch().count()) * 1000;
}

bool load_offset(const char *name, cctz::time_zone *rules) {
  whole_time midnight;
  if (!cctz::parse("%Ez", name, cctz::utc_time_zone(), &midnight)) return false;
  *rules = cctz::fixed_time_zone(-midnight.time_since_epoch());
  return true;
}

bool load_named(const char *name, cctz::time_zone *rules) {
  // cctz would also open a path, and a name may come from an event.
  const char *allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789/_+-";
  return std::isalpha(static_cast<unsigned char>(*name)) && name[std::strspn(name, allowed)] == '\0' &&
         cctz::load_time_zone(name, rules);
}

// A format in cctz's spelling, and what it reads.
struct reading_format {
  std::string text;
  std::string text_12_hours; // tried first; empty unless it has %p
  const char *unreadable = nullptr;
  bool has_year = false;
  bool has_offset = false;
  bool has_abbreviation = false;
  bool has_fraction = false;
  size_t epoch_at = std::string::npos; // the place of %s in the text
};

// cctz passes over some directives, such as %j, and would give a wrong time for them. So only these are let through.
constexpr std::string_view READABLE[][2] = {
    {"Y", "%Y"},   {"y", "%y"},       {"m", "%m"},       {"b", "%b"},       {"B", "%B"},    {"h", "%b"},
    {"d", "%d"},   {"e", " %d"},      {"a", "%a"},       {"A", "%A"},       {"H", "%H"},    {"k", " %H"},
    {"I", "%I"},   {"l", " %I"},      {"p", "%p"},       {"M", "%M"},       {"S", "%S"},    {"f", "%E*f"},
    {"L", "%E*f"}, {"z", "%Ez"},      {":z", "%Ez"},     {"Z", "%Z"},       {"s", "%s"},    {"n", " "},
    {"t", " "},    {"F", "%Y-%m-%d"}, {"D", "%m/%d/%y"}, {"T", "%H:%M:%S"}, {"R", "%H:%M"}, {"%", "%%"},
};

// cctz heeds AM and PM only beside %I, and would read "03:00 PM" by "%R %p" as a time in the night.
std::string with_12_hour_clock(std::string format) {
  for (size_t at = format.find('%'); at != std::string::npos; at = format.find('%', at + 2)) {
    if (format[at + 1] == 'H') format[at + 1] = 'I';
  }
  return format;
}

reading_format translate_for_reading(const char *format) {
  reading_format result;
  bool has_am_pm = false;
  for (const char *at = format; *at; at++) {
    if (*at != '%') {
      result.text += *at;
      continue;
    }
    // As in %-d: padding does not matter to reading.
    const char *name = at + (at[1] == '-' ? 2 : 1);
    const std::string_view *known = nullptr;
    for (const auto &entry : READABLE) {
      if (*name == entry[0][0] && std::strncmp(name, entry[0].data(), entry[0].size()) == 0) known = entry;
    }
    if (!known) {
      result.unreadable = at;
      break;
    }
    at = name + known[0].size() - 1;
    if (*at == 's') result.epoch_at = result.text.size();
    // cctz's %Y takes every digit, which would swallow the month of %Y%m%d.
    result.text += *at == 'Y' ? "%E4Y" : known[1];
    result.has_year |= std::strchr("YyFDs", *at) != nullptr;
    result.has_offset |= *at == 'z' || *at == 's';
    result.has_abbreviation |= *at == 'Z';
    result.has_fraction |= *at == 'f' || *at == 'L';
    has_am_pm |= *at == 'p';
  }
  if (has_am_pm) result.text_12_hours = with_12_hour_clock(result.text);
  return result;
}

std::string translate_for_writing(const char *format) {
  std::string result;
  for (const char *at = format; *at; at++) {
    result += *at;
    if (*at != '%' || !at[1]) continue;
    at++;
    result += *at == 'f' ? "E6f" : *at == 'L' ? "E3f" : std::string_view(at, 1);
  }
  return result;
}

bool has_word(const std::string &text, std::string_view word) {
  auto is_letter = [&](size_t at) { return at < text.size() && std::isalpha(static_cast<unsigned char>(text[at])); };
  for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) {
    if (!is_letter(at - 1) && !is_letter(at + word.size())) return true;
  }
  return false;
}

// Abbreviations are not unique across zones, so only the zone's own and those of UTC are understood.
double instant_by_abbreviation(const zone *zone, double local, const std::string &text) {
  zone_instants instants;
  zone_instants_of(zone, local, &instants);
  // One such as "-03" is first sought after a space, since a date may hold it too.
  for (const char *before : {" ", ""}) {
    for (double instant : {instants.before, instants.after}) {
      std::string word = rules_of(zone).lookup(whole_time_of(instant)).abbr;
      if (has_word(text, word) && text.find(before + word) != std::string::npos) return instant;
    }
  }
  return has_word(text, "UTC") || has_word(text, "GMT") || has_word(text, "Z") ? local : NAN;
}

// cctz drops the fraction that follows %s. It keeps one that follows %Y, which reads the same digits.
double fraction_after_epoch(const reading_format &format, const std::string &text) {
  cctz::time_point<cctz::seconds> whole;
  cctz::detail::femtoseconds fraction{};
  std::string as_year = std::string(format.text).replace(format.epoch_at, 2, "%Y");
  cctz::detail::parse(as_year, text, cctz::utc_time_zone(), &whole, &fraction);
  return std::chrono::duration<double, std::milli>(fraction).count();
}

double parse(const zone *zone, const reading_format &format, const std::string &text, double near) {
  // Counted in a double, so that no year overflows.
  cctz::time_point<std::chrono::duration<double, std::milli>> time;
  auto fits = [&](const std::string &tried) { return cctz::parse(tried, text, cctz::utc_time_zone(), &time); };
  if ((format.text_12_hours.empty() || !fits(format.text_12_hours)) && !fits(format.text)) return NAN;
  double read = time.time_since_epoch().count();
  if (std::fabs(read) > DAY_MS * ZONE_MOST_DAYS) return NAN;
  if (format.has_fraction && format.epoch_at != std::string::npos) return read + fraction_after_epoch(format, text);
  if (format.has_offset) return read;
  return format.has_abbreviation ? instant_by_abbreviation(zone, read, text) : zone_to_instant(zone, read, near);
}

struct yearless_text {
  const struct zone *zone;
  reading_format format; // with a year put before it
  const std::string &text;
  double near;
};

double parse_in_year(int year, const void *yearless) {
  const auto &time = *static_cast<const yearless_text *>(yearless);
  return parse(time.zone, time.format, std::to_string(year) + " " + time.text, time.near);
}

} // namespace

const zone *zone_load(const char *name) {
  static std::mutex lock;
  // Never destroyed, since other threads may still use their zones while the process exits.
  static auto *loaded = new std::map<std::string, zone>;
  std::lock_guard<std::mutex> held(lock);
  auto found = loaded->find(name);
  if (found != loaded->end()) return &found->second;
  cctz::time_zone rules;
  if (!(*name == '+' || *name == '-' ? load_offset(name, &rules) : load_named(name, &rules))) return nullptr;
  return &loaded->emplace(name, zone{rules}).first->second;
}

void zone_offset_at(const zone *zone, double instant, zone_offset *offset) {
  auto found = rules_of(zone).lookup(whole_time_of(instant));
  *offset = {found.offset, found.is_dst, found.abbr};
}

double zone_to_local(const zone *zone, double instant) {
  return zone ? instant + 1000.0 * zone->rules.lookup(whole_time_of(instant)).offset : instant;
}

void zone_instants_of(const zone *zone, double local, zone_instants *instants) {
  int64_t seconds = seconds_of(local);
  double fraction = local - static_cast<double>(seconds) * 1000;
  auto found = rules_of(zone).lookup(EPOCH + seconds);
  instants->before = instant_of(found.pre) + fraction;
  instants->after = instant_of(found.post) + fraction;
  instants->change = found.pre == found.post ? instants->before : instant_of(found.trans);
}

double zone_to_instant(const zone *zone, double local, double near) {
  if (!zone) return local;
  zone_instants instants;
  zone_instants_of(zone, local, &instants);
  bool is_second = instants.before < instants.after && near > (instants.before + instants.after) / 2;
  return is_second ? instants.after : instants.before;
}

double zone_first_instant(const zone *zone, double local) {
  zone_instants instants;
  zone_instants_of(zone, local, &instants);
  return instants.before > instants.after ? instants.change : instants.before;
}

double zone_floor(const zone *zone, double instant, double size_ms) {
  double local = std::floor(zone_to_local(zone, instant) / size_ms) * size_ms;
  if (!zone) return local;
  zone_instants instants;
  zone_instants_of(zone, local, &instants);
  // An hour that the clocks show twice is two hours, but a day with two midnights is one day.
  bool is_second = instants.before < instants.after && instants.after <= instant && size_ms < DAY_MS;
  return is_second ? instants.after : zone_first_instant(zone, local);
}

double zone_choose_year(double near, double (*instant_in)(int year, const void *time), const void *time) {
  bool is_first = std::isnan(near);
  // A day's allowance is for a writer whose clock or zone is ahead of ours.
  double anchor = is_first ? static_cast<double>(std::time(nullptr)) * 1000 + DAY_MS : near;
  int anchor_year = 1970 + static_cast<int>(std::floor(anchor / (365.2425 * DAY_MS)));
  double best = is_first ? NAN : instant_in(anchor_year, time);
  if (std::fabs(best - anchor) < 180 * DAY_MS) return best;
  // The 29th of February may be eight years back.
  for (int year = anchor_year + 1; year >= anchor_year - (std::isnan(best) ? 9 : 2); year--) {
    double instant = instant_in(year, time);
    if (is_first && instant > anchor) continue;
    if (std::isnan(best) || std::fabs(instant - anchor) < std::fabs(best - anchor)) best = instant;
  }
  return best;
}

const char *zone_unreadable_directive(const char *format) {
  return translate_for_reading(format).unreadable;
}

double zone_parse(const zone *zone, const char *format, const char *text, size_t size, double near) {
  // A stream's times all have one format.
  static thread_local std::string last_format;
  static thread_local reading_format translated;
  if (last_format != format) {
    last_format = format;
    translated = translate_for_reading(format);
  }
  // cctz would stop at a NUL, and take the text before it for the whole.
  if (translated.unreadable || std::memchr(text, '\0', size)) return NAN;
  std::string whole(text, size);
  if (translated.has_year) return parse(zone, translated, whole, near);
  yearless_text time{zone, translated, whole, near};
  time.format.text.insert(0, "%Y ");
  if (!translated.text_12_hours.empty()) time.format.text_12_hours.insert(0, "%Y ");
  return zone_choose_year(near, parse_in_year, &time);
}

size_t zone_format(const zone *zone, const char *format, double instant, char *to, size_t capacity) {
  fine_time time(std::chrono::microseconds(std::llround(instant * 1000)));
  std::string text = cctz::format(translate_for_writing(format), time, rules_of(zone));
  if (text.size() <= capacity) text.copy(to, text.size());
  return text.size();
}
