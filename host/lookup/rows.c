#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/memory.h"
#include "cell/budget.h"
#include "value/key_reader.h"
#include "value/keys.h"

#include "lookup/rows_ffi.h"

enum { FIRST_BUCKETS = 16, REPORTED_BYTES = 256 << 10 };

struct row {
  struct row *next;
  uint32_t hash;
  uint32_t key_size;
  uint32_t packed_size;
  char bytes[]; // the key, and then the packed event
};

struct table {
  struct row **buckets;
  size_t bucket_count; // a power of two
  size_t count;
};

struct rows {
  pthread_rwlock_t lock;
  struct table table;
  char *name;
  struct rows *next_named;
};

// All lookups' share of the memory limit. Only the thread that changes rows touches it.
static struct account account = {.review_at = SIZE_MAX, .grants_all = true};

static void charge(ptrdiff_t size) {
  account.used += size;
  if (labs((long)(account.used - account.reported)) >= REPORTED_BYTES) budget_report(&account, 0);
}

static ptrdiff_t size_of(const struct row *row) {
  return (ptrdiff_t)(sizeof *row + row->key_size + row->packed_size + sizeof(struct row *));
}

static void free_row(struct row *row) {
  if (row) charge(-size_of(row));
  free(row);
}

struct rows *rows_new(void) {
  struct rows *rows = memory_new(sizeof *rows);
  pthread_rwlockattr_t attributes;
  pthread_rwlockattr_init(&attributes);
  // Busy cells would otherwise keep a change waiting for ever.
  pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
  pthread_rwlock_init(&rows->lock, &attributes);
  rows->table = (struct table){memory_new(FIRST_BUCKETS * sizeof(struct row *)), FIRST_BUCKETS, 0};
  return rows;
}

struct rows *rows_named(const char *name) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static struct rows *named;
  pthread_mutex_lock(&lock);
  struct rows *rows = named;
  while (rows && strcmp(rows->name, name) != 0) {
    rows = rows->next_named;
  }
  if (!rows) {
    rows = rows_new();
    rows->name = memory_copy_string(name);
    rows->next_named = named;
    named = rows;
  }
  pthread_mutex_unlock(&lock);
  return rows;
}

void rows_free(struct rows *rows) {
  for (size_t bucket = 0; bucket < rows->table.bucket_count; bucket++) {
    for (struct row *row = rows->table.buckets[bucket], *next = NULL; row; row = next) {
      next = row->next;
      free_row(row);
    }
  }
  free((void *)rows->table.buckets);
  pthread_rwlock_destroy(&rows->lock);
  free(rows);
}

void rows_swap(struct rows *shared, struct rows *unshared) {
  pthread_rwlock_wrlock(&shared->lock);
  struct table former = shared->table;
  shared->table = unshared->table;
  pthread_rwlock_unlock(&shared->lock);
  unshared->table = former;
}

double rows_count(struct rows *rows) {
  pthread_rwlock_rdlock(&rows->lock);
  size_t count = rows->table.count;
  pthread_rwlock_unlock(&rows->lock);
  return (double)count;
}

static const struct row_key *key_of_scalar(const struct scalar *given) {
  static _Thread_local struct bytes bytes;
  static _Thread_local struct row_key key;
  struct scalar integer;
  const struct scalar *scalar = scalar_canonical(given, &integer);
  if (scalar->kind == SCALAR_MISSING || scalar->kind == SCALAR_OTHER) return NULL;
  bytes.size = 0;
  bytes_append(&bytes, scalar->kind == SCALAR_STRING ? " s" : scalar->kind == SCALAR_FALSE ? " f" : " v", 2);
  if (scalar->kind == SCALAR_STRING) bytes_append(&bytes, scalar->text.data, scalar->text.size);
  if (scalar->kind == SCALAR_NUMBER) {
    // Adding 0 makes -0 the same bytes as 0.
    double parts[] = {scalar->number + 0.0, scalar->residue};
    bytes_append(&bytes, parts, scalar->residue ? sizeof parts : sizeof *parts);
  }
  bytes.data[0] = (char)hash_extend(HASH_START, bytes.data, bytes.size);
  key = (struct row_key){bytes.data, bytes.size};
  return &key;
}

