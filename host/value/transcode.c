#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "value/json_output.h"
#include "value/transcode_ffi.h"

// From "Serialization Format Specification" in LuaJIT's manual.
enum serial_tag {
  SERIAL_FALSE = 0x01,
  SERIAL_TRUE = 0x02,
  SERIAL_NULL = 0x03,
  SERIAL_INT = 0x06,
  SERIAL_NUMBER = 0x07,
  SERIAL_EMPTY = 0x08,
  SERIAL_HASH = 0x09,
  SERIAL_LIST = 0x0c, // its count takes in the unused index 0
  SERIAL_METATABLE = 0x0e,
  SERIAL_INT64 = 0x10,
  SERIAL_UINT64 = 0x11,
  SERIAL_STRING = 0x20, // plus its size
};

enum { NO_METATABLE = -1, ARRAY_METATABLE = 0, MOST_SEARCHED_KEYS = 256, SHORT_BYTES = 32, MOST_BYTES = 64 << 20 };

// A table's children are adjacent, so that they can be written in any order. For a hash, keys and values alternate.
struct node {
  uint32_t tag;
  int32_t metatable;
  union {
    struct span text;
    uint64_t bits;
    double number;
    struct {
      uint32_t first;
      uint32_t count;
    };
  };
};

struct known_key {
  struct span text;
  uint32_t label_start; // of the key as it is written, with its colon
  uint32_t label_size;
  bool is_null;
  // Tables that were made alike list their keys alike, so where it was last time is the first guess.
  uint32_t position;
};

struct known_shape {
  size_t first_key;
  size_t key_count;
  size_t most_bytes; // for its labels and nulls; MOST_BYTES if it is not taken
};

struct transcoder {
  struct bytes shapes;
  struct bytes keys;
  struct bytes labels;
  struct bytes nodes;
  struct bytes members;
  struct bytes out;
  struct span rest;
  bool knows_all;
  size_t most_bytes; // of output; nothing grows more than an escaped byte does, but for what shapes add
};

struct transcoder *transcoder_new(void) {
  return memory_new(sizeof(struct transcoder));
}

static char *put_label(char *to, struct span key) {
  to = put_string(to, key);
  if (to) *to++ = ':';
  return to;
}

void transcoder_add_shape(struct transcoder *transcoder, const char *layout, size_t size) {
  struct known_shape shape = {.first_key = transcoder->keys.size / sizeof(struct known_key)};
  struct known_key key = {0};
  for (struct span rest = {layout, size}; packed_take_key(&rest, &key.text, &key.is_null); shape.key_count++) {
    char *start = bytes_reserve(&transcoder->labels, most_string_bytes(key.text.size) + SHORT_BYTES);
    char *end = put_label(start, key.text);
    if (!end || shape.key_count == MOST_SEARCHED_KEYS) {
      shape.most_bytes = MOST_BYTES;
      break;
    }
    key.label_start = (uint32_t)transcoder->labels.size;
    key.label_size = (uint32_t)(end - start);
    transcoder->labels.size += key.label_size;
    shape.most_bytes += key.label_size + sizeof "null";
    bytes_append(&transcoder->keys, &key, sizeof key);
  }
  bytes_append(&transcoder->shapes, &shape, sizeof shape);
}

void transcoder_free(struct transcoder *transcoder) {
  bytes_free(&transcoder->shapes);
  bytes_free(&transcoder->keys);
  bytes_free(&transcoder->labels);
  bytes_free(&transcoder->nodes);
  bytes_free(&transcoder->members);
  bytes_free(&transcoder->out);
  free(transcoder);
}

static inline struct node *node_at(const struct transcoder *transcoder, size_t number) {
  return (struct node *)transcoder->nodes.data + number;
}

static const struct known_shape *shape_of(const struct transcoder *transcoder, const struct node *table) {
  return (const struct known_shape *)transcoder->shapes.data + table->metatable - 1;
}

static inline bool take_number(struct span *rest, uint32_t *number) {
  enum { TWO_BYTES = 0xe0, FIVE_BYTES = 0xff };
  uint8_t first = 0;
  uint8_t second = 0;
  if (!packed_take(rest, &first, 1)) return false;
  *number = first;
  if (first < TWO_BYTES) return true;
  if (first == FIVE_BYTES) return packed_take_count(rest, number);
  if (!packed_take(rest, &second, 1)) return false;
  *number = ((first - TWO_BYTES) << 8) + second + TWO_BYTES;
  return true;
}

