// The embedded store: queues and keyed state in one SQLite file, which several processes may share.
//
//   any thread: store_submit ──> pending ══swap══> one SQLite commit, one sync ──> a notice for each transaction
//
// SQLite runs on a thread of its own. Whatever gathers during one commit goes in the next. The folder is made by the
// first transaction that adds something; until then every queue is empty.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "store/store_ffi.h"

// Called on the store's threads.
typedef void store_post(void *recipient, double token, int64_t status);

// Touches no file and starts no thread. A NULL folder stands for a temporary one, which store_finish removes.
// If `is_inline`, one thread makes every submission and commits it itself, so that a virtual run repeats exactly.
struct store *store_new(const char *folder, store_post *post, bool is_inline);
// For the end of the process: finishes the commit in progress and closes the file.
void store_finish(struct store *store);
