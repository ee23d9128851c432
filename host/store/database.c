#include "store/database.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/memory.h"
#include "cell/outage_ffi.h"
#include "store/format.h"

enum { BUSY_PAUSE_US = 500, MOST_BUSY_PAUSES = 2000 };
// Shrinking the file moves the pages that are in use, so it is put off until they are few.
enum { FREE_PAGES_PER_USED = 16, FEW_PAGES = 32, MANY_PAGES = 512 };

// SQLite takes a file that is shorter than its smallest page for a new database.
enum { LEAST_FILE_BYTES = 512 };
// Checking the structure reads the whole file, which would delay the start on a larger one.
enum { MOST_CHECKED_BYTES = 32 << 20 };

// Debian's build would otherwise write zeros over every message that is acknowledged.
static const char settings[] = "PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF; PRAGMA temp_store = MEMORY;"
                               "PRAGMA cache_size = -8192; PRAGMA journal_size_limit = 16777216;"
                               "PRAGMA cell_size_check = ON";

struct statement {
  const char *sql;
  sqlite3_stmt *prepared;
};

void database_init(struct database *database, const char *folder) {
  *database = (struct database){.folder = files_absolute(folder), .lock = -1};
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

void database_fail_damaged(struct database *database, const char *format, ...) {
  char what[DATABASE_ERROR_SIZE];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(what, sizeof what, format, arguments);
  va_end(arguments);
  fail(database, STORE_DAMAGED, "%s is damaged: %s", database->path, what);
}

static bool check(struct database *database, int code) {
  if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE) return true;
  if (code == SQLITE_CORRUPT) database_fail_damaged(database, "%s", sqlite3_errmsg(database->handle));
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
// The outage begins here, since the cell that waits for the commit would learn of it only later.
static int pause_while_busy(void *argument, int pauses) {
  struct database *database = argument;
  if (database->stops_timeouts && !database->has_waited) {
    database->has_waited = true;
    outage_begin(clock_monotonic_ms());
  }
  usleep(BUSY_PAUSE_US);
  return pauses < MOST_BUSY_PAUSES;
}

// All or none, since SQLite takes time in the square of the free pages to remove only some. It also writes each page
// that it removes to the log, once they outgrow its cache. So where there are many, the file is rebuilt instead.
static unsigned pages_to_remove(void *argument, const char *name, unsigned pages, unsigned free_pages, unsigned size) {
  (void)name;
  (void)size;
  struct database *database = argument;
  int64_t used_pages = (int64_t)pages - free_pages;
  if (free_pages <= FEW_PAGES || free_pages < FREE_PAGES_PER_USED * (used_pages - FEW_PAGES)) return 0;
  database->is_shrinking = free_pages > MANY_PAGES;
  return database->is_shrinking && !database->cannot_rebuild ? 0 : free_pages;
}

// SQLite before 3.51.3 can corrupt the file if one connection checkpoints while another commits. Its own write lock
// does not cover the checkpoint that follows a commit, so writers hold this lock around both.
static void lock_folder(struct database *database) {
  if (database->lock < 0) database->lock = open(database->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (database->lock < 0) return database_fail_system(database, "open", errno);
  for (int pauses = 0; database->status == STORE_OK && !database->is_locked; pauses++) {
    database->is_locked = flock(database->lock, LOCK_EX | LOCK_NB) == 0;
    if (!database->is_locked && !pause_while_busy(database, pauses))
      fail(database, STORE_BUSY, "%s is locked", database->folder);
  }
}

static int64_t read_format(struct database *database) {
  int64_t format = run(database, "PRAGMA user_version");
  if (format < 1 || run(database, "PRAGMA application_id") != STORE_APPLICATION_ID) {
    fail(database, STORE_BROKEN, "%s is a database of some other program", database->path);
  } else if (format > STORE_FORMAT) {
    fail(database, STORE_BROKEN, "%s has format %lld, and this eddy reads format %d; use a newer eddy", database->path,
         (long long)format, STORE_FORMAT);
  }
  return format;
}

static void migrate(struct database *database, bool is_new) {
  run(database, "BEGIN IMMEDIATE");
  for (int64_t format = is_new ? 0 : read_format(database); database->status == STORE_OK && format < STORE_FORMAT;)
    run_script(database, format_migrations[format++]);
  run(database, "COMMIT");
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

static void open_file(struct database *database, const char *path, int flags) {
  flags |= SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX;
  if (!check(database, sqlite3_open_v2(path, &database->handle, flags, NULL))) return;
  sqlite3_busy_handler(database->handle, pause_while_busy, database);
  sqlite3_autovacuum_pages(database->handle, pages_to_remove, database, NULL);
  check(database, format_add_checksum(database->handle));
}

// The file gets its name only once it is complete, so an empty one can only be the result of damage.
static void create(struct database *database) {
  int error = files_make_private_folder(database->folder);
  if (error) return database_fail_system(database, "make", error);
  lock_folder(database);
  if (database->status != STORE_OK || access(database->path, F_OK) == 0) return;
  unlinkat(database->lock, "eddy.db.new", 0);
  unlinkat(database->lock, "eddy.db-wal", 0);
  char *draft = files_join(database->folder, "eddy.db.new");
  open_file(database, draft, SQLITE_OPEN_CREATE);
  run_script(database, "PRAGMA journal_mode = MEMORY; PRAGMA page_size = 8192; PRAGMA auto_vacuum = FULL");
  migrate(database, true);
  run_script(database, "PRAGMA journal_mode = WAL");
  database_close(database);
  if (database->status == STORE_OK && (rename(draft, database->path) != 0 || fsync(database->lock) != 0))
    database_fail_system(database, "write to", errno);
  free(draft);
}

void database_check_structure(struct database *database) {
  if (!database->needs_check) return;
  sqlite3_stmt *faults = database_query(database, "PRAGMA integrity_check(1)", "");
  const char *fault = database_next(database, faults) ? (const char *)sqlite3_column_text(faults, 0) : "ok";
  const char *last_line = strrchr(fault, '\n');
  if (strcmp(fault, "ok") != 0) database_fail_damaged(database, "%s", last_line ? last_line + 1 : fault);
  sqlite3_reset(faults);
  database->needs_check = database->status != STORE_OK;
}

static void connect(struct database *database, bool may_create) {
  struct stat file;
  if (may_create && access(database->path, F_OK) != 0) create(database);
  if (database->status != STORE_OK) return;
  if (stat(database->path, &file) != 0) {
    if (errno != ENOENT) database_fail_system(database, "read", errno);
    return;
  }
  if (file.st_size < LEAST_FILE_BYTES)
    return database_fail_damaged(database, "it has been cut short; restore it, or remove it to start afresh");
  open_file(database, database->path, 0);
  bool is_old = read_format(database) < STORE_FORMAT;
  run_script(database, settings);
  database->needs_check = file.st_size <= MOST_CHECKED_BYTES;
  if (is_old) lock_folder(database);
  if (is_old) migrate(database, false);
  if (database->status != STORE_OK) database_close(database);
}

bool database_begin(struct database *database, enum database_access access) {
  database->status = STORE_OK;
  if (!database->handle) connect(database, access == DATABASE_CREATE);
  if (!database->handle) return false;
  if (access != DATABASE_READ) lock_folder(database);
  run(database, access == DATABASE_READ ? "BEGIN" : "BEGIN IMMEDIATE");
  // A newer eddy may have converted the file since it was opened.
  if (run(database, "PRAGMA user_version") != STORE_FORMAT) read_format(database);
  database->changes_before = sqlite3_total_changes64(database->handle);
  return database->status == STORE_OK;
}

// Rebuilding takes time only for the pages in use, and needs room for a copy of those. A failure loses nothing.
static void finish_shrinking(struct database *database) {
  sqlite3 *handle = database->handle;
  bool was_in_place = database->cannot_rebuild;
  database->cannot_rebuild =
      !was_in_place && sqlite3_exec(handle, "PRAGMA temp_store = FILE; VACUUM", NULL, NULL, NULL) != SQLITE_OK;
  sqlite3_exec(handle, "PRAGMA temp_store = MEMORY", NULL, NULL, NULL);
  // The file itself gets shorter only at a checkpoint.
  sqlite3_wal_checkpoint(handle, NULL);
}

static bool finish_transaction(struct database *database) {
  for (sqlite3_stmt *rows = NULL; (rows = sqlite3_next_stmt(database->handle, rows));) {
    sqlite3_reset(rows);
  }
  run(database, "COMMIT");
  if (!sqlite3_get_autocommit(database->handle)) sqlite3_exec(database->handle, "ROLLBACK", NULL, NULL, NULL);
  bool has_changed = sqlite3_total_changes64(database->handle) != database->changes_before;
  if (database->is_shrinking && database->status == STORE_OK) finish_shrinking(database);
  database->is_shrinking = false;
  return database->status == STORE_OK && has_changed;
}

bool database_commit(struct database *database) {
  bool has_changed = database->handle && finish_transaction(database);
  if (database->is_locked) flock(database->lock, LOCK_UN);
  if (database->has_waited) outage_end(clock_monotonic_ms());
  database->is_locked = database->has_waited = false;
  return has_changed;
}