const struct row_key *row_key_of_text(const char *text, size_t size) {
  return key_of_scalar(&(struct scalar){.kind = SCALAR_STRING, .text = {text, size}});
}

const struct row_key *row_key_of_number(double number) {
  return key_of_scalar(&(struct scalar){.kind = SCALAR_NUMBER, .number = number});
}

const struct row_key *row_key_of_packed(const char *packed, size_t size) {
  struct scalar scalar = scalar_of_packed((struct span){packed, size});
  return key_of_scalar(&scalar);
}

const struct row_key *row_key_of_event(struct key_reader *reader, struct key_reader *digits_reader, const char *event,
                                       size_t size) {
  const struct scalar *key = key_reader_read(reader, (struct span){event, size});
  bool is_long = key->kind == SCALAR_NUMBER && key->residue == 0 && (key->number >= 0x1p64 || key->number < -0x1p63);
  return key_of_scalar(is_long ? key_reader_read(digits_reader, (struct span){event, size}) : key);
}

// The link to the key's row, or the NULL at the end of its bucket.
static struct row **find(const struct table *table, const struct row_key *key, uint32_t hash) {
  struct row **link = &table->buckets[hash & (table->bucket_count - 1)];
  while (*link && !((*link)->hash == hash && span_equals((struct span){(*link)->bytes, (*link)->key_size},
                                                         (struct span){key->data, key->size}))) {
    link = &(*link)->next;
  }
  return link;
}

static void grow(struct table *table) {
  size_t count = 2 * table->bucket_count;
  struct row **buckets = memory_new(count * sizeof(struct row *));
  for (size_t bucket = 0; bucket < table->bucket_count; bucket++) {
    for (struct row *row = table->buckets[bucket], *next = NULL; row; row = next) {
      next = row->next;
      row->next = buckets[row->hash & (count - 1)];
      buckets[row->hash & (count - 1)] = row;
    }
  }
  free((void *)table->buckets);
  *table = (struct table){buckets, count, table->count};
}

static uint32_t hash_of(const struct row_key *key) {
  return (uint32_t)keys_hash((struct span){key->data, key->size});
}

void rows_put(struct rows *rows, const struct row_key *key, const char *packed, size_t size) {
  uint32_t hash = hash_of(key);
  struct row *row = packed ? memory_resize(NULL, sizeof *row + key->size + size) : NULL;
  if (row) {
    *row = (struct row){.hash = hash, .key_size = (uint32_t)key->size, .packed_size = (uint32_t)size};
    memcpy(mempcpy(row->bytes, key->data, key->size), packed, size);
    charge(size_of(row));
  }
  struct table *table = &rows->table;
  pthread_rwlock_wrlock(&rows->lock);
  struct row **link = find(table, key, hash);
  struct row *former = *link;
  struct row *rest = former ? former->next : NULL;
  if (row) row->next = rest;
  *link = row ? row : rest;
  table->count += (row != NULL) - (former != NULL);
  if (table->count > table->bucket_count) grow(table);
  pthread_rwlock_unlock(&rows->lock);
  free_row(former);
}

const char *rows_get(struct rows *rows, const struct row_key *key, size_t *size) {
  static _Thread_local struct bytes copy;
  uint32_t hash = hash_of(key);
  copy.size = 0;
  pthread_rwlock_rdlock(&rows->lock);
  const struct row *row = *find(&rows->table, key, hash);
  if (row) bytes_append(&copy, row->bytes + row->key_size, row->packed_size);
  pthread_rwlock_unlock(&rows->lock);
  *size = copy.size;
  return copy.size > 0 ? copy.data : NULL;
}
