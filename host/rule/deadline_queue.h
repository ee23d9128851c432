// Items in order of `due` and then of `number`, any of which can leave early. A zeroed queue is empty.
//
// Deadlines with equal limits, and events that are nearly in order, arrive in order. Those go on the end of a linked
// list, at a cost that does not depend on its length. An item that belongs before the list's last goes in a heap.
#pragma once

#include <stdint.h>

#include "base/bytes.h"

// The first field of whatever is queued. The queue does not own it.
struct deadline_item {
  double due;
  uint64_t number;
  struct deadline_queue *queue; // NULL while the item is in no queue
  struct deadline_item *earlier;
  struct deadline_item *later;
  size_t place; // in the heap, from 1; 0 in the list
};

struct deadline_queue {
  struct deadline_item *head;
  struct deadline_item *tail;
  struct bytes heap;
  size_t count;
  // If it is set, it orders items that are due together, before their numbers do. It answers as memcmp does.
  int (*break_tie)(const struct deadline_item *one, const struct deadline_item *other);
};

void deadline_queue_add(struct deadline_queue *queue, struct deadline_item *item);
// Removes the item from its queue, if it is in one.
void deadline_queue_remove(struct deadline_item *item);
// Infinity if it is empty.
double deadline_queue_next_due(const struct deadline_queue *queue);
// Takes the first item off if it is due by then; otherwise NULL.
void *deadline_queue_take_due(struct deadline_queue *queue, double time);
// Calls `visit` for each item that would come before `limit`, in no set order. It must not change the queue.
void deadline_queue_visit_before(const struct deadline_queue *queue, const struct deadline_item *limit,
                                 void (*visit)(void *item, void *context), void *context);
