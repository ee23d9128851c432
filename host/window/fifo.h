// A queue of bytes in the cell's heap, so that it counts towards the memory limit. A zeroed one is empty.
#pragma once

#include "value/packed.h"

struct fifo {
  char *data;
  size_t start;
  size_t end;
  size_t capacity;
};

void fifo_push(struct fifo *fifo, const void *data, size_t size);
// Leaves it empty and usable.
void fifo_free(struct fifo *fifo);

static inline struct span fifo_contents(const struct fifo *fifo) {
  return (struct span){fifo->data ? fifo->data + fifo->start : "", fifo->end - fifo->start};
}

static inline void fifo_drop(struct fifo *fifo, size_t size) {
  fifo->start += size;
}
