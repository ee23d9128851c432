// A hash table whose links lie in the items, several of which may have one hash. It shrinks as it empties, and a zeroed
// one is empty.
#pragma once

#include <stddef.h>
#include <stdint.h>

struct hash_link {
  struct hash_link *next;
  struct hash_link **from;
  uint64_t hash;
};

struct hash_table {
  struct hash_link **buckets;
  size_t bucket_count;
  size_t count;
};

// The link's hash must be set.
void hash_table_add(struct hash_table *table, struct hash_link *link);
void hash_table_remove(struct hash_table *table, struct hash_link *link);

// The start of a chain that holds every link with this hash, and perhaps others.
static inline struct hash_link *hash_table_find(const struct hash_table *table, uint64_t hash) {
  return table->count > 0 ? table->buckets[hash & (table->bucket_count - 1)] : NULL;
}
