#include "window/value.h"

#include <math.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "cell/heap.h"

void value_put_exactly(struct bytes *out, double number, double rest) {
  double size = fabs(number);
  if (size < LARGEST_EXACT_INTEGER || !(size <= 0x1p64)) return value_put_number(out, number);
  __int128 whole = (__int128)number + llround(rest);
  if (whole < INT64_MIN || whole > UINT64_MAX) return value_put_number(out, number);
  bytes_append(out, &(char){whole > INT64_MAX ? PACKED_UINT64 : PACKED_INT64}, 1);
  bytes_append(out, &(uint64_t){(uint64_t)whole}, sizeof(uint64_t));
}

// The store holds these digests, so they must never change.
static XXH128_hash_t take_digest(struct span *rest) {
  struct span inner = *rest;
  enum packed_tag tag = packed_next_tag(&inner);
  bool is_object = tag == PACKED_OBJECT || tag == PACKED_RECORD;
  if (!is_object && tag != PACKED_ARRAY && tag != PACKED_LIST) {
    struct value value;
    value_read(&value, *rest);
    struct identity identity = {.kind = SCALAR_OTHER, .bytes = value_take(rest)};
    if (value.scalar.kind != SCALAR_OTHER) identity_of(&identity, &value);
    return XXH3_128bits_withSeed(identity.bytes.data, identity.bytes.size, identity.kind);
  }
  uint32_t count = 0;
  struct span layout = {0};
  packed_take_count(&inner, &count);
  if (is_object) packed_take_span(&inner, count, &layout);
  // Each member is hashed with its key or its place, so their sum can be taken in any order.
  XXH128_hash_t sum = {is_object, 0};
  for (uint32_t place = 0; is_object ? layout.size > 0 : place < count; place++) {
    struct span key = {(const char *)&place, sizeof place};
    bool is_null = false;
    if (is_object && !packed_take_key(&layout, &key, &is_null)) break;
    XXH128_hash_t member = is_null ? (XXH128_hash_t){0} : take_digest(&inner);
    member = XXH3_128bits_withSeed(&member, sizeof member, XXH3_64bits(key.data, key.size));
    sum.low64 += member.low64;
    sum.high64 += member.high64;
  }
  *rest = inner;
  return sum;
}

void identity_of_table(struct identity *identity, struct span packed) {
  XXH128_hash_t digest = take_digest(&packed);
  identity->digest[0] = digest.low64;
  identity->digest[1] = digest.high64;
  identity->bytes = (struct span){(const char *)identity->digest, sizeof identity->digest};
}

void *keyed_add(struct word_table *table, size_t item_size, const struct identity *identity, struct span packed) {
  struct span bytes = identity->bytes;
  struct keyed *item = memset(heap_block_new(item_size + bytes.size + packed.size), 0, item_size);
  struct keyed *twin = (struct keyed *)word_table_get(table, identity->hash);
  *item = (struct keyed){identity->hash, twin, item_size, bytes.size, packed.size, identity->kind};
  packed_put(packed_put((char *)item + item_size, bytes.data, bytes.size), packed.data, packed.size);
  word_table_add(table, item->hash, (int64_t)item - (int64_t)twin);
  return item;
}

void keyed_remove(struct word_table *table, struct keyed *item) {
  struct keyed *before = (struct keyed *)word_table_get(table, item->hash);
  if (before == item) word_table_add(table, item->hash, (int64_t)item->twin - (int64_t)item);
  for (; before && before != item; before = before->twin) {
    if (before->twin == item) before->twin = item->twin;
  }
  heap_block_free(item, (size_t)item->item_size + item->identity_size + item->packed_size);
}

void *keyed_next(const struct word_table *table, const struct keyed *item) {
  if (item && item->twin) return item->twin;
  for (size_t place = item ? word_table_slot(table, item->hash) - table->slots + 1 : 0; place < table->capacity;
       place++) {
    if (table->slots[place].value) return (void *)table->slots[place].value;
  }
  return NULL;
}

void keyed_remove_all(struct word_table *table, void (*remove)(void *context, void *item), void *context) {
  // A removal may move another item into the same slot, but none into an earlier one, since those are all free.
  for (size_t place = 0; place < table->capacity; place++) {
    while (table->slots[place].value) {
      remove(context, (void *)table->slots[place].value);
    }
  }
  word_table_free(table);
}

void keyed_save(const struct keyed *item, struct bytes *out) {
  char *to = bytes_room(out, 1 + 2 * PACKED_MOST_SIZE_BYTES + (size_t)item->identity_size + item->packed_size);
  *to = (char)item->kind;
  out->size = packed_put_text(packed_put_text(to + 1, keyed_bytes(item)), keyed_packed(item)) - out->data;
}

void *keyed_load(struct word_table *table, size_t item_size, struct span *rest) {
  struct identity identity = {.kind = packed_next_tag(rest)};
  struct span packed;
  if (!packed_take_text(rest, &identity.bytes) || !packed_take_text(rest, &packed)) return NULL;
  identity_hash(&identity);
  return keyed_add(table, item_size, &identity, packed);
}
