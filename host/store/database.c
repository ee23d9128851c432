#include "store/database.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/files.h"
#include "base/memory.h"

enum { FORMAT = 1, APPLICATION_ID = 0x65646479 }; // "eddy"
enum { BUSY_PAUSE_US = 500, MOST_BUSY_PAUSES = 2000 };
// Shrinking the file moves the pages that are in use, so it is put off until they are few.
enum { FREE_PAGES_PER_USED = 16, FEW_PAGES = 32, MANY_PAGES = 512 };

// docs/queues.md explains each column. A change needs a new FORMAT, and a way there from each older one.
static const char schema[] =
    "PRAGMA page_size = 8192; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;"
    "BEGIN IMMEDIATE;"
    "CREATE TABLE sequence (next_id INTEGER NOT NULL) STRICT;"
    "INSERT INTO sequence VALUES (1);"
    "CREATE TABLE blocks (id INTEGER PRIMARY KEY, pushed_ms INTEGER NOT NULL, lines BLOB NOT NULL) STRICT;"
    "CREATE TABLE spans (id INTEGER PRIMARY KEY, count INTEGER NOT NULL, block INTEGER NOT NULL, queue TEXT NOT NULL,"
    " attempts INTEGER NOT NULL DEFAULT 0, interrupted INTEGER NOT NULL DEFAULT 0, due_ms INTEGER NOT NULL DEFAULT 0,"
    " consumer INTEGER NOT NULL DEFAULT 0, turn INTEGER NOT NULL DEFAULT 0) STRICT;"
    "CREATE INDEX spans_by_state ON spans (consumer, queue, due_ms);"
    "CREATE TABLE state (space TEXT, key BLOB, value BLOB NOT NULL, PRIMARY KEY (space, key)) STRICT, WITHOUT ROWID;"
    "PRAGMA application_id = 0x65646479; PRAGMA user_version = 1;"
    "COMMIT";

// Debian's build would otherwise write zeros over every message that is acknowledged.
static const char settings[] = "PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF; PRAGMA temp_store = MEMORY;"
                               "PRAGMA cache_size = -8192; PRAGMA journal_size_limit = 16777216";

struct statement {
  const char *sql;
  sqlite3_stmt *prepared;
};

void database_init(struct database *database, const char *folder) {
  *database = (struct database){.folder = files_absolute(folder)};
  database->path = files_join(database->folder, "eddy.db");
}

static __attribute__((format(printf, 3, 4))) void fail(struct database *database, enum store_status status,
                                                       const char *format, ...) {
  if (database->status != STORE_OK) return;
  database->status = status;
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(database->error, sizeof database->error, format, arguments);
  va_end(arguments);
}

void database_fail_system(struct database *database, const char *action, int error) {
  bool is_full = error == ENOSPC || error == EDQUOT || error == EFBIG;
  fail(database, is_full ? STORE_FULL : STORE_BROKEN, "cannot %s %s: %s", action, database->folder, strerror(error));
}

static bool check(struct database *database, int code) {
  if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE) return true;
  enum store_status status = STORE_BROKEN;
  if (code == SQLITE_BUSY || code == SQLITE_PROTOCOL) status = STORE_BUSY;
  if (code == SQLITE_FULL || code == SQLITE_IOERR) status = STORE_FULL;
  int error = code == SQLITE_IOERR || code == SQLITE_CANTOPEN ? sqlite3_system_errno(database->handle) : 0;
  fail(database, status, "%s: %s", database->path, error ? strerror(error) : sqlite3_errmsg(database->handle));
  return false;
}

static sqlite3_stmt *prepare(struct database *database, const char *sql) {
  const struct statement *known = (const struct statement *)database->statements.data;
  for (size_t index = 0; index < database->statements.size / sizeof *known; index++) {
    if (known[index].sql == sql) return known[index].prepared;
  }
  struct statement statement = {sql, NULL};
  if (!check(database, sqlite3_prepare_v2(database->handle, sql, -1, &statement.prepared, NULL))) return NULL;
  bytes_append(&database->statements, &statement, sizeof statement);
  return statement.prepared;
}

sqlite3_stmt *database_query(struct database *database, const char *sql, const char *types, ...) {
  sqlite3_stmt *rows = database->status == STORE_OK ? prepare(database, sql) : NULL;
  if (!rows) return NULL;
  sqlite3_reset(rows);
  va_list arguments;
  va_start(arguments, types);
  for (int index = 0; types[index]; index++) {
    if (types[index] == 'i') {
      check(database, sqlite3_bind_int64(rows, index + 1, va_arg(arguments, int64_t)));
      continue;
    }
    const char *data = va_arg(arguments, const char *);
    check(database, types[index] == 's'
                        ? sqlite3_bind_text(rows, index + 1, data, -1, SQLITE_STATIC)
                        : sqlite3_bind_blob64(rows, index + 1, data, va_arg(arguments, size_t), SQLITE_STATIC));
  }
  va_end(arguments);
  return rows;
}

