// Syslog, as it is sent and as daemons write it to files:
//
//   RFC 5424   <priority>1 time host app pid id [structured data] message
//   RFC 3164   [<priority>]time host app[pid]: message, where the time may also be that of RFC 3339
#include "format/framer.h"
#include "format/margins.h"
#include "format/parsing.h"
#include "value/json_output.h"

enum { MOST_PRIORITY = 191, MOST_APP_BYTES = 128, NO_PRIORITY = -1 };

struct parts {
  struct span time;
  struct span host;
  struct span app;
  struct span pid;
  struct span id;
  struct span data; // packed
  struct span message;
};

// In the shape, 9 stands for a digit.
static bool take_shape(struct span *text, const char *shape) {
  size_t size = strlen(shape);
  for (size_t at = 0; at < size; at++) {
    if (at == text->size || (shape[at] == '9' ? !is_digit(text->data[at]) : shape[at] != text->data[at])) return false;
  }
  *text = span_from(*text, size);
  return true;
}

static int take_priority(struct span *text) {
  struct span rest = *text;
  struct span digits = take_byte(&rest, '<') ? take_digits(&rest) : (struct span){0};
  if (digits.size == 0 || digits.size > 3 || !take_byte(&rest, '>')) return NO_PRIORITY;
  int priority = 0;
  for (size_t at = 0; at < digits.size; at++) {
    priority = priority * 10 + digits.data[at] - '0';
  }
  if (priority > MOST_PRIORITY) return NO_PRIORITY;
  *text = rest;
  return priority;
}

// The list has words of three letters, each with a space after it.
static bool take_listed(struct span *text, const char *list) {
  const char *found = text->size > 4 ? memmem(list, strlen(list), text->data, 4) : NULL;
  if (!found || (found - list) % 4 != 0) return false;
  *text = span_from(*text, 4);
  return true;
}

static bool take_day(struct span *text) {
  static const char months[] = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec ";
  if (take_shape(text, "9999-99-99T") || take_shape(text, "9999-99-99 ")) return true;
  take_listed(text, "Mon Tue Wed Thu Fri Sat Sun ");
  if (!take_listed(text, months)) return false;
  *text = without_indent(*text);
  if (!take_shape(text, "99 ") && !take_shape(text, "9 ")) return false;
  take_shape(text, "9999 ");
  return true;
}

// No data if the text starts with none.
static struct span take_time(struct span *text) {
  struct span rest = *text;
  if (!take_day(&rest) || !take_shape(&rest, "99:99:99")) return (struct span){0};
  struct span ending = take_until(&rest, ' ');
  struct span time = span_between(text->data, ending.data + ending.size);
  // Some devices add the year or the zone, which would be taken for the host.
  struct span after = rest;
  if (take_shape(&after, "UTC") || take_shape(&after, "GMT") ||
      (!is_digit(*text->data) && span_starts_with(after, "20") && take_shape(&after, "9999"))) {
    const char *end = after.data;
    take_byte(&after, ':');
    if (take_byte(&after, ' ')) {
      time = span_between(text->data, end);
      rest = after;
    }
  }
  if (time.data[time.size - 1] == ':') time.size--;
  *text = without_indent(rest);
  return time;
}

// Takes "app[pid]: " or "app: ". The name of an app may have spaces only in the first form, with its colon.
static void take_tag(struct span *text, struct parts *parts) {
  bool has_space = false;
  for (size_t at = 0; at < text->size && at < MOST_APP_BYTES; at++) {
    char byte = text->data[at];
    struct span rest = span_from(*text, at + 1);
    struct span pid = byte == '[' ? take_digits(&rest) : (struct span){0};
    bool has_pid = pid.size > 0 && take_byte(&rest, ']');
    bool has_colon = has_pid ? take_byte(&rest, ':') : byte == ':' && (rest.size == 0 || *rest.data == ' ');
    has_space |= byte == ' ';
    if (!has_pid && !has_colon) continue;
    if (at == 0 || (has_space && !(has_pid && has_colon))) return;
    parts->app = (struct span){text->data, at};
    parts->pid = pid;
    take_byte(&rest, ' ');
    *text = rest;
    return;
  }
}

