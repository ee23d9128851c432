// A value that has been read from an event, and tables that are keyed by such values.
#pragma once

#include "base/bytes.h"
#include "value/keys.h"
#include "value/scalar.h"
#include "window/word_table.h"

struct value {
  struct span from;     // its packed form, and whatever follows that
  struct scalar scalar; // SCALAR_MISSING for null too
};

static inline __attribute__((always_inline)) void value_read(struct value *value, struct span from) {
  value->from.data = from.data;
  value->from.size = from.size;
  scalar_read(&value->scalar, from);
  if (value->scalar.kind == SCALAR_OTHER && packed_next_tag(&from) == PACKED_NULL) value->scalar.kind = SCALAR_MISSING;
}

// Takes one packed value from the front of `rest`.
static inline struct span value_take(struct span *rest) {
  struct span taken = *rest;
  packed_skip_value(rest);
  return (struct span){taken.data, taken.size - rest->size};
}

static inline struct span value_packed(const struct value *value) {
  struct span rest = value->from;
  return value_take(&rest);
}

static inline void value_put_number(struct bytes *out, double number) {
  char *to = bytes_room(out, 1 + sizeof number);
  *to = PACKED_NUMBER;
  out->size = packed_put(to + 1, &number, sizeof number) - out->data;
}

// Their sum, of which `number` is the nearest double. It is an integer where a double would lose digits.
void value_put_exactly(struct bytes *out, double number, double rest);

// The tag of a table, and the count that follows it.
static inline void value_put_head(struct bytes *out, enum packed_tag tag, size_t count) {
  char *to = bytes_room(out, 1 + sizeof(uint32_t));
  *to = (char)tag;
  out->size = packed_put_count(to + 1, count) - out->data;
}

// The same kind and bytes for values that are one key, such as 42 and "42". It may point into itself.
struct identity {
  enum scalar_kind kind;
  struct span bytes;
  uint64_t hash; // of the bytes; set by identity_hash
  union {
    double number[2];
    uint64_t digest[2];
  };
};

// For a table: its bytes are a digest that does not depend on the order of an object's keys.
void identity_of_table(struct identity *identity, struct span packed);

static inline __attribute__((always_inline)) void identity_of(struct identity *identity, const struct value *value) {
  struct scalar other;
  const struct scalar *scalar = scalar_canonical(&value->scalar, &other);
  if (value->scalar.kind == SCALAR_NUMBER && value->from.size > 0 && *value->from.data == PACKED_SPELLED) {
    other = value->scalar;
    scalar_keep_digits(&other, value->from);
    scalar = &other;
  }
  identity->kind = scalar->kind;
  if (scalar->kind == SCALAR_STRING) {
    identity->bytes = scalar->text;
  } else if (scalar->kind == SCALAR_NUMBER) {
    // Adding 0 makes -0 the same bytes as 0.
    identity->number[0] = scalar->number + 0.0;
    identity->number[1] = scalar->residue;
    identity->bytes = (struct span){(const char *)identity->number, sizeof identity->number};
  } else if (scalar->kind == SCALAR_OTHER) {
    identity_of_table(identity, value->from);
  } else {
    identity->bytes = (struct span){"", 0};
  }
}

static inline __attribute__((always_inline)) void identity_hash(struct identity *identity) {
  const char *data = identity->bytes.data;
  size_t size = identity->bytes.size;
  size_t width = size >= 8 ? 8 : size >= 4 ? 4 : 2;
  if (size < 2 || size > 16) {
    identity->hash = keys_hash(identity->bytes);
    return;
  }
  // Most keys are short enough for their two ends to be all of them. The table mixes this further.
  unsigned __int128 product = (unsigned __int128)(packed_word_at(data, width) ^ word_table_seed) *
                              (packed_word_at(data + size - width, width) ^ word_table_seed * (2 * size + 1));
  identity->hash = (uint64_t)product ^ (uint64_t)(product >> 64);
}

// The first field of an item in a word_table, which leads from the hash of its identity to its address. The item is
// followed by its identity's bytes and its packed value.
struct keyed {
  uint64_t hash;
  struct keyed *twin; // the next with the same hash
  uint32_t item_size;
  uint32_t identity_size;
  uint32_t packed_size;
  enum scalar_kind kind;
};

static inline struct span keyed_bytes(const struct keyed *item) {
  return (struct span){(const char *)item + item->item_size, item->identity_size};
}

static inline struct span keyed_packed(const struct keyed *item) {
  return (struct span){(const char *)item + item->item_size + item->identity_size, item->packed_size};
}

// NULL if the table has none. The identity must have its hash, here and below.
static inline __attribute__((always_inline)) void *keyed_find(const struct word_table *table,
                                                              const struct identity *identity) {
  struct keyed *item = (struct keyed *)word_table_get(table, identity->hash);
  while (item && !(item->kind == identity->kind && span_equals(keyed_bytes(item), identity->bytes))) {
    item = item->twin;
  }
  return item;
}

// Adds a zeroed item, in the cell's heap. `packed` is the value as it is to be shown.
void *keyed_add(struct word_table *table, size_t item_size, const struct identity *identity, struct span packed);
void keyed_remove(struct word_table *table, struct keyed *item);
// Goes through the items in no set order, from NULL to NULL. The table must not change meanwhile.
void *keyed_next(const struct word_table *table, const struct keyed *item);
// Calls `remove` for each item, which must remove that item and no other. Then it frees the table.
void keyed_remove_all(struct word_table *table, void (*remove)(void *context, void *item), void *context);
void keyed_save(const struct keyed *item, struct bytes *out);
// Adds the item whose key keyed_save wrote at the front of `rest`. NULL if that is too short.
void *keyed_load(struct word_table *table, size_t item_size, struct span *rest);
