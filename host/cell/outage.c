#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "cell/outage_ffi.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int open_count;
static _Atomic double began_ms;
static _Atomic double ended_total_ms;

void outage_begin(double now_ms) {
  pthread_mutex_lock(&lock);
  if (open_count++ == 0) began_ms = now_ms;
  pthread_mutex_unlock(&lock);
}

void outage_end(double now_ms) {
  pthread_mutex_lock(&lock);
  if (open_count == 1 && now_ms > began_ms) ended_total_ms = ended_total_ms + now_ms - began_ms;
  open_count--;
  pthread_mutex_unlock(&lock);
}

bool outage_is_on(void) {
  return open_count > 0;
}

double outage_total_ms(double now_ms) {
  if (open_count == 0) return ended_total_ms;
  pthread_mutex_lock(&lock);
  double total_ms = ended_total_ms + (open_count > 0 && now_ms > began_ms ? now_ms - began_ms : 0);
  pthread_mutex_unlock(&lock);
  return total_ms;
}
