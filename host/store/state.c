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
  static const char replace[] = "INSERT INTO state (space, key, value, key_checksum, checksum) "
                                "VALUES (?1, ?2, ?3, checksum(?1, ?2), checksum(?1, ?2, ?3)) "
                                "ON CONFLICT DO UPDATE SET value = ?3, checksum = excluded.checksum";
  sqlite3_stmt *change = request->data ? database_query(database, replace, "sbb", request->name, request->key,
                                                        request->key_size, request->data, request->size)
                                       : database_query(database, "DELETE FROM state WHERE space = ? AND key = ?", "sb",
                                                        request->name, request->key, request->key_size);
  database_run(database, change);
}

void store_put(struct store_transaction *transaction, const char *space, const char *key, size_t key_size,
               const char *value, size_t size) {
  fill(transaction_add(transaction, put, value ? DATABASE_CREATE : DATABASE_CHANGE, space), key, key_size, value, size);
}

static void remove_value(struct database *database, struct lease_table *leases, struct request *request) {
  (void)leases;
  database_run(database, database_query(database, "DELETE FROM state WHERE space = ? AND key = ? AND value = ?", "sbb",
                                        request->name, request->key, request->key_size, request->data, request->size));
}

void store_remove_value(struct store_transaction *transaction, const char *space, const char *key, size_t key_size,
                        const char *value, size_t size) {
  fill(transaction_add(transaction, remove_value, DATABASE_CHANGE, space), key, key_size, value, size);
}

// A damaged key misleads the search, which then ends next to that key. So the keys on either side of the range are
// checked too, lest a value that is there be taken for missing.
static void list(struct database *database, struct lease_table *leases, struct request *request) {
  static const char is_previous_damaged[] = "SELECT key_checksum IS NOT checksum(space, key) FROM state "
                                            "WHERE (space, key) < (?1, ?2) ORDER BY space DESC, key DESC LIMIT 1";
  // The last two columns are whether the row is within the range, and whether it is intact.
#define IS_WITHIN "space = ?1 AND (?3 IS NULL OR key <= ?3)"
  static const char from_first[] =
      "SELECT key, iif(" IS_WITHIN ", value, NULL), " IS_WITHIN ", "
      "iif(" IS_WITHIN ", checksum = checksum(space, key, value), key_checksum = checksum(space, key)) "
      "FROM state WHERE (space, key) >= (?1, ?2) ORDER BY space, key";
  (void)leases;
  bool is_damaged = database_run(
      database, database_query(database, is_previous_damaged, "sb", request->name, request->key, request->key_size));
  sqlite3_stmt *rows = database_query(database, from_first, "sbb", request->name, request->key, request->key_size,
                                      request->data, request->size);
  while (!is_damaged && database_next(database, rows)) {
    is_damaged = !sqlite3_column_int(rows, 3);
    if (!sqlite3_column_int(rows, 2)) break;
    struct store_row row = {.offset = request->text.size, .key_size = (size_t)sqlite3_column_bytes(rows, 0)};
    bytes_append(&request->text, sqlite3_column_blob(rows, 0), row.key_size);
    const void *value = sqlite3_column_blob(rows, 1);
    bytes_append(&request->text, value, (size_t)sqlite3_column_bytes(rows, 1));
    request_add_row(request, row);
  }
  sqlite3_reset(rows);
  if (is_damaged) database_fail_damaged(database, "the state of %s does not match its checksum", request->name);
}

const struct store_answer *store_list(struct store_transaction *transaction, const char *space, const char *first,
                                      size_t first_size, const char *last, size_t last_size) {
  struct request *request = transaction_add(transaction, list, DATABASE_READ, space);
  fill(request, first, first_size, last, last_size);
  return &request->answer;
}

static void list_spaces(struct database *database, struct lease_table *leases, struct request *request) {
  static const char names[] = "WITH RECURSIVE names (name) AS (SELECT min(space) FROM state UNION ALL "
                              "SELECT (SELECT min(space) FROM state WHERE space > name) FROM names WHERE name NOTNULL) "
                              "SELECT name FROM names WHERE name NOTNULL";
  (void)leases;
  sqlite3_stmt *rows = database_query(database, names, "");
  while (database_next(database, rows)) {
    struct store_row row = {.offset = request->text.size, .key_size = (size_t)sqlite3_column_bytes(rows, 0)};
    bytes_append(&request->text, sqlite3_column_blob(rows, 0), row.key_size);
    request_add_row(request, row);
  }
}

const struct store_answer *store_spaces(struct store_transaction *transaction) {
  return &transaction_add(transaction, list_spaces, DATABASE_READ, "")->answer;
}

static void claim(struct database *database, struct lease_table *leases, struct request *request) {
  database_check_structure(database);
  int error = lease_table_claim(leases, request->name);
  request->answer.claimed = error == 0;
  if (error && error != EAGAIN) database_fail_system(database, "lock", error);
}

const struct store_answer *store_claim(struct store_transaction *transaction, const char *name) {
  return &transaction_add(transaction, claim, DATABASE_CREATE, name)->answer;
}

static void erase(struct database *database, struct lease_table *leases, struct request *request) {
  static const char *const changes[] = {"DELETE FROM spans", "DELETE FROM blocks", "DELETE FROM state",
                                        "DELETE FROM push_ids",
                                        "UPDATE sequence SET next_id = 1, checksum = checksum(1)"};
  (void)leases;
  (void)request;
  for (size_t index = 0; index < sizeof changes / sizeof *changes; index++) {
    database_run(database, database_query(database, changes[index], ""));
  }
}

void store_erase(struct store_transaction *transaction) {
  transaction_add(transaction, erase, DATABASE_CHANGE, "");
}
