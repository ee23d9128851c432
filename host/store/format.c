#include "store/format.h"

#include <endian.h>
#include <stdint.h>
#include <xxhash.h>

const char *const format_migrations[STORE_FORMAT] = {
    "CREATE TABLE sequence (next_id INTEGER NOT NULL) STRICT;"
    "INSERT INTO sequence VALUES (1);"
    "CREATE TABLE blocks (id INTEGER PRIMARY KEY, pushed_ms INTEGER NOT NULL, lines BLOB NOT NULL) STRICT;"
    "CREATE TABLE spans (id INTEGER PRIMARY KEY, count INTEGER NOT NULL, block INTEGER NOT NULL, queue TEXT NOT NULL,"
    " attempts INTEGER NOT NULL DEFAULT 0, interrupted INTEGER NOT NULL DEFAULT 0, due_ms INTEGER NOT NULL DEFAULT 0,"
    " consumer INTEGER NOT NULL DEFAULT 0, turn INTEGER NOT NULL DEFAULT 0) STRICT;"
    "CREATE INDEX spans_by_state ON spans (consumer, queue, due_ms);"
    "CREATE TABLE state (space TEXT, key BLOB, value BLOB NOT NULL, PRIMARY KEY (space, key)) STRICT, WITHOUT ROWID;"
    "PRAGMA application_id = 0x65646479; PRAGMA user_version = 1",

    "ALTER TABLE sequence ADD checksum INTEGER; UPDATE sequence SET checksum = checksum(next_id);"
    "ALTER TABLE blocks ADD checksum INTEGER; UPDATE blocks SET checksum = checksum(id, pushed_ms, lines);"
    "ALTER TABLE spans ADD checksum INTEGER; UPDATE spans SET checksum = checksum(id, count, block, queue);"
    // Without a rowid, each search would read the whole of every large value that it passes.
    "ALTER TABLE state RENAME TO former_state;"
    "CREATE TABLE state (space TEXT NOT NULL, key BLOB NOT NULL, key_checksum INTEGER, checksum INTEGER,"
    " value BLOB NOT NULL, UNIQUE (space, key)) STRICT;"
    "INSERT INTO state SELECT space, key, checksum(space, key), checksum(space, key, value), value FROM former_state;"
    "DROP TABLE former_state;"
    "CREATE TABLE push_ids (queue TEXT, id BLOB, pushed_ms INTEGER NOT NULL, PRIMARY KEY (queue, id))"
    " STRICT, WITHOUT ROWID;"
    "CREATE INDEX push_ids_by_age ON push_ids (pushed_ms);"
    "PRAGMA user_version = 2",
};

// Its results are stored, so it must never change.
static void checksum(sqlite3_context *context, int count, sqlite3_value **values) {
  uint64_t hash = 0;
  for (int index = 0; index < count; index++) {
    if (sqlite3_value_type(values[index]) == SQLITE_INTEGER) {
      uint64_t number = htole64((uint64_t)sqlite3_value_int64(values[index]));
      hash = XXH3_64bits_withSeed(&number, sizeof number, hash);
    } else {
      const void *data = sqlite3_value_blob(values[index]);
      hash = XXH3_64bits_withSeed(data, (size_t)sqlite3_value_bytes(values[index]), hash);
    }
  }
  sqlite3_result_int(context, (int32_t)hash);
}

int format_add_checksum(sqlite3 *handle) {
  return sqlite3_create_function(handle, "checksum", -1, SQLITE_UTF8 | SQLITE_DETERMINISTIC, NULL, checksum, NULL,
                                 NULL);
}
