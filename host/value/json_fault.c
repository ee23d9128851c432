#include "value/json_fault.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "value/json_rewrite.h"
#include "value/readable.h"

enum { END = -1 };

// Each check moves `at` past what it accepts, or stops at the fault and sets one of the two texts.
struct scan {
  const char *at;
  const char *end;
  const char *expected;
  const char *problem;
  bool is_lenient;
};

static bool check_value(struct scan *scan, int depth);

static int peek(const struct scan *scan) {
  return scan->at < scan->end ? (unsigned char)*scan->at : END;
}

static bool take_one_of(struct scan *scan, const char *allowed) {
  int next = peek(scan);
  if (next <= 0 || !strchr(allowed, next)) return false;
  scan->at++;
  return true;
}

static bool take_all_of(struct scan *scan, const char *allowed) {
  const char *start = scan->at;
  while (take_one_of(scan, allowed)) {
  }
  return scan->at > start;
}

static bool take_word(struct scan *scan, const char *word) {
  size_t size = strlen(word);
  if ((size_t)(scan->end - scan->at) < size || memcmp(scan->at, word, size) != 0) return false;
  scan->at += size;
  return true;
}

static void skip_space(struct scan *scan) {
  take_all_of(scan, " \t\r\n");
}

static bool take_mark(struct scan *scan, const char *mark) {
  skip_space(scan);
  return take_one_of(scan, mark);
}

static bool expect(struct scan *scan, const char *expected) {
  scan->expected = expected;
  return false;
}

static bool refuse(struct scan *scan, const char *at, const char *problem) {
  scan->at = at;
  scan->problem = problem;
  return false;
}

static bool check_escape(struct scan *scan) {
  const char *start = scan->at++;
  if (take_one_of(scan, "\"\\/bfnrt")) return true;
  bool is_half = false;
  size_t size = json_escape_size((struct span){start, scan->end - start}, &is_half);
  if (size <= 2) return refuse(scan, start, "an unknown escape");
  scan->at = start + size;
  return !is_half || scan->is_lenient || refuse(scan, start, "half a surrogate pair, which UTF-8 cannot hold,");
}

static bool check_character(struct scan *scan) {
  size_t size = readable_character_size((struct span){scan->at, (size_t)(scan->end - scan->at)});
  if (size == 0 && !scan->is_lenient) return refuse(scan, scan->at, "invalid UTF-8");
  scan->at += size > 0 ? size : 1;
  return true;
}

static bool check_string(struct scan *scan) {
  const char *start = scan->at - 1;
  for (int next = peek(scan); next != '"'; next = peek(scan)) {
    if (next == END || next == '\n') return refuse(scan, start, "a string that is never closed starts");
    if (next < ' ') return refuse(scan, scan->at, "a control character that is not escaped");
    if (!(next == '\\' ? check_escape(scan) : check_character(scan))) return false;
  }
  scan->at++;
  return true;
}

static bool check_number(struct scan *scan) {
  static const char digit[] = "0123456789";
  const char *start = scan->at;
  bool has_sign = take_one_of(scan, "-");
  if (!take_one_of(scan, "0") && !take_all_of(scan, digit)) return expect(scan, has_sign ? "a digit" : "a value");
  if (take_one_of(scan, digit)) return refuse(scan, start, "a number with a leading zero");
  if (take_one_of(scan, ".") && !take_all_of(scan, digit)) return expect(scan, "a digit");
  if (take_one_of(scan, "eE")) {
    take_one_of(scan, "+-");
    if (!take_all_of(scan, digit)) return expect(scan, "a digit");
  }
  bool fits = isfinite(json_read_double((struct span){start, scan->at - start}));
  return fits || refuse(scan, start, "a number too large for a double");
}

static bool check_array(struct scan *scan, int depth) {
  if (take_mark(scan, "]")) return true;
  do {
    if (!check_value(scan, depth)) return false;
  } while (take_mark(scan, ","));
  return take_mark(scan, "]") || expect(scan, "',' or ']'");
}

static bool check_object(struct scan *scan, int depth) {
  if (take_mark(scan, "}")) return true;
  do {
    if (!take_mark(scan, "\"")) return expect(scan, "a key in double quotes");
    if (!check_string(scan)) return false;
    if (!take_mark(scan, ":")) return expect(scan, "':'");
    if (!check_value(scan, depth)) return false;
  } while (take_mark(scan, ","));
  return take_mark(scan, "}") || expect(scan, "',' or '}'");
}

static bool check_value(struct scan *scan, int depth) {
  if (take_mark(scan, "{[")) {
    if (depth == JSON_MOST_DEPTH) return refuse(scan, scan->at - 1, "nesting more than 512 deep");
    return scan->at[-1] == '{' ? check_object(scan, depth + 1) : check_array(scan, depth + 1);
  }
  if (take_one_of(scan, "\"")) return check_string(scan);
  size_t non_number = scan->is_lenient ? json_non_number_size((struct span){scan->at, scan->end - scan->at}) : 0;
  scan->at += non_number;
  return non_number > 0 || take_word(scan, "true") || take_word(scan, "false") || take_word(scan, "null") ||
         check_number(scan);
}

static int put_problem(const struct scan *scan, char *message) {
  const size_t room = JSON_MOST_FAULT_BYTES;
  int found = peek(scan);
  if (scan->problem) return snprintf(message, room, "not valid JSON: %s", scan->problem);
  if (found == END) return snprintf(message, room, "not valid JSON: expected %s but the text ends", scan->expected);
  if (found < ' ' || found > '~')
    return snprintf(message, room, "not valid JSON: expected %s but found byte 0x%02x", scan->expected, found);
  return snprintf(message, room, "not valid JSON: expected %s but found '%c'", scan->expected, found);
}

void json_describe_fault(struct span text, enum json_strictness strictness, uint64_t first_line,
                         char message[JSON_MOST_FAULT_BYTES]) {
  struct scan scan = {.at = text.data, .end = text.data + text.size, .is_lenient = strictness == JSON_LENIENT};
  if (check_value(&scan, 0)) {
    skip_space(&scan);
    if (peek(&scan) == END) refuse(&scan, text.data, "a value too large to parse starts");
    if (peek(&scan) != END && scan.at[-1] == '\r')
      refuse(&scan, scan.at - 1, "a line that ends with CR alone, not LF or CRLF,");
    expect(&scan, "nothing after the value");
  }
  uint64_t line = first_line;
  size_t column = 1;
  for (const char *at = text.data; at < scan.at; at++) {
    line += *at == '\n';
    column = *at == '\n' ? 1 : column + ((*at & 0xc0) != 0x80);
  }
  int size = put_problem(&scan, message);
  if (memchr(text.data, '\n', text.size)) {
    (void)snprintf(message + size, JSON_MOST_FAULT_BYTES - size, " at line %" PRIu64 ", column %zu", line, column);
  } else {
    (void)snprintf(message + size, JSON_MOST_FAULT_BYTES - size, " at column %zu", column);
  }
}
