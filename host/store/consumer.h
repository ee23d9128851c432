// A process's consumers, and the thread that renews their leases and wakes those that wait. It is apart from the cells
// and from SQLite, so neither a script that computes nor a slow disk lets a lease run out.
#pragma once

#include <pthread.h>

#include "store/lease_table.h"
#include "store/store.h"

struct consumers {
  store_post *post;
  struct lease_table *_Atomic leases; // NULL until there is a database
  pthread_mutex_t lock;
  struct consumer *first;
  bool has_thread;
};

struct consumer {
  struct consumers *all;
  char *queue;
  double lease_ms;
  void *recipient;
  double token;

  // Under the lock. The store's thread, which alone sets the first two, reads them without it.
  struct slot slot;
  uint32_t seen_changes;
  bool watching;
  double watching_since_ms;
  struct consumer *next;

  // The store's thread only.
  int64_t last_turn;
  bool owns_slot; // what the last consumer in this slot held has been put back
};

void consumers_init(struct consumers *all, store_post *post);
// Tells every process of a commit. With `wakes_own`, this one's consumers have their notices when it returns.
void consumers_announce(struct consumers *all, bool wakes_own);
struct consumer *consumers_add(struct consumers *all, const char *queue, double lease_ms, void *recipient,
                               double token);
// Before each take, on the store's thread. Returns 0 or an errno.
int consumer_prepare(struct consumer *consumer);
