#include "window/value.h"

#include "cell/heap.h"

void *keyed_add(struct hash_table *table, size_t item_size, const struct identity *identity, struct span packed) {
  struct span bytes = identity->bytes;
  struct keyed *item = memset(heap_block_new(item_size + bytes.size + packed.size), 0, item_size);
  *item = (struct keyed){{.hash = keys_hash(bytes)}, item_size, bytes.size, packed.size, identity->kind};
  packed_put(packed_put((char *)item + item_size, bytes.data, bytes.size), packed.data, packed.size);
  hash_table_add(table, &item->link);
  return item;
}

void keyed_remove(struct hash_table *table, struct keyed *item) {
  hash_table_remove(table, &item->link);
  heap_block_free(item, (size_t)item->item_size + item->identity_size + item->packed_size);
}

void *keyed_next(const struct hash_table *table, const struct keyed *item) {
  struct hash_link *link = item ? item->link.next : NULL;
  size_t bucket = item ? (item->link.hash & (table->bucket_count - 1)) + 1 : 0;
  for (; !link && bucket < table->bucket_count; bucket++) {
    link = table->buckets[bucket];
  }
  return link;
}

void keyed_remove_all(struct hash_table *table, void (*remove)(void *context, void *item), void *context) {
  // The table shrinks as it empties, which moves the items to other buckets.
  for (size_t bucket = 0; table->count > 0; bucket++) {
    while (hash_table_find(table, bucket)) {
      remove(context, hash_table_find(table, bucket));
    }
  }
}

void keyed_save(const struct keyed *item, struct bytes *out) {
  char *to = bytes_room(out, 1 + 2 * PACKED_MOST_SIZE_BYTES + (size_t)item->identity_size + item->packed_size);
  *to = (char)item->kind;
  out->size = packed_put_text(packed_put_text(to + 1, keyed_bytes(item)), keyed_packed(item)) - out->data;
}

void *keyed_load(struct hash_table *table, size_t item_size, struct span *rest) {
  struct identity identity = {.kind = packed_next_tag(rest)};
  struct span packed;
  if (!packed_take_text(rest, &identity.bytes) || !packed_take_text(rest, &packed)) return NULL;
  return keyed_add(table, item_size, &identity, packed);
}
