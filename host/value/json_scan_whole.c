// An object's layout stands before its values, but is known only at its end. So the keys are gathered aside, and the
// values are written after a gap of the size that the last such layout had. If that was wrong, they are moved.
#include "value/json_scan.h"
#include "value/json_tokens.h"
#include "value/numeral.h"

enum {
  // "1," becomes nine bytes.
  MOST_GROWTH = 5,
  HEAD_BYTES = 1 + sizeof(uint32_t),
  // The size of a longer key takes more than one byte.
  MOST_KEY_BYTES = PACKED_LONG_SIZE / 2 - 1,
  MOST_LAYOUTS_BYTES = 16 << 10,
};

struct scan {
  const char *end;
  struct json_whole_scanner *scanner;
  size_t spare;      // how much more room the gaps may take
  char *next_layout; // after those of the objects that are open
  char layouts[MOST_LAYOUTS_BYTES + MOST_KEY_BYTES + 2 * SHORT_BYTES];
};

// A place in the text and in the output. Each `put_` function takes that of a value's start, and gives that of its end.
struct cursor {
  const char *at; // NULL if the text is declined
  char *to;
};

static const struct cursor DECLINED = {0};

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

static inline __attribute__((always_inline)) struct cursor put_string(const char *at, char *to, const char *end) {
  char *start = to + 2;
  *to = PACKED_STRING;
  for (at++, to = start;;) {
    if (at >= end) return DECLINED;
    memcpy(to, at, SHORT_BYTES);
    int count = count_plain(at);
    at += count;
    to += count;
    if (*at == '"') break;
    if (count == SHORT_BYTES) continue;
    struct cursor after = put_escape(at, to);
    if (!after.at) return DECLINED;
    at = after.at;
    to = after.to;
  }
  size_t size = to - start;
  if (size >= PACKED_LONG_SIZE) to = (char *)memmove(start + sizeof(uint32_t), start, size) + size;
  packed_put_size(start - 1, size);
  return (struct cursor){at + 1, to};
}

static struct cursor put_table(struct scan *scan, const char *at, char *to, int depth, uint64_t keys_before);

static inline struct cursor put_word(const char *at, char *to, const char *word, enum packed_tag tag) {
  *to = (char)tag;
  return memcmp(at, word, strlen(word)) == 0 ? (struct cursor){at + strlen(word), to + 1} : DECLINED;
}

// `keys_before` is a hash of those that lead to the value.
static inline __attribute__((always_inline)) struct cursor put_value(struct scan *scan, const char *at, char *to,
                                                                     int depth, uint64_t keys_before) {
  if (*at == '"') return put_string(at, to, scan->end);
  if (at >= scan->end) return DECLINED;
  if ((uint8_t)*at <= '9') {
    const char *end = pass_number(at, scan->end);
    return end ? (struct cursor){end, numeral_pack_padded(to, (struct span){at, end - at})} : DECLINED;
  }
  if (*at == '{' || *at == '[') return put_table(scan, at, to, depth + 1, keys_before);
  if (*at == 't') return put_word(at, to, "true", PACKED_TRUE);
  return *at == 'f' ? put_word(at, to, "false", PACKED_FALSE) : put_word(at, to, "null", PACKED_NULL);
}

static inline struct cursor put_array(struct scan *scan, const char *at, char *start, int depth, uint64_t keys_before) {
  struct cursor next = {pass_space(at + 1, scan->end), start + HEAD_BYTES};
  size_t count = 0;
  for (bool goes_on = *next.at != ']'; goes_on; count++) {
    next = put_value(scan, next.at, next.to, depth, keys_before);
    if (!next.at) return DECLINED;
    next.at = pass_space(next.at, scan->end);
    goes_on = *next.at == ',';
    if (goes_on) next.at = pass_space(next.at + 1, scan->end);
  }
  *start = PACKED_ARRAY;
  packed_put_count(start + 1, count);
  return *next.at == ']' ? (struct cursor){next.at + 1, next.to} : DECLINED;
}

