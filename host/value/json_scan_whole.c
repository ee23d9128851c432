// An object's layout stands before its values, but is known only at its end. Most objects have the layout of the last
// one in their place, so the values are written after a gap of that size, and the keys are only compared with it. From
// the first key that differs, the keys are gathered aside, and at the end the values are moved.
#include "value/json_scan.h"
#include "value/json_tokens.h"
#include "value/numeral.h"

enum {
  // "1," becomes nine bytes.
  MOST_GROWTH = 5,
  HEAD_BYTES = 1 + sizeof(uint32_t),
  // The size of a longer key takes more than one byte.
  MOST_KEY_BYTES = PACKED_LONG_SIZE / 2 - 1,
  // What a last key or value may write, if it runs on past the text.
  MARGIN_BYTES = 2 * MOST_NUMERAL_BYTES,
};

struct scan {
  const char *end;
  struct json_whole_scanner *scanner;
  size_t spare;      // how much more room the gaps may take
  char *next_layout; // after those of the objects that are open
  bool is_canonical;
};

// A place in the text and in the output. Each `put_` function takes that of a value's start, and gives that of its end.
struct cursor {
  const char *at; // NULL if the text is declined
  char *to;
};

static const struct cursor DECLINED = {0};

static inline const char *skip_space(struct scan *scan, const char *at) {
  if (__builtin_expect((uint8_t)*at > ' ', true)) return at;
  const char *after = pass_space(at, scan->end);
  scan->is_canonical &= after == at;
  return after;
}

static char *put_code_point(char *to, unsigned code) {
  if (code >= 0x800) *to++ = (char)(0xe0 | code >> 12);
  if (code >= 0x80) *to++ = (char)(code >= 0x800 ? 0x80 | (code >> 6 & 0x3f) : 0xc0 | code >> 6);
  *to = (char)(code >= 0x80 ? 0x80 | (code & 0x3f) : code);
  return to + 1;
}

static struct cursor put_escape(const char *at, char *to) {
  static const char meanings[] = {
      ['"'] = '"', ['\\'] = '\\', ['/'] = '/', ['b'] = '\b', ['f'] = '\f', ['n'] = '\n', ['r'] = '\r', ['t'] = '\t'};
  const char *end = *at == '\\' ? pass_escape(at) : NULL;
  if (!end) return DECLINED;
  if (at[1] != 'u') {
    *to = meanings[(uint8_t)at[1]];
    return (struct cursor){end, to + 1};
  }
  unsigned code = 0;
  for (at += 2; at < end; at++) {
    code = code * 16 + (*at <= '9' ? *at - '0' : (*at | ' ') - 'a' + 10);
  }
  return (struct cursor){end, put_code_point(to, code)};
}

static struct cursor put_long_text(struct scan *scan, const char *at, char *to) {
  char *start = to + 1;
  for (at++, to = start;;) {
    if (at >= scan->end) return DECLINED;
    memcpy(to, at, SHORT_BYTES);
    int count = count_plain(at);
    at += count;
    to += count;
    if (*at == '"') break;
    if (count == SHORT_BYTES) continue;
    struct cursor after = put_escape(at, to);
    if (!after.at) return DECLINED;
    scan->is_canonical &= at[1] != 'u' && at[1] != '/';
    at = after.at;
    to = after.to;
  }
  size_t size = to - start;
  if (size >= PACKED_LONG_SIZE) to = (char *)memmove(start + sizeof(uint32_t), start, size) + size;
  packed_put_size(start - 1, size);
  return (struct cursor){at + 1, to};
}

// A string's size and bytes.
static inline __attribute__((always_inline)) struct cursor put_text(struct scan *scan, const char *at, char *to) {
  size_t size = count_plain(at + 1);
  memcpy(to + 1, at + 1, SHORT_BYTES);
  *to = (char)size;
  return at[1 + size] == '"' ? (struct cursor){at + size + 2, to + size + 1} : put_long_text(scan, at, to);
}

static struct cursor put_array(struct scan *scan, const char *at, char *start, int depth, const char *name);
static struct cursor put_object(struct scan *scan, const char *at, char *start, int depth, const char *name);

