#include <math.h>

#include "rule/engine.h"

#include "rule/reload_ffi.h"

void engine_set_lateness(struct engine *engine, double lateness_ms) {
  engine->lateness_ms = lateness_ms;
}

void engine_inherit(struct engine *successor, struct engine *engine) {
  successor->latest = engine->latest;
  struct deadline_queue seen = {0};
  for (struct event *event; (event = deadline_queue_take_due(&engine->sorting, INFINITY));) {
    // Otherwise a recovery would restore both the event and its copy.
    record_end(engine->journal, event->record);
    event->record = NULL;
    struct event borrowed = *event;
    borrowed.references = 0;
    borrowed.item = (struct deadline_item){.due = event->item.due, .number = ++successor->serial};
    engine_sort(successor, event_retain(&borrowed));
    deadline_queue_add(&seen, &event->item);
  }
  while (seen.count > 0) {
    deadline_queue_add(&engine->sorting, deadline_queue_take_due(&seen, INFINITY));
  }
  bytes_free(&seen.heap);
}
