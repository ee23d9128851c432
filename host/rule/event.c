#include "rule/event.h"

#include "cell/heap.h"

static struct span copy_to(char *to, struct span bytes) {
  return bytes.data ? (struct span){memcpy(to, bytes.data, bytes.size), bytes.size} : bytes;
}

static size_t size_of(const struct event *event) {
  return sizeof *event + event->packed.size + event->packed_id.size;
}

struct event *event_retain(struct event *event) {
  if (event->references > 0) {
    event->references++;
    return event;
  }
  struct event *kept = heap_block_new(size_of(event));
  *kept = *event;
  kept->references = 1;
  kept->packed = copy_to((char *)(kept + 1), event->packed);
  kept->packed_id = copy_to((char *)(kept + 1) + event->packed.size, event->packed_id);
  return kept;
}

void event_release(struct event *event) {
  if (event && event->references > 0 && --event->references == 0) heap_block_free(event, size_of(event));
}
