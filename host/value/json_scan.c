#include "value/json_scan.h"

#include "value/json_text.h"
#include "value/json_tokens.h"
#include "value/numeral.h"

enum { MOST_FOUND = 48 };

// A member that a path leads to or through.
struct found {
  const struct projection *step;
  struct span key;
  struct span value;
  int32_t inner_count; // of an object's: they follow it in the list
  bool is_kept;
};

struct scan {
  const char *end;
  struct known_key *keys;
  uint32_t key_count;
  bool met_escape;
  struct found *next;
  struct found found[MOST_FOUND];
};

// These go on as those of json_tokens.h do.

static inline __attribute__((always_inline)) const char *pass_string(struct scan *scan, const char *at) {
  for (at++; at && at < scan->end;) {
    int count = count_plain(at);
    at += count;
    if (count == SHORT_BYTES) continue;
    if (*at == '"') return at + 1;
    scan->met_escape = true;
    at = *at == '\\' ? pass_escape(at) : NULL;
  }
  return NULL;
}

static const char *pass_other(struct scan *scan, const char *at, int depth);

static inline __attribute__((always_inline)) const char *pass_value(struct scan *scan, const char *at, int depth) {
  return *at == '"' ? pass_string(scan, at) : pass_other(scan, at, depth);
}

// Passes a key and its colon.
static inline const char *pass_key(struct scan *scan, const char *at) {
  at = *at == '"' ? pass_string(scan, at) : NULL;
  if (at) at = pass_space(at, scan->end);
  return at && *at == ':' ? at + 1 : NULL;
}

static const char *pass_table(struct scan *scan, const char *at, int depth) {
  char closing = *at == '{' ? '}' : ']';
  at = pass_space(at + 1, scan->end);
  if (*at == closing) return at + 1;
  while (depth < MOST_SCANNED_DEPTH && at < scan->end) {
    if (closing == '}') at = pass_key(scan, at);
    if (at) at = pass_value(scan, pass_space(at, scan->end), depth + 1);
    if (!at) break;
    at = pass_space(at, scan->end);
    if (*at != ',') return *at == closing ? at + 1 : NULL;
    at = pass_space(at + 1, scan->end);
  }
  return NULL;
}

static const char *pass_other(struct scan *scan, const char *at, int depth) {
  if (at >= scan->end) return NULL;
  if ((uint8_t)*at <= '9') return pass_number(at, scan->end, &(bool){false});
  if (*at == '{' || *at == '[') return pass_table(scan, at, depth);
  if (memcmp(at, "true", 4) == 0 || memcmp(at, "null", 4) == 0) return at + 4;
  return memcmp(at, "false", 5) == 0 ? at + 5 : NULL;
}

static inline bool is_known(const struct known_key *known, const struct projection *parent, const char *at) {
  uint64_t differences = (uintptr_t)known->parent ^ (uintptr_t)parent;
#pragma GCC unroll 3
  for (int word = 0; word < JSON_SCAN_KEY_WORDS; word++) {
    differences |=
        (packed_word_at(at + word * sizeof(uint64_t), sizeof(uint64_t)) ^ known->words[word]) & known->masks[word];
  }
  return differences == 0;
}

// Reads a key into `known`, which can later recognise it only if it is short. False unless a colon follows it at once.
static bool learn_key(struct scan *scan, struct known_key *known, const struct projection *parent, const char *at) {
  scan->met_escape = false;
  const char *end = *at == '"' ? pass_string(scan, at) : NULL;
  if (!end || scan->met_escape || *end != ':') return false;
  known->size = end + 1 - at;
  known->step = projection_find(parent, (struct span){at + 1, end - at - 2});
  known->parent = known->size <= sizeof known->words ? parent : NULL;
  static const char ones_then_zeros[2 * sizeof known->masks] = {[0 ... sizeof known->masks - 1] = -1};
  if (known->parent) memcpy(known->masks, ones_then_zeros + sizeof known->masks - known->size, sizeof known->masks);
  memcpy(known->words, at, sizeof known->words);
  return true;
}

static const char *scan_object(struct scan *scan, const char *at, const struct projection *parent, int depth);

