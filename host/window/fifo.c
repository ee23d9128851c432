#include "window/fifo.h"

#include "cell/heap.h"

void fifo_free(struct fifo *fifo) {
  if (fifo->data) heap_block_free(fifo->data, fifo->capacity);
  *fifo = (struct fifo){0};
}

void fifo_push(struct fifo *fifo, const void *data, size_t size) {
  if (size == 0) return;
  if (fifo->end + size > fifo->capacity) {
    struct span kept = fifo_contents(fifo);
    size_t capacity = 2 * kept.size + size;
    struct fifo moved = {.data = heap_block_new(capacity), .end = kept.size, .capacity = capacity};
    memcpy(moved.data, kept.data, kept.size);
    fifo_free(fifo);
    *fifo = moved;
  }
  memcpy(fifo->data + fifo->end, data, size);
  fifo->end += size;
}