// Cisco's devices put a count before the time, and a star or a dot if their clock is not in step.
static struct span take_counted_time(struct span *text) {
  struct span rest = *text;
  if (take_digits(&rest).size > 0 && !take_shape(&rest, ": ")) return (struct span){0};
  take_shape(&rest, ": ");
  if (!take_byte(&rest, '*')) take_byte(&rest, '.');
  struct span time = take_time(&rest);
  if (time.data) *text = rest;
  return time;
}

// BusyBox and OpenWrt write the priority as a word, such as "daemon.info".
static bool take_named_priority(struct span *text, int *priority) {
  static const char *const severities[] = {"emerg ", "alert ", "crit ", "err ", "warn ", "notice ", "info ", "debug "};
  static const char *const facilities[] = {"kern.",     "user.",   "mail.",          "daemon.", "auth.",
                                           "syslog.",   "lpr.",    "news.",          "uucp.",   "cron.",
                                           "authpriv.", "ftp.",    [16] = "local0.", "local1.", "local2.",
                                           "local3.",   "local4.", "local5.",        "local6.", "local7."};
  if (!memchr(text->data, '.', text->size < sizeof "authpriv" ? text->size : sizeof "authpriv")) return false;
  for (int number = 0; number <= MOST_PRIORITY; number += 8) {
    struct span rest = *text;
    if (!facilities[number >> 3] || !span_starts_with(rest, facilities[number >> 3])) continue;
    take_until(&rest, '.');
    for (int severity = 0; severity < 8; severity++) {
      if (!take_shape(&rest, severities[severity])) continue;
      *priority = number + severity;
      *text = without_indent(rest);
      return true;
    }
  }
  return false;
}

static bool parse_3164(struct span text, int *priority, struct parts *parts) {
  parts->time = take_time(&text);
  if (!parts->time.data && *priority == NO_PRIORITY) return false;
  if (!parts->time.data) parts->time = take_counted_time(&text);
  bool may_have_host = parts->time.data && !take_named_priority(&text, priority);
  struct span rest = text;
  struct span word = take_until(&rest, ' ');
  // A message to the local socket names no host.
  if (may_have_host && word.size > 0 && word.data[word.size - 1] != ':') {
    parts->host = word;
    text = without_indent(rest);
    take_shape(&text, ": ");
    take_named_priority(&text, priority);
  }
  take_tag(&text, parts);
  parts->message = text;
  return true;
}

static void append_string(struct bytes *json, struct span text, char after) {
  char *end = put_string(bytes_room(json, most_string_bytes(text.size) + 1), text);
  *end = after;
  json->size = end + 1 - json->data;
}

static struct span unescape(struct flat *flat, struct span value) {
  char *to = flat_text_start(flat);
  for (size_t at = 0; at < value.size; at++) {
    at += value.data[at] == '\\' && at + 1 < value.size && value.data[at + 1] && strchr("\"\\]", value.data[at + 1]);
    *to++ = value.data[at];
  }
  return flat_keep_text(flat, to);
}

static void close_object(struct bytes *json, char after) {
  json->size -= json->data[json->size - 1] == ',';
  bytes_append(json, (char[]){'}', after}, 2);
}

static struct span take_name(struct span *text) {
  struct span name = {text->data, 0};
  while (name.size < text->size && !strchr(" =]\"", name.data[name.size])) {
    name.size++;
  }
  *text = span_from(*text, name.size);
  return name;
}

