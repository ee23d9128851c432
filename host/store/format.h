// The layout of the SQLite file, and the way there from each older one. docs/queues.md explains each column.
#pragma once

#include <sqlite3.h>

enum { STORE_FORMAT = 2, STORE_APPLICATION_ID = 0x65646479 }; // "eddy"

// By format: the SQL that turns it into the next, inside a transaction. A new file has format 0.
extern const char *const format_migrations[STORE_FORMAT];

// Adds the SQL function checksum(...), which the migrations and the queries use. Returns an SQLite code.
int format_add_checksum(sqlite3 *handle);