// `first` is the first member that has been found in the same object.
static inline const char *scan_member(struct scan *scan, const char *at, const struct found *first, struct span key,
                                      const struct projection *step, int depth) {
  for (const struct found *earlier = first; earlier < scan->next; earlier += 1 + earlier->inner_count) {
    if (earlier->step == step) return NULL;
  }
  if (scan->next == scan->found + MOST_FOUND || *at == '[' || (*at == '{' && step->is_whole)) return NULL;
  struct found *found = scan->next++;
  scan->met_escape = false;
  const char *end = *at == '{' ? scan_object(scan, at, step, depth + 1) : pass_value(scan, at, depth + 1);
  if (!end || (step->is_whole && scan->met_escape)) return NULL;
  *found = (struct found){step, key, {at, end - at}, (int32_t)(scan->next - found - 1), step->is_whole};
  for (const struct found *inner = found + 1; inner < scan->next; inner++) {
    found->is_kept |= inner->is_kept;
  }
  return end;
}

static const char *scan_object(struct scan *scan, const char *at, const struct projection *parent, int depth) {
  const struct found *first = scan->next;
  at = pass_space(at + 1, scan->end);
  if (*at == '}') return at + 1;
  while (depth < MOST_SCANNED_DEPTH && at < scan->end) {
    struct known_key *known = &scan->keys[scan->key_count++ % JSON_SCAN_KNOWN_KEYS];
    if (!is_known(known, parent, at) && !learn_key(scan, known, parent, at)) break;
    struct span key = {at + 1, known->size - (sizeof "\"\":" - 1)};
    at = pass_space(at + known->size, scan->end);
    if (known->step) {
      at = scan_member(scan, at, first, key, known->step, depth);
    } else {
      // Outside arrays, the keys of an object that is not wanted are as easy to foresee as any.
      static const struct projection nothing;
      at = *at == '{' ? scan_object(scan, at, &nothing, depth + 1) : pass_value(scan, at, depth + 1);
    }
    if (!at) break;
    at = pass_space(at, scan->end);
    if (*at != ',') return *at == '}' ? at + 1 : NULL;
    at = pass_space(at + 1, scan->end);
  }
  return NULL;
}

// Both the text and the output have room to spare, and a copy of fixed size takes no call.
static inline char *put_padded(char *to, struct span text) {
  if (text.size > SHORT_BYTES) return packed_put(to, text.data, text.size);
  memcpy(to, text.data, SHORT_BYTES);
  return to + text.size;
}

static char *put_object(char *start, const struct found *first, const struct found *end) {
  char *layout = start + 1 + sizeof(uint32_t);
  char *to = layout;
  for (const struct found *found = first; found < end; found += 1 + found->inner_count) {
    if (found->is_kept)
      to = put_padded(packed_put_key_size(to, found->key.size, *found->value.data == 'n'), found->key);
  }
  *start = PACKED_OBJECT;
  packed_put_count(start + 1, to - layout);
  for (const struct found *found = first; found < end; found += 1 + found->inner_count) {
    char initial = *found->value.data;
    if (!found->is_kept || initial == 'n') continue;
    if (initial == '"') {
      *to = PACKED_STRING;
      struct span text = {found->value.data + 1, found->value.size - 2};
      to = put_padded(packed_put_size(to + 1, text.size), text);
    } else if (initial <= '9') {
      to = numeral_pack_padded(to, found->value);
    } else if (initial == '{') {
      to = put_object(to, found + 1, found + 1 + found->inner_count);
    } else {
      *to++ = initial == 't' ? PACKED_TRUE : PACKED_FALSE;
    }
  }
  return to;
}

bool json_scan(struct json_scanner *scanner, const struct projection *projection, struct span text, struct bytes *out) {
  struct scan scan;
  scan.end = text.data + text.size;
  scan.keys = scanner->keys;
  scan.key_count = 0;
  scan.next = scan.found;
  const char *at = pass_space(text.data, scan.end);
  at = *at == '{' ? scan_object(&scan, at, projection, 0) : NULL;
  if (!at || pass_space(at, scan.end) != scan.end) return false;
  size_t most_growth = (scan.next - scan.found + 1) * (NUMERAL_MOST_EXTRA_BYTES + PACKED_MOST_SIZE_BYTES);
  char *start = bytes_room(out, text.size + most_growth + SHORT_BYTES);
  out->size = put_object(start, scan.found, scan.next) - out->data;
  return true;
}
