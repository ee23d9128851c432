// The access logs of Apache and nginx, common and combined:
//
//   [prefix] ip ident user [time] "request" status bytes ["referrer" "agent" [more]]
#include <arpa/inet.h>
#include <ctype.h>
#include <stdlib.h>

#include "format/framer.h"
#include "format/margins.h"
#include "format/parsing.h"

// Servers write \" and \\, and \xHH for other bytes. If those are not UTF-8, the escapes say more than U+FFFD would.
static struct span unescape(struct flat *flat, struct span text) {
  if (!memchr(text.data, '\\', text.size)) return text;
  char *to = flat_text_start(flat);
  for (struct span rest = text; rest.size > 0;) {
    const unsigned char *next = (const unsigned char *)rest.data;
    bool is_byte = span_starts_with(rest, "\\x") && rest.size >= 4 && isxdigit(next[2]) && isxdigit(next[3]);
    bool is_literal = span_starts_with(rest, "\\\"") || span_starts_with(rest, "\\\\");
    *to++ = (char)(is_byte ? strtol((char[]){rest.data[2], rest.data[3], 0}, NULL, 16) : next[is_literal]);
    rest = span_from(rest, is_byte ? 4 : 1 + is_literal);
  }
  return json_is_utf8(span_between(flat_text_start(flat), to)) ? flat_keep_text(flat, to) : text;
}

static bool is_virtual_host(struct span word, struct span rest) {
  const char *colon = memchr(word.data, ':', word.size);
  return colon && colon == memrchr(word.data, ':', word.size) && !span_starts_with(rest, "- ") &&
         memchr(rest.data, ' ', rest.size) != memrchr(rest.data, ' ', rest.size);
}

static bool is_address(struct span word) {
  char text[INET6_ADDRSTRLEN] = {0};
  struct in6_addr address;
  word.size -= word.size > 0 && word.data[word.size - 1] == ',';
  if (word.size >= sizeof text) return false;
  memcpy(text, word.data, word.size);
  return inet_pton(AF_INET, text, &address) == 1 || inet_pton(AF_INET6, text, &address) == 1;
}

// A server's name, or the prefix of syslog or Docker, may stand before the client. The first address counts, and none
// is looked for in a line that begins as usual, because a user's name is the client's to choose.
static struct span without_prefix(struct span head) {
  struct span rest = head;
  struct span first = take_until(&rest, ' ');
  if (span_starts_with(rest, "- ")) return head;
  for (struct span from = head, next = head; memchr(next.data, ' ', next.size); from = next) {
    if (is_address(take_until(&next, ' ')) && memchr(next.data, ' ', next.size)) return from;
  }
  return is_virtual_host(first, rest) ? rest : head;
}

// What stands before the time. A user's name may have spaces, and a proxy may list several addresses.
static bool add_client(struct flat *flat, struct span head) {
  head = without_prefix(head);
  struct span ip = take_until(&head, ' ');
  while (ip.size > 0 && ip.data[ip.size - 1] == ',' && head.size > 0) {
    ip.size += 1 + take_until(&head, ' ').size;
  }
  take_until(&head, ' ');
  flat_add_logged(flat, "ip", ip, FLAT_TEXT);
  flat_add_logged(flat, "user", span_equals(head, span_of_string("\"\"")) ? (struct span){0} : head, FLAT_TEXT);
  return ip.size > 0 && head.size > 0;
}

// A client may send anything. What is no request line is given whole, as the path.
static void add_request(struct flat *flat, struct span request) {
  struct span method = {request.data, 0};
  while (method.size < request.size && request.data[method.size] >= '-' && request.data[method.size] <= '_') {
    method.size++;
  }
  struct span path = span_from(request, method.size);
  struct span protocol = {0};
  if (method.size == 0 || !take_byte(&path, ' ')) {
    path = request;
    method.size = 0;
  }
  const char *space = method.size > 0 ? memrchr(path.data, ' ', path.size) : NULL;
  if (space && span_starts_with(span_from(path, space + 1 - path.data), "HTTP/")) {
    protocol = span_from(path, space + 1 - path.data);
    path.size = space - path.data;
  }
  flat_add_logged(flat, "method", method, FLAT_TEXT);
  flat_add_logged(flat, "path", unescape(flat, path), FLAT_TEXT);
  flat_add_logged(flat, "protocol", protocol, FLAT_TEXT);
}

static bool add_count(struct flat *flat, const char *name, struct span *text) {
  if (!take_byte(text, ' ')) return false;
  struct span digits = take_digits(text);
  flat_add_logged(flat, name, digits, FLAT_CELL);
  return (digits.size > 0 || take_byte(text, '-')) && (text->size == 0 || *text->data == ' ');
}

// False if it begins and is cut short.
static bool add_header(struct flat *flat, const char *name, struct span *text) {
  struct span value = {text->data, 0};
  *text = without_indent(*text);
  bool is_sound = take_quoted(text, &value) || !span_starts_with(*text, "\"");
  flat_add_logged(flat, name, unescape(flat, value), FLAT_TEXT);
  return is_sound;
}

static bool fail(struct parsing *parsing, const char *expected) {
  return parsing_fail(parsing, "not a line of an access log: expected %s", expected);
}

static bool parse(struct parsing *parsing, struct span text) {
  struct flat *flat = &parsing->flat;
  text = without_margins(parsing_begin_flat(parsing, text));
  // The name of a user is the client's to choose, but a server escapes any quote in it.
  const char *time_end = text.data;
  while ((time_end = memchr(time_end, ']', text.data + text.size - time_end)) &&
         !span_starts_with(span_from(text, time_end - text.data), "] \"")) {
    time_end++;
  }
  const char *time = time_end ? memrchr(text.data, '[', time_end - text.data) : NULL;
  if (!time) return fail(parsing, "a [time] before a \"request\"");
  if (!add_client(flat, without_margins(span_between(text.data, time)))) {
    return fail(parsing, "an address and two names before the time");
  }
  flat_add_logged(flat, "time", span_between(time + 1, time_end), FLAT_TEXT);
  text = span_from(text, time_end + 2 - text.data);
  struct span request;
  if (!take_quoted(&text, &request)) return fail(parsing, "a quote after the request");
  add_request(flat, request);
  if (!add_count(flat, "status", &text)) return fail(parsing, "a status after the request");
  if (!add_count(flat, "bytes", &text)) return fail(parsing, "a size after the status");
  return (add_header(flat, "referrer", &text) && add_header(flat, "agent", &text)) || fail(parsing, "a closing quote");
}

const struct format_kind FORMAT_ACCESS = {
    .name = "access",
    .frame = framer_frame_line,
    .can_resume = framer_always_resumes,
    .fits = parse,
    .parse = parse,
    .access = &FLAT_ACCESS,
};
