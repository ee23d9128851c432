// A rank orders as a deadline does, so a priority mailbox is a heap of timers that are all due.
#include <math.h>
#include <stdlib.h>

#include "actor/mailbox.h"
#include "base/memory.h"
#include "cell/timers.h"

struct priority_queue {
  struct timers heap;
};

struct priority_queue *priority_queue_new(void) {
  return memory_new(sizeof(struct priority_queue));
}

void priority_queue_free(struct priority_queue *priority_queue) {
  timers_free(&priority_queue->heap);
  free(priority_queue);
}

int32_t priority_queue_add(struct priority_queue *priority_queue, double rank) {
  return timers_add(&priority_queue->heap, rank, false);
}

void priority_queue_remove(struct priority_queue *priority_queue, int32_t ticket) {
  timers_remove(&priority_queue->heap, ticket);
}

int32_t priority_queue_take(struct priority_queue *priority_queue) {
  return timers_take_due(&priority_queue->heap, INFINITY);
}