static bool read_nodes(struct transcoder *transcoder, size_t count);

static bool read_table(struct transcoder *transcoder, struct node *node) {
  struct span *rest = &transcoder->rest;
  uint32_t metatable = NO_METATABLE;
  if (node->tag == SERIAL_METATABLE && !(take_number(rest, &metatable) && take_number(rest, &node->tag))) return false;
  node->metatable = (int32_t)metatable;
  node->first = node->count = 0;
  bool may_be_object = node->metatable == NO_METATABLE && node->tag != SERIAL_LIST;
  if (may_be_object && !transcoder->knows_all && node != node_at(transcoder, 0)) return false;
  if (node->metatable > ARRAY_METATABLE) {
    if (node->tag == SERIAL_LIST) return false;
    transcoder->most_bytes += shape_of(transcoder, node)->most_bytes;
  }
  if (node->tag == SERIAL_EMPTY) return true;
  if ((node->tag != SERIAL_HASH && node->tag != SERIAL_LIST) || !take_number(rest, &node->count)) return false;
  node->count -= node->tag == SERIAL_LIST;
  node->first = transcoder->nodes.size / sizeof *node;
  return read_nodes(transcoder, node->tag == SERIAL_HASH ? node->count * 2 : node->count);
}

static bool read_other(struct transcoder *transcoder, struct node *node) {
  int32_t whole = 0;
  switch (node->tag) {
  case SERIAL_FALSE:
  case SERIAL_TRUE:
  case SERIAL_NULL:
    return true;
  case SERIAL_INT:
    if (!packed_take(&transcoder->rest, &whole, sizeof whole)) return false;
    *node = (struct node){.tag = SERIAL_NUMBER, .number = whole};
    return true;
  case SERIAL_NUMBER:
  case SERIAL_INT64:
  case SERIAL_UINT64:
    return packed_take(&transcoder->rest, &node->bits, sizeof node->bits);
  default:
    return read_table(transcoder, node);
  }
}

static bool read_nodes(struct transcoder *transcoder, size_t count) {
  size_t first = transcoder->nodes.size / sizeof(struct node);
  bytes_room(&transcoder->nodes, count * sizeof(struct node));
  transcoder->nodes.size += count * sizeof(struct node);
  struct span rest = transcoder->rest;
  for (size_t number = first; number < first + count; number++) {
    struct node *node = node_at(transcoder, number);
    if (!take_number(&rest, &node->tag)) return false;
    if (node->tag >= SERIAL_STRING) {
      if (!packed_take_span(&rest, node->tag - SERIAL_STRING, &node->text)) return false;
      continue;
    }
    transcoder->rest = rest;
    if (!read_other(transcoder, node)) return false;
    rest = transcoder->rest;
  }
  transcoder->rest = rest;
  return true;
}

// These return the end of what they wrote, or NULL for a value that is not taken.
static char *put_other(struct transcoder *transcoder, char *to, const struct node *node);

// Each value is followed by a comma, and the last comma becomes the closing bracket.
static inline __attribute__((always_inline)) char *put_item(struct transcoder *transcoder, char *to,
                                                            const struct node *node) {
  to = node->tag >= SERIAL_STRING ? put_string(to, node->text) : put_other(transcoder, to, node);
  if (to) *to++ = ',';
  return to;
}

static char *close_with(char *to, char bracket) {
  if (!to) return NULL;
  to -= to[-1] == ',';
  *to = bracket;
  return to + 1;
}

// A key's node is of no more use once its member is written.
static inline bool is_unwritten(const struct node *key) {
  return key->tag >= SERIAL_STRING;
}

static struct node *find_key(struct node *pairs, uint32_t count, struct known_key *key) {
  uint32_t position = key->position;
  for (uint32_t tried = 0; tried < count; tried++, position++) {
    if (position >= count) position = 0;
    struct node *pair = &pairs[position * 2];
    if (!is_unwritten(pair) || !span_equals(pair->text, key->text)) continue;
    key->position = position;
    return pair;
  }
  return NULL;
}