bool database_next(struct database *database, sqlite3_stmt *rows) {
  if (database->status != STORE_OK) return false;
  int code = sqlite3_step(rows);
  check(database, code);
  return code == SQLITE_ROW;
}

int64_t database_run(struct database *database, sqlite3_stmt *rows) {
  int64_t value = 0;
  while (database_next(database, rows))
    value = sqlite3_column_int64(rows, 0);
  return value;
}

static int64_t run(struct database *database, const char *sql) {
  return database_run(database, database_query(database, sql, ""));
}

static void run_script(struct database *database, const char *sql) {
  if (database->status == STORE_OK) check(database, sqlite3_exec(database->handle, sql, NULL, NULL, NULL));
}

// SQLite's own handler soon sleeps 100 ms at a time, and so loses every race against a busy process.
static int pause_while_busy(void *unused, int pauses) {
  (void)unused;
  usleep(BUSY_PAUSE_US);
  return pauses < MOST_BUSY_PAUSES;
}

// All or none, since SQLite takes time in the square of the free pages to remove only some.
static unsigned pages_to_remove(void *argument, const char *name, unsigned pages, unsigned free_pages, unsigned size) {
  (void)name;
  (void)size;
  int64_t used_pages = (int64_t)pages - free_pages;
  if (free_pages <= FEW_PAGES || free_pages < FREE_PAGES_PER_USED * (used_pages - FEW_PAGES)) return 0;
  ((struct database *)argument)->has_shrunk = free_pages > MANY_PAGES;
  return free_pages;
}

static void check_format(struct database *database) {
  int64_t format = run(database, "PRAGMA user_version");
  if (run(database, "PRAGMA application_id") != APPLICATION_ID) {
    fail(database, STORE_BROKEN, "%s is a database of some other program", database->path);
  } else if (format != FORMAT) {
    fail(database, STORE_BROKEN, "%s has format %lld, and this eddy reads format %d; use a newer eddy", database->path,
         (long long)format, FORMAT);
  }
}

void database_close(struct database *database) {
  const struct statement *known = (const struct statement *)database->statements.data;
  for (size_t index = 0; index < database->statements.size / sizeof *known; index++) {
    sqlite3_finalize(known[index].prepared);
  }
  bytes_free(&database->statements);
  sqlite3_close(database->handle);
  database->handle = NULL;
}

static void open_file(struct database *database) {
  int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
  if (!check(database, sqlite3_open_v2(database->path, &database->handle, flags, NULL))) return;
  sqlite3_busy_handler(database->handle, pause_while_busy, NULL);
  sqlite3_autovacuum_pages(database->handle, pages_to_remove, database, NULL);
  if (run(database, "SELECT count(*) FROM sqlite_schema") == 0 && run(database, "PRAGMA user_version") == 0) {
    run_script(database, schema);
  }
  check_format(database);
  run_script(database, settings);
}

static void connect(struct database *database, bool may_create) {
  if (!may_create && access(database->path, F_OK) != 0) {
    if (errno != ENOENT) database_fail_system(database, "read", errno);
    return;
  }
  int error = files_make_private_folder(database->folder);
  int folder = error ? -1 : open(database->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return database_fail_system(database, "make", error ? error : errno);
  // One process at a time, since the settings of a new file cannot be made in a transaction.
  int pauses = 0;
  while (flock(folder, LOCK_EX | LOCK_NB) != 0 && database->status == STORE_OK) {
    if (!pause_while_busy(NULL, pauses++)) fail(database, STORE_BUSY, "%s is locked", database->folder);
  }
  if (database->status == STORE_OK) open_file(database);
  close(folder);
  if (database->status != STORE_OK) database_close(database);
}

bool database_begin(struct database *database, enum database_access access) {
  database->status = STORE_OK;
  if (!database->handle) connect(database, access == DATABASE_CREATE);
  if (!database->handle) return false;
  run(database, access == DATABASE_READ ? "BEGIN" : "BEGIN IMMEDIATE");
  // A newer eddy may have converted the file since it was opened.
  if (run(database, "PRAGMA user_version") != FORMAT) check_format(database);
  database->changes_before = sqlite3_total_changes64(database->handle);
  return database->status == STORE_OK;
}

bool database_commit(struct database *database) {
  if (!database->handle) return false;
  for (sqlite3_stmt *rows = NULL; (rows = sqlite3_next_stmt(database->handle, rows));) {
    sqlite3_reset(rows);
  }
  run(database, "COMMIT");
  if (!sqlite3_get_autocommit(database->handle)) sqlite3_exec(database->handle, "ROLLBACK", NULL, NULL, NULL);
  // The file itself gets shorter only at a checkpoint.
  if (database->has_shrunk) sqlite3_wal_checkpoint(database->handle, NULL);
  database->has_shrunk = false;
  return database->status == STORE_OK && sqlite3_total_changes64(database->handle) != database->changes_before;
}
