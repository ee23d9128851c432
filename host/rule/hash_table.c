#include "rule/hash_table.h"

#include <stdlib.h>

#include "base/memory.h"

enum { FEWEST_BUCKETS = 16 };

static void insert(struct hash_table *table, struct hash_link *link) {
  link->from = &table->buckets[link->hash & (table->bucket_count - 1)];
  link->next = *link->from;
  if (link->next) link->next->from = &link->next;
  *link->from = link;
}

static void resize(struct hash_table *table, size_t bucket_count) {
  struct hash_table old = *table;
  table->buckets = memory_new(bucket_count * sizeof(void *));
  table->bucket_count = bucket_count;
  for (size_t bucket = 0; bucket < old.bucket_count; bucket++) {
    struct hash_link *next = NULL;
    for (struct hash_link *link = old.buckets[bucket]; link; link = next) {
      next = link->next;
      insert(table, link);
    }
  }
  free(old.buckets);
}

void hash_table_add(struct hash_table *table, struct hash_link *link) {
  if (2 * table->count >= table->bucket_count) resize(table, table->count ? 4 * table->count : FEWEST_BUCKETS);
  table->count++;
  insert(table, link);
}

void hash_table_remove(struct hash_table *table, struct hash_link *link) {
  *link->from = link->next;
  if (link->next) link->next->from = link->from;
  if (--table->count == 0) {
    free(table->buckets);
    *table = (struct hash_table){0};
  } else if (table->bucket_count > FEWEST_BUCKETS && table->count < table->bucket_count / 16) {
    resize(table, table->bucket_count / 2);
  }
}