static inline struct cursor put_word(const char *at, char *to, const char *word, enum packed_tag tag) {
  *to = (char)tag;
  return memcmp(at, word, strlen(word)) == 0 ? (struct cursor){at + strlen(word), to + 1} : DECLINED;
}

static struct cursor put_scalar(struct scan *scan, const char *at, char *to) {
  if (*at == 't') return put_word(at, to, "true", PACKED_TRUE);
  if (*at == 'f') return put_word(at, to, "false", PACKED_FALSE);
  if (*at == 'n') return put_word(at, to, "null", PACKED_NULL);
  const char *after = pass_number(at, scan->end, &scan->is_canonical);
  return after ? (struct cursor){after, numeral_pack_padded(to, (struct span){at, after - at})} : DECLINED;
}

// `name` is the text of the innermost key.
static inline __attribute__((always_inline)) struct cursor put_value(struct scan *scan, const char *at, char *to,
                                                                     int depth, const char *name) {
  *to = PACKED_STRING;
  if (*at == '"') return put_text(scan, at, to + 1);
  if (*at == '{') return put_object(scan, at, to, depth + 1, name);
  return *at == '[' ? put_array(scan, at, to, depth + 1, name) : put_scalar(scan, at, to);
}

static struct cursor put_array(struct scan *scan, const char *at, char *start, int depth, const char *name) {
  if (depth > MOST_SCANNED_DEPTH) return DECLINED;
  struct cursor next = {skip_space(scan, at + 1), start + HEAD_BYTES};
  size_t count = 0;
  for (bool goes_on = *next.at != ']'; goes_on; count++) {
    next = next.at < scan->end ? put_value(scan, next.at, next.to, depth, name) : DECLINED;
    if (!next.at) return DECLINED;
    next.at = skip_space(scan, next.at);
    goes_on = *next.at == ',';
    if (goes_on) next.at = skip_space(scan, next.at + 1);
  }
  *start = PACKED_ARRAY;
  packed_put_count(start + 1, count);
  return *next.at == ']' ? (struct cursor){next.at + 1, next.to} : DECLINED;
}

// Takes a key with no escape, and its colon.
static inline struct cursor put_key(struct scan *scan, const char *at, char *to) {
  struct cursor next = put_text(scan, at, to);
  if (!next.at || next.at - at - 2 != next.to - to - 1 || next.to - to - 1 > MOST_KEY_BYTES) return DECLINED;
  next.at = skip_space(scan, next.at);
  return *next.at == ':' ? (struct cursor){next.at + 1, next.to} : DECLINED;
}

static bool has_key_twice(struct json_whole_scanner *scanner, struct span layout) {
  uint64_t hash = keys_hash(layout);
  uint64_t *known = &scanner->distinct[hash % JSON_SCAN_DISTINCT_LAYOUTS];
  if (*known == hash) return false;
  struct span key;
  bool is_null = false;
  size_t count = 0;
  for (struct span rest = layout; packed_take_key(&rest, &key, &is_null);) {
    count++;
  }
  for (keys_reset(&scanner->keys, count); packed_take_key(&layout, &key, &is_null); keys_add(&scanner->keys, key)) {
    if (keys_find(&scanner->keys, key) != KEYS_ABSENT) return true;
  }
  *known = hash;
  return false;
}

// Takes the members whose keys are the first of `layout`, and moves that past them. It stops before a key, or after the
// last value.
static inline struct cursor put_expected(struct scan *scan, struct cursor next, int depth, struct span *layout) {
  while (layout->size > 0 && next.at < scan->end) {
    const char *key = next.at;
    size_t size = (uint8_t)*layout->data / 2;
    bool is_null = *layout->data & 1;
    bool is_same = size <= SHORT_BYTES
                       ? count_same(key + 1, layout->data + 1) >= size
                       : (ptrdiff_t)size < scan->end - key && memcmp(key + 1, layout->data + 1, size) == 0;
    if (!is_same || *key != '"' || !starts_with_pair(key + 1 + size, "\":")) break;
    const char *value = skip_space(scan, key + size + 3);
    if (is_null != (*value == 'n')) break;
    *layout = span_from(*layout, 1 + size);
    next = put_value(scan, value, next.to, depth, key);
    if (!next.at) break;
    next = (struct cursor){skip_space(scan, next.at), next.to - is_null};
    if (*next.at != ',') return *next.at == '}' ? next : DECLINED;
    next.at = skip_space(scan, next.at + 1);
    if (*next.at != '"') return DECLINED;
  }
  return next;
}