// Copies a key that has no escape, and gives it. It has no data if it is declined.
static inline struct span copy_key(const char *at, char *to, const char *end) {
  if (*at++ != '"') return (struct span){0};
  for (size_t size = 0; size < MOST_KEY_BYTES && at + size < end;) {
    memcpy(to + size, at + size, SHORT_BYTES);
    int count = count_plain(at + size);
    size += count;
    if (at[size] == '"' && size <= MOST_KEY_BYTES) return (struct span){at, size};
    if (count < SHORT_BYTES) break;
  }
  return (struct span){0};
}

static bool has_key_twice(struct keys *keys, struct span layout) {
  struct span key;
  bool is_null = false;
  size_t count = 0;
  for (struct span rest = layout; packed_take_key(&rest, &key, &is_null);) {
    count++;
  }
  for (keys_reset(keys, count); packed_take_key(&layout, &key, &is_null); keys_add(keys, key)) {
    if (keys_find(keys, key) != KEYS_ABSENT) return true;
  }
  return false;
}

static inline struct cursor put_object(struct scan *scan, const char *at, char *start, int depth,
                                       uint64_t keys_before) {
  uint16_t *last_size = &scan->scanner->layout_sizes[keys_before % JSON_SCAN_GUESSES];
  size_t gap = *last_size <= scan->spare ? *last_size : 0;
  scan->spare -= gap;
  char *layout = scan->next_layout;
  char *layout_end = layout;
  char *values = start + HEAD_BYTES + gap;
  uint64_t hash = keys_layout_seed;
  struct cursor next = {pass_space(at + 1, scan->end), values};
  for (bool goes_on = *next.at != '}'; goes_on;) {
    if (layout_end >= scan->layouts + MOST_LAYOUTS_BYTES) return DECLINED;
    struct span key = copy_key(next.at, layout_end + 1, scan->end);
    if (!key.data) return DECLINED;
    hash = keys_hash_next(hash, key);
    at = pass_space(key.data + key.size + 1, scan->end);
    if (*at != ':') return DECLINED;
    at = pass_space(at + 1, scan->end);
    bool is_null = *at == 'n';
    scan->next_layout = layout_end = packed_put_key_size(layout_end, key.size, is_null) + key.size;
    next = put_value(scan, at, next.to, depth, hash);
    if (!next.at) return DECLINED;
    next = (struct cursor){pass_space(next.at, scan->end), next.to - is_null};
    goes_on = *next.at == ',';
    if (goes_on) next.at = pass_space(next.at + 1, scan->end);
  }
  size_t size = layout_end - layout;
  uint64_t *known = &scan->scanner->distinct.hashes[hash % KEYS_KNOWN_LAYOUTS];
  if (*next.at != '}' || (*known != hash && has_key_twice(&scan->scanner->keys, (struct span){layout, size}))) {
    return DECLINED;
  }
  *known = hash;
  *last_size = (uint16_t)size;
  scan->next_layout = layout;
  scan->spare += gap;
  if (size != gap) memmove(start + HEAD_BYTES + size, values, next.to - values);
  *start = PACKED_OBJECT;
  packed_put(packed_put_count(start + 1, size), layout, size);
  return (struct cursor){next.at + 1, next.to + size - gap};
}

static struct cursor put_table(struct scan *scan, const char *at, char *to, int depth, uint64_t keys_before) {
  if (depth > MOST_SCANNED_DEPTH) return DECLINED;
  return *at == '{' ? put_object(scan, at, to, depth, keys_before) : put_array(scan, at, to, depth, keys_before);
}

bool json_scan_whole(struct json_whole_scanner *scanner, struct span text, struct bytes *out) {
  struct scan scan;
  scan.end = text.data + text.size;
  scan.scanner = scanner;
  scan.spare = text.size;
  scan.next_layout = scan.layouts;
  // Besides the gaps, a last value may run on past the text.
  char *start = bytes_room(out, text.size * MOST_GROWTH + scan.spare + 2 * (size_t)MOST_NUMERAL_BYTES);
  struct cursor next = put_value(&scan, pass_space(text.data, scan.end), start, 0, 0);
  if (!next.at || pass_space(next.at, scan.end) != scan.end) return false;
  out->size = next.to - out->data;
  return true;
}
