#include <pthread.h>
#include <stdlib.h>

#include "base/memory.h"
#include "cell/cell.h"
#include "cell/permits_ffi.h"

struct waiter {
  struct waiter *next;
  struct cell *cell;
  double token;
};

struct permits {
  pthread_mutex_t lock;
  int32_t limit;
  int32_t out;
  struct waiter *first;
  struct waiter **last;
  struct permits *earlier;
};

// All that were made, so that a leak checker finds them.
static struct permits *_Atomic latest;

struct permits *permits_new(int32_t limit) {
  struct permits *permits = memory_new(sizeof *permits);
  pthread_mutex_init(&permits->lock, NULL);
  permits->limit = limit;
  permits->last = &permits->first;
  permits->earlier = latest;
  latest = permits;
  return permits;
}

static void grant_and_unlock(struct permits *permits) {
  while (permits->first && permits->out < permits->limit) {
    struct waiter *waiter = permits->first;
    permits->first = waiter->next;
    if (!permits->first) permits->last = &permits->first;
    permits->out++;
    cell_post(waiter->cell, waiter->token, 0, NULL);
    free(waiter);
  }
  pthread_mutex_unlock(&permits->lock);
}

void permits_set_limit(struct permits *permits, int32_t limit) {
  pthread_mutex_lock(&permits->lock);
  permits->limit = limit;
  grant_and_unlock(permits);
}

bool permits_acquire(struct permits *permits, struct cell *cell, double token) {
  pthread_mutex_lock(&permits->lock);
  bool is_granted = permits->out < permits->limit;
  if (is_granted) {
    permits->out++;
  } else {
    struct waiter *waiter = memory_new(sizeof *waiter);
    *waiter = (struct waiter){.cell = cell, .token = token};
    *permits->last = waiter;
    permits->last = &waiter->next;
  }
  pthread_mutex_unlock(&permits->lock);
  return is_granted;
}

void permits_release(struct permits *permits) {
  pthread_mutex_lock(&permits->lock);
  permits->out--;
  grant_and_unlock(permits);
}