// Takes the other members. Their keys go to `next_layout`, which it moves past them.
static struct cursor put_unexpected(struct scan *scan, struct cursor next, int depth) {
  while (*next.at == '"' && next.at < scan->end) {
    const char *key = next.at;
    char *layout = scan->next_layout;
    struct cursor after = put_key(scan, key, layout);
    if (!after.at) break;
    const char *value = skip_space(scan, after.at);
    bool is_null = *value == 'n';
    scan->next_layout = after.to;
    packed_put_key_size(layout, after.to - layout - 1, is_null);
    next = put_value(scan, value, next.to, depth, key);
    if (!next.at) break;
    next = (struct cursor){skip_space(scan, next.at), next.to - is_null};
    if (*next.at != ',') return *next.at == '}' ? next : DECLINED;
    next.at = skip_space(scan, next.at + 1);
  }
  return DECLINED;
}

static struct cursor put_object(struct scan *scan, const char *at, char *start, int depth, const char *name) {
  if (depth > MOST_SCANNED_DEPTH) return DECLINED;
  // By depth, so that no inner object changes it meanwhile.
  int row = depth <= JSON_SCAN_EXPECTING_DEPTH ? depth : 0;
  struct expected_layout *expected =
      &scan->scanner->expected[row][(uint8_t)(name[1] + name[2]) % JSON_SCAN_EXPECTED_AT_EACH_DEPTH];
  struct span layout = {expected->bytes, expected->size <= scan->spare ? expected->size : 0};
  size_t gap = layout.size;
  struct span unmet = layout;
  char *values = start + HEAD_BYTES + gap;
  scan->spare -= gap;
  struct cursor next = put_expected(scan, (struct cursor){skip_space(scan, at + 1), values}, depth, &unmet);
  if (next.at && (*next.at != '}' || unmet.size > 0)) {
    char *gathered = scan->next_layout;
    scan->next_layout = packed_put(gathered, layout.data, gap - unmet.size);
    if (*next.at != '}') next = put_unexpected(scan, next, depth);
    layout = (struct span){gathered, scan->next_layout - gathered};
    scan->next_layout = gathered;
    if (!next.at || has_key_twice(scan->scanner, layout)) return DECLINED;
    next.to = (char *)memmove(start + HEAD_BYTES + layout.size, values, next.to - values) + (next.to - values);
    if (row > 0 && layout.size <= JSON_SCAN_EXPECTED_BYTES) {
      expected->size = packed_put(expected->bytes, layout.data, layout.size) - expected->bytes;
    }
  }
  if (!next.at) return DECLINED;
  scan->spare += gap;
  *start = PACKED_OBJECT;
  packed_put(packed_put_count(start + 1, layout.size), layout.data, layout.size);
  return (struct cursor){next.at + 1, next.to};
}

bool json_scan_whole(struct json_whole_scanner *scanner, struct span text, struct bytes *out, bool *is_canonical) {
  // The layouts wait beyond all that the values and the gaps can take.
  size_t values_room = text.size * (MOST_GROWTH + 1) + MARGIN_BYTES;
  char *start = bytes_room(out, values_room + text.size + MARGIN_BYTES);
  struct scan scan = {text.data + text.size, scanner, text.size, start + values_room, true};
  struct cursor next = put_value(&scan, skip_space(&scan, text.data), start, 0, "root");
  if (!next.at || skip_space(&scan, next.at) != scan.end) return false;
  out->size = next.to - out->data;
  *is_canonical = scan.is_canonical;
  return true;
}
