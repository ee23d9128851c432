#include "connectors/postgres_json.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "value/json_output.h"

// A numeric with more digits before its point is beyond a double's range, and so beyond eddy's JSON.
enum { MOST_WHOLE_DIGITS = 308, EXACT_DIGITS = 15 };
enum { DATE_BYTES = sizeof "2026-03-01" - 1, TIMESTAMP_BYTES = sizeof "2026-03-01T10:00:00" - 1 };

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

// Moves a date and time, such as "2026-03-01T10:00:00", by so many seconds. False if the year leaves four digits.
static bool shift(char *moment, long seconds) {
  struct tm fields = {0};
  char shifted[2 * TIMESTAMP_BYTES];
  if (!strptime(moment, "%Y-%m-%dT%H:%M:%S", &fields)) return false;
  fields.tm_sec += (int)seconds;
  timegm(&fields);
  int size = snprintf(shifted, sizeof shifted, "%04d-%02d-%02dT%02d:%02d:%02d", fields.tm_year + 1900,
                      fields.tm_mon + 1, fields.tm_mday, fields.tm_hour, fields.tm_min, fields.tm_sec);
  memcpy(moment, shifted, TIMESTAMP_BYTES);
  return size == TIMESTAMP_BYTES;
}

// Writes RFC 3339 in UTC. False for what that cannot hold, such as "infinity" or a year BC.
static bool put_timestamp(struct bytes *json, struct span text) {
  if (text.size < TIMESTAMP_BYTES || text.data[DATE_BYTES] != ' ') return false;
  size_t size = TIMESTAMP_BYTES + strspn(text.data + TIMESTAMP_BYTES, ".0123456789");
  long offset = 0;
  if (*read_offset(text.data + size, &offset) != '\0') return false;
  char *quoted = bytes_room(json, size + sizeof "\"Z\"");
  char *moment = packed_put(quoted, "\"", 1);
  packed_put(packed_put(moment, text.data, size), "Z\"", sizeof "Z\"");
  moment[DATE_BYTES] = 'T';
  if (offset != 0 && !shift(moment, -offset)) return false;
  json->size += size + strlen("\"Z\"");
  return true;
}

// Division and averages pad a numeric with zeros. Without them a double often holds it exactly, which spares its row
// the cost of keeping the spelling.
static struct span without_padding(struct span numeral) {
  size_t size = numeral.size;
  if (size <= EXACT_DIGITS || !memchr(numeral.data, '.', size) || memchr(numeral.data, 'e', size)) return numeral;
  while (numeral.data[size - 1] == '0')
    size--;
  if (numeral.data[size - 1] == '.') size--;
  return size <= EXACT_DIGITS ? (struct span){numeral.data, size} : numeral;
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
  } else if (kind == POSTGRES_INTEGER) {
    bytes_append(json, text.data, text.size);
  } else if (kind == POSTGRES_DECIMAL && is_json_number(text)) {
    struct span numeral = without_padding(text);
    bytes_append(json, numeral.data, numeral.size);
  } else if (kind == POSTGRES_JSON) {
    put_json(json, text);
  } else if (kind != POSTGRES_TIMESTAMP || !put_timestamp(json, text)) {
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
