#include "store/store.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/memory.h"
#include "base/thread.h"
#include "store/consumer.h"
#include "store/queue.h"

struct store {
  struct consumers consumers;
  struct database database; // the thread's
  bool is_temporary;
  bool is_inline;

  pthread_mutex_t lock;
  pthread_cond_t changed;
  struct store_transaction *first;
  struct store_transaction *last;
  bool finishing;
  bool has_thread;
  pthread_t thread;
};

struct store *store_new(const char *folder, store_post *post, bool is_inline) {
  struct store *store = memory_new(sizeof *store);
  consumers_init(&store->consumers, post);
  char *temporary = folder ? NULL : files_temporary_path("eddy-data");
  database_init(&store->database, folder ? folder : temporary);
  store->is_temporary = !folder;
  store->is_inline = is_inline;
  store->database.stops_timeouts = !is_inline;
  free(temporary);
  pthread_mutex_init(&store->lock, NULL);
  pthread_cond_init(&store->changed, NULL);
  return store;
}

struct consumer *consumer_open(struct store *store, const char *queue, double lease_ms, void *recipient, double token) {
  return consumers_add(&store->consumers, queue, lease_ms, recipient, token);
}

static bool begin(struct store *store, const struct store_transaction *group) {
  enum database_access access = DATABASE_READ;
  for (; group; group = group->next) {
    if (group->access > access) access = group->access;
  }
  if (!database_begin(&store->database, access)) return false;
  if (!store->consumers.leases) store->consumers.leases = lease_table_open(store->database.folder);
  if (!store->consumers.leases) database_fail_system(&store->database, "list consumers in", errno);
  return store->consumers.leases != NULL;
}

static void commit_group(struct store *store, struct store_transaction *group) {
  struct database *database = &store->database;
  bool begun = begin(store, group);
  for (struct store_transaction *transaction = group; begun && transaction; transaction = transaction->next) {
    queue_settle(database, transaction);
    transaction_run(transaction, database, store->consumers.leases);
  }
  if (database_commit(database)) consumers_announce(&store->consumers, store->is_inline);
  while (group) {
    struct store_transaction *transaction = group;
    group = transaction->next;
    if (begun && database->status == STORE_OK) queue_confirm(transaction);
    memcpy(transaction->error, database->error, sizeof transaction->error);
    store->consumers.post(transaction->recipient, transaction->token, database->status);
  }
}

static void *serve(void *argument) {
  struct store *store = argument;
  pthread_mutex_lock(&store->lock);
  while (!store->finishing) {
    if (!store->first) {
      pthread_cond_wait(&store->changed, &store->lock);
      continue;
    }
    struct store_transaction *group = store->first;
    store->first = store->last = NULL;
    pthread_mutex_unlock(&store->lock);
    commit_group(store, group);
    pthread_mutex_lock(&store->lock);
  }
  pthread_mutex_unlock(&store->lock);
  return NULL;
}

void store_submit(struct store *store, struct store_transaction *transaction, void *recipient, double token) {
  transaction->recipient = recipient;
  transaction->token = token;
  transaction->next = NULL;
  if (store->is_inline) return commit_group(store, transaction);
  pthread_mutex_lock(&store->lock);
  *(store->last ? &store->last->next : &store->first) = transaction;
  store->last = transaction;
  if (!store->has_thread) store->thread = thread_start("eddy-store", serve, store);
  store->has_thread = true;
  pthread_mutex_unlock(&store->lock);
  pthread_cond_signal(&store->changed);
}

void store_finish(struct store *store) {
  pthread_mutex_lock(&store->lock);
  bool is_first = !store->finishing;
  store->finishing = true;
  pthread_mutex_unlock(&store->lock);
  pthread_cond_signal(&store->changed);
  if (!is_first) return;
  if (store->has_thread) pthread_join(store->thread, NULL);
  database_close(&store->database);
  if (store->is_temporary) files_remove_flat_folder(store->database.folder);
}

const char *store_folder(const struct store *store) {
  return store->database.folder;
}
