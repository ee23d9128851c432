#include "rule/deadline_queue.h"

#include <math.h>
#include <stdbool.h>

static bool precedes(const struct deadline_queue *queue, const struct deadline_item *one,
                     const struct deadline_item *other) {
  if (one->due != other->due) return one->due < other->due;
  int order = queue->break_tie ? queue->break_tie(one, other) : 0;
  return order != 0 ? order < 0 : one->number < other->number;
}

static size_t heap_size(const struct deadline_queue *queue) {
  return queue->heap.size / sizeof(void *);
}

static struct deadline_item **at(const struct deadline_queue *queue, size_t place) {
  return (struct deadline_item **)queue->heap.data + place - 1;
}

static void put(struct deadline_queue *queue, size_t place, struct deadline_item *item) {
  *at(queue, place) = item;
  item->place = place;
}

// Puts the item into the heap, starting from a place that is empty.
static void sift(struct deadline_queue *queue, size_t place, struct deadline_item *item) {
  for (; place > 1 && precedes(queue, item, *at(queue, place / 2)); place /= 2) {
    put(queue, place, *at(queue, place / 2));
  }
  for (size_t below = 2 * place; below <= heap_size(queue); place = below, below *= 2) {
    if (below < heap_size(queue) && precedes(queue, *at(queue, below + 1), *at(queue, below))) below++;
    if (!precedes(queue, *at(queue, below), item)) break;
    put(queue, place, *at(queue, below));
  }
  put(queue, place, item);
}

void deadline_queue_add(struct deadline_queue *queue, struct deadline_item *item) {
  item->queue = queue;
  queue->count++;
  if (queue->tail && precedes(queue, item, queue->tail)) {
    bytes_append(&queue->heap, &item, sizeof(void *));
    sift(queue, heap_size(queue), item);
    return;
  }
  item->place = 0;
  item->earlier = queue->tail;
  item->later = NULL;
  *(queue->tail ? &queue->tail->later : &queue->head) = item;
  queue->tail = item;
}

void deadline_queue_remove(struct deadline_item *item) {
  struct deadline_queue *queue = item->queue;
  if (!queue) return;
  item->queue = NULL;
  queue->count--;
  if (item->place == 0) {
    *(item->earlier ? &item->earlier->later : &queue->head) = item->later;
    *(item->later ? &item->later->earlier : &queue->tail) = item->earlier;
    return;
  }
  struct deadline_item *last = *at(queue, heap_size(queue));
  queue->heap.size -= sizeof(void *);
  if (last != item) sift(queue, item->place, last);
  if (queue->heap.size == 0) bytes_free(&queue->heap);
}

static struct deadline_item *first(const struct deadline_queue *queue) {
  if (queue->heap.size == 0) return queue->head;
  return queue->head && precedes(queue, queue->head, *at(queue, 1)) ? queue->head : *at(queue, 1);
}

double deadline_queue_next_due(const struct deadline_queue *queue) {
  return queue->count > 0 ? first(queue)->due : INFINITY;
}

void *deadline_queue_take_due(struct deadline_queue *queue, double time) {
  struct deadline_item *item = first(queue);
  if (!item || item->due > time) return NULL;
  deadline_queue_remove(item);
  return item;
}

void deadline_queue_visit_before(const struct deadline_queue *queue, const struct deadline_item *limit,
                                 void (*visit)(void *item, void *context), void *context) {
  for (struct deadline_item *item = queue->head; item && precedes(queue, item, limit); item = item->later) {
    visit(item, context);
  }
  // Walks the heap depth first. From a place that is not before it, it goes to the next right sibling at or above it.
  for (size_t place = 1; place > 0;) {
    if (place <= heap_size(queue) && precedes(queue, *at(queue, place), limit)) {
      visit(*at(queue, place), context);
      place *= 2;
    } else {
      place >>= __builtin_ctzll(~place);
      place += place > 0;
    }
  }
}
