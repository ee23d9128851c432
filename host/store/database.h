// The SQLite file: opening it, its transactions, and statements that are prepared once. For one thread.
//
// The first failure sticks: every later statement does nothing and gives no row, and database_commit reports it.
#pragma once

#include <sqlite3.h>

#include "base/bytes.h"
#include "store/store.h"

enum { DATABASE_ERROR_SIZE = 512 };

struct database {
  char *folder;
  char *path;
  sqlite3 *handle; // NULL until there is a file
  int lock;        // the folder, once it has been locked; else -1
  bool is_locked;
  bool stops_timeouts; // while it waits for another process's lock
  bool has_waited;     // in this transaction
  struct bytes statements;
  int64_t changes_before;
  bool is_shrinking;   // by many pages, in this transaction
  bool cannot_rebuild; // so pages are removed in place
  bool needs_check;
  enum store_status status;
  char error[DATABASE_ERROR_SIZE];
};

enum database_access { DATABASE_READ, DATABASE_CHANGE, DATABASE_CREATE };

void database_init(struct database *database, const char *folder);
void database_close(struct database *database);

// False if it failed, or if there is no file and `access` does not make one. Call database_commit either way.
bool database_begin(struct database *database, enum database_access access);
// Or rolls back, if anything failed. Returns whether it changed the file.
bool database_commit(struct database *database);
void database_fail_system(struct database *database, const char *action, int error);
__attribute__((format(printf, 2, 3))) void database_fail_damaged(struct database *database, const char *format, ...);

// Checksums cover what rows hold. This finds rows that can no longer be reached, and indexes that are wrong. It does
// the work once, and only for a small file.
void database_check_structure(struct database *database);

// `sql` must be a constant. `types` has a letter for each parameter: i for an int64_t, s for a string, and b for a
// pointer and a size_t. They are not copied. The rows last until the same `sql` is run again.
sqlite3_stmt *database_query(struct database *database, const char *sql, const char *types, ...);
bool database_next(struct database *database, sqlite3_stmt *rows);
// Runs a query to its end, and gives the first column of its last row, or 0.
int64_t database_run(struct database *database, sqlite3_stmt *rows);
