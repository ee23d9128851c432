#include "connectors/postgres_json.h"

#include <ctype.h>
#include <stdlib.h>
#include <time.h>

#include "value/json_output.h"

// A numeric with more digits before its point is beyond a double's range, and so beyond eddy's JSON.
enum { MOST_WHOLE_DIGITS = 308, TIMESTAMP_BYTES = sizeof "2026-03-01T10:00:00" };

static void put_text(struct bytes *json, const char *text) {
  bytes_append(json, text, strlen(text));
}

// The server has checked that the text is UTF-8, as that is the connection's encoding.
void postgres_json_put_string(struct bytes *json, struct span text) {
  const char *end = put_string(bytes_room(json, most_string_bytes(text.size)), text);
  if (end) json->size = end - json->data;
  if (!end) put_text(json, "\"\\ufffd\"");
}

// NaN and the infinities are no JSON numbers, and stay text.
static bool is_json_number(struct span text) {
  return isdigit((unsigned char)text.data[*text.data == '-']) && strcspn(text.data, ".e") <= MOST_WHOLE_DIGITS;
}

// Reads "+01", "-03:30" or "+00:53:28".
static const char *read_offset(const char *text, long *seconds) {
  long sign = *text == '-' ? -1 : 1;
  for (long unit = 3600; unit > 0 && *text && strchr("+-:", *text); unit /= 60) {
    char *end = NULL;
    *seconds += sign * unit * strtol(text + 1, &end, 10);
    text = end;
  }
  return text;
}

// Writes RFC 3339 in UTC. False for what that cannot hold, such as "infinity" or a year BC.
static bool put_timestamp(struct bytes *json, const char *text) {
  struct tm fields = {0};
  const char *fraction = strptime(text, "%Y-%m-%d %H:%M:%S", &fields);
  if (!fraction) return false;
  size_t fraction_size = strspn(fraction, ".0123456789");
  long offset = 0;
  if (*read_offset(fraction + fraction_size, &offset) != '\0') return false;
  time_t moment = timegm(&fields) - offset;
  char written[2 * TIMESTAMP_BYTES];
  if (!gmtime_r(&moment, &fields)) return false;
  put_text(json, "\"");
  // The format is a variable because the compiler does not know glibc's padding flags.
  const char *format = "%04Y-%m-%dT%H:%M:%S";
  bytes_append(json, written, strftime(written, sizeof written, format, &fields));
  bytes_append(json, fraction, fraction_size);
  put_text(json, "Z\"");
  return true;
}

// A line break in a `json` value can only be white space, and would end the row's line.
static void put_json(struct bytes *json, struct span text) {
  bytes_append(json, text.data, text.size);
  char *end = json->data + json->size;
  for (char *at = end - text.size; (at = memchr(at, '\n', end - at));)
    *at = ' ';
}

static void put_scalar(struct bytes *json, struct span text, enum postgres_kind kind) {
  if (kind == POSTGRES_BOOLEAN) {
    put_text(json, *text.data == 't' ? "true" : "false");
  } else if (kind == POSTGRES_INTEGER || (kind == POSTGRES_DECIMAL && is_json_number(text))) {
    bytes_append(json, text.data, text.size);
  } else if (kind == POSTGRES_JSON) {
    put_json(json, text);
  } else if (kind != POSTGRES_TIMESTAMP || !put_timestamp(json, text.data)) {
    postgres_json_put_string(json, text);
  }
}

// Gives the end of the element, and leaves it in `element` without its quotes and escapes.
static const char *read_element(const char *at, char delimiter, struct bytes *element) {
  element->size = 0;
  for (bool is_quoted = false; *at && (is_quoted || (*at != delimiter && *at != '}')); at++) {
    if (*at == '"') {
      is_quoted = !is_quoted;
      continue;
    }
    if (*at == '\\' && at[1]) at++;
    bytes_append(element, at, 1);
  }
  *bytes_room(element, 1) = '\0';
  return at;
}

// An array that does not count from 1 begins with its bounds, as in "[0:1]={a,b}". They are left out.
static void put_array(struct bytes *json, const char *text, struct postgres_type type) {
  struct bytes element = {0};
  for (const char *at = text + strcspn(text, "{"); *at;) {
    if (*at == '{' || *at == '}' || *at == type.delimiter) {
      put_text(json, *at == '{' ? "[" : *at == '}' ? "]" : ",");
      at++;
      continue;
    }
    bool is_quoted = *at == '"';
    at = read_element(at, type.delimiter, &element);
    if (!is_quoted && strcmp(element.data, "NULL") == 0) {
      put_text(json, "null");
    } else {
      put_scalar(json, (struct span){element.data, element.size}, type.kind);
    }
  }
  bytes_free(&element);
}

void postgres_json_put_value(struct bytes *json, struct span text, struct postgres_type type) {
  if (type.delimiter) {
    put_array(json, text.data, type);
  } else {
    put_scalar(json, text, type.kind);
  }
}