// Rewrites [id name="value"]... as {"id":{"name":"value"}}.
static bool rewrite_data(struct flat *flat, struct span *text, struct bytes *json) {
  bytes_append(json, "{", 1);
  while (take_byte(text, '[')) {
    append_string(json, take_name(text), ':');
    bytes_append(json, "{", 1);
    for (*text = without_indent(*text); !take_byte(text, ']'); *text = without_indent(*text)) {
      struct span value;
      append_string(json, take_name(text), ':');
      if (!take_byte(text, '=') || !take_quoted(text, &value)) return false;
      append_string(json, unescape(flat, value), ',');
    }
    close_object(json, ',');
  }
  close_object(json, ' ');
  return true;
}

static bool take_data(struct parsing *parsing, struct span *text, struct span *data) {
  if (take_byte(text, '-')) return true;
  struct bytes *scratch = &parsing->scratch;
  scratch->size = 0;
  if (!span_starts_with(*text, "[") || !rewrite_data(&parsing->flat, text, scratch)) return false;
  size_t json_size = scratch->size;
  bytes_reserve(scratch, JSON_PADDING);
  if (json_parse(parsing->json, (struct span){scratch->data, json_size}, JSON_STRICT) == JSON_BROKEN) return false;
  // It has no numbers, so packing does not read the text again.
  scratch->size = 0;
  json_pack(parsing->json, NULL, scratch);
  *data = (struct span){scratch->data, scratch->size};
  return true;
}

static bool parse_5424(struct parsing *parsing, struct span text, struct parts *parts) {
  struct span *words[] = {&parts->time, &parts->host, &parts->app, &parts->pid, &parts->id};
  for (size_t index = 0; index < sizeof words / sizeof(struct span *); index++) {
    *words[index] = take_until(&text, ' ');
  }
  if (!take_data(parsing, &text, &parts->data) || (text.size > 0 && !take_byte(&text, ' '))) return false;
  parts->message = json_without_bom(text);
  return true;
}

static void add_number(struct flat *flat, const char *name, double number) {
  char *to = flat_text_start(flat);
  *to = PACKED_NUMBER;
  flat_add(flat, span_of_string(name), flat_keep_text(flat, packed_put(to + 1, &number, sizeof number)), FLAT_PACKED);
}

static bool parse(struct parsing *parsing, struct span text) {
  struct flat *flat = &parsing->flat;
  struct parts parts = {0};
  text = without_indent(parsing_begin_flat(parsing, text));
  bytes_reserve(&flat->texts, text.size + 2 * (1 + sizeof(double)));
  int priority = take_priority(&text);
  if (priority != NO_PRIORITY && take_shape(&text, "1 ")) {
    if (!parse_5424(parsing, text, &parts)) {
      return parsing_fail(parsing, "not a syslog line: expected five words after the version, and then - or [data]");
    }
  } else if (!parse_3164(text, &priority, &parts)) {
    return parsing_fail(parsing, "not a syslog line: it starts with neither a <priority> nor a time");
  }
  flat_add_logged(flat, "time", parts.time, FLAT_TEXT);
  flat_add_logged(flat, "host", parts.host, FLAT_TEXT);
  flat_add_logged(flat, "app", parts.app, FLAT_TEXT);
  flat_add_logged(flat, "pid", parts.pid, FLAT_CELL);
  flat_add(flat, span_of_string("message"), parts.message, FLAT_TEXT);
  if (priority != NO_PRIORITY) {
    add_number(flat, "facility", priority >> 3);
    add_number(flat, "severity", priority & 7);
  }
  if (parts.id.size > 0 && !span_equals(parts.id, span_of_string("-")))
    flat_add_logged(flat, "id", parts.id, FLAT_TEXT);
  if (parts.data.data) flat_add(flat, span_of_string("data"), parts.data, FLAT_PACKED);
  return true;
}

const struct format_kind FORMAT_SYSLOG = {
    .name = "syslog",
    .frame = framer_frame_line,
    .can_resume = framer_always_resumes,
    .fits = parse,
    .parse = parse,
    .access = &FLAT_ACCESS,
};
