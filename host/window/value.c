#include "window/value.h"

#include "cell/heap.h"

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