// Writes the members that the shape names, and counts them off `left`.
static char *put_laid_out(struct transcoder *transcoder, char *to, const struct node *table, uint32_t *left) {
  const struct known_shape *shape = shape_of(transcoder, table);
  struct known_key *keys = (struct known_key *)transcoder->keys.data + shape->first_key;
  struct node *pairs = node_at(transcoder, table->first);
  const char *labels = transcoder->labels.data;
  for (struct known_key *key = keys; key < keys + shape->key_count && to; key++) {
    struct node *pair = *left > 0 ? find_key(pairs, table->count, key) : NULL;
    if (!pair && !key->is_null) continue;
    memcpy(to, labels + key->label_start, SHORT_BYTES);
    if (key->label_size > SHORT_BYTES) memcpy(to, labels + key->label_start, key->label_size);
    to += key->label_size;
    if (pair) {
      pair->tag = SERIAL_NULL;
      --*left;
      to = put_item(transcoder, to, pair + 1);
    } else {
      to = packed_put(to, "null,", 5);
    }
  }
  return to;
}

// All that are left must have strings for keys.
static char *put_sorted(struct transcoder *transcoder, char *to, const struct node *table, uint32_t left) {
  size_t first = transcoder->members.size / sizeof(struct member);
  struct member *members = (struct member *)bytes_room(&transcoder->members, left * sizeof(struct member));
  uint32_t count = 0;
  for (uint32_t number = table->first; number < table->first + table->count * 2; number += 2) {
    const struct node *key = node_at(transcoder, number);
    if (is_unwritten(key)) members[count++] = (struct member){.key = key->text, .value_place = (int)number + 1};
  }
  if (count < left) return NULL;
  if (count > 1) json_sort_members(members, count);
  transcoder->members.size += count * sizeof(struct member);
  for (size_t number = first; number < first + count && to; number++) {
    const struct member *member = (const struct member *)transcoder->members.data + number;
    to = put_label(to, member->key);
    if (to) to = put_item(transcoder, to, node_at(transcoder, member->value_place));
  }
  transcoder->members.size -= count * sizeof(struct member);
  return to;
}

static char *put_table(struct transcoder *transcoder, char *to, const struct node *table) {
  if (table->tag == SERIAL_LIST || (table->tag == SERIAL_EMPTY && table->metatable == ARRAY_METATABLE)) {
    *to++ = '[';
    for (uint32_t number = 0; number < table->count && to; number++) {
      to = put_item(transcoder, to, node_at(transcoder, table->first + number));
    }
    return close_with(to, ']');
  }
  uint32_t left = table->count;
  *to++ = '{';
  if (table->metatable > ARRAY_METATABLE) to = put_laid_out(transcoder, to, table, &left);
  return close_with(to && left > 0 ? put_sorted(transcoder, to, table, left) : to, '}');
}

static char *put_other(struct transcoder *transcoder, char *to, const struct node *node) {
  switch (node->tag) {
  case SERIAL_NUMBER:
    return isfinite(node->number) ? json_put_number(to, node->number) : NULL;
  case SERIAL_INT64:
  case SERIAL_UINT64:
    return json_put_integer(to, node->bits, node->tag == SERIAL_INT64);
  case SERIAL_FALSE:
    return packed_put(to, "false", 5);
  case SERIAL_TRUE:
    return packed_put(to, "true", 4);
  case SERIAL_NULL:
    return packed_put(to, "null", 4);
  default:
    return put_table(transcoder, to, node);
  }
}

int32_t transcoder_run(struct transcoder *transcoder, bool knows_all, const void *serialized, size_t size) {
  transcoder->knows_all = knows_all;
  transcoder->rest = (struct span){serialized, size};
  transcoder->nodes.size = 0;
  transcoder->most_bytes = most_string_bytes(size) + JSON_MOST_NUMBER_BYTES + SHORT_BYTES;
  if (!read_nodes(transcoder, 1) || transcoder->most_bytes > MOST_BYTES) return 0;
  char *start = bytes_room(&transcoder->out, transcoder->most_bytes);
  char *end = put_item(transcoder, start, node_at(transcoder, 0));
  return end ? (int32_t)(end - 1 - start) : 0;
}

const char *transcoder_text(const struct transcoder *transcoder) {
  return transcoder->out.data;
}
