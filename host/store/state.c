// Values by key, in named spaces, such as the offsets of followed files.
#include <errno.h>

#include "base/memory.h"
#include "store/transaction.h"

static void fill(struct request *request, const char *key, size_t key_size, const char *data, size_t size) {
  request->key = memory_copy_text(key, key_size);
  request->key_size = key_size;
  request->data = data ? memory_copy_text(data, size) : NULL;
  request->size = size;
}

static void put(struct database *database, struct lease_table *leases, struct request *request) {
  (void)leases;
  sqlite3_stmt *change = request->data
                             ? database_query(database, "REPLACE INTO state VALUES (?, ?, ?)", "sbb", request->name,
                                              request->key, request->key_size, request->data, request->size)
                             : database_query(database, "DELETE FROM state WHERE space = ? AND key = ?", "sb",
                                              request->name, request->key, request->key_size);
  database_run(database, change);
}

void store_put(struct store_transaction *transaction, const char *space, const char *key, size_t key_size,
               const char *value, size_t size) {
  fill(transaction_add(transaction, put, value ? DATABASE_CREATE : DATABASE_CHANGE, space), key, key_size, value, size);
}

static void list(struct database *database, struct lease_table *leases, struct request *request) {
  (void)leases;
  sqlite3_stmt *rows =
      request->data
          ? database_query(database,
                           "SELECT key, value FROM state WHERE space = ? AND key BETWEEN ? AND ? ORDER BY key", "sbb",
                           request->name, request->key, request->key_size, request->data, request->size)
          : database_query(database, "SELECT key, value FROM state WHERE space = ? AND key >= ? ORDER BY key", "sb",
                           request->name, request->key, request->key_size);
  while (database_next(database, rows)) {
    struct store_row row = {.offset = request->text.size, .key_size = (size_t)sqlite3_column_bytes(rows, 0)};
    bytes_append(&request->text, sqlite3_column_blob(rows, 0), row.key_size);
    const void *value = sqlite3_column_blob(rows, 1);
    bytes_append(&request->text, value, (size_t)sqlite3_column_bytes(rows, 1));
    request_add_row(request, row);
  }
}

const struct store_answer *store_list(struct store_transaction *transaction, const char *space, const char *first,
                                      size_t first_size, const char *last, size_t last_size) {
  struct request *request = transaction_add(transaction, list, DATABASE_READ, space);
  fill(request, first, first_size, last, last_size);
  return &request->answer;
}

static void claim(struct database *database, struct lease_table *leases, struct request *request) {
  int error = lease_table_claim(leases, request->name);
  request->answer.claimed = error == 0;
  if (error && error != EAGAIN) database_fail_system(database, "lock", error);
}

const struct store_answer *store_claim(struct store_transaction *transaction, const char *name) {
  return &transaction_add(transaction, claim, DATABASE_CREATE, name)->answer;
}

static void erase(struct database *database, struct lease_table *leases, struct request *request) {
  static const char *const changes[] = {"DELETE FROM spans", "DELETE FROM blocks", "DELETE FROM state",
                                        "UPDATE sequence SET next_id = 1"};
  (void)leases;
  (void)request;
  for (size_t index = 0; index < sizeof changes / sizeof *changes; index++) {
    database_run(database, database_query(database, changes[index], ""));
  }
}

void store_erase(struct store_transaction *transaction) {
  transaction_add(transaction, erase, DATABASE_CHANGE, "");
}
