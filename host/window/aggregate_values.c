// first, last and list, which keep values as they are. The running state lists the panes that have any.
#include "window/aggregate.h"
#include "window/fifo.h"

struct values {
  struct fifo packed;
  uint32_t count;
};

static size_t limit_of(const struct aggregate *aggregate) {
  return aggregate->kind == &LIST_AGGREGATE ? (size_t)aggregate->parameter : 1;
}

static void add(const struct aggregate *aggregate, void *state, const struct value *value) {
  struct values *values = state;
  if (aggregate->kind == &LAST_AGGREGATE) values->count = values->packed.end = 0;
  if (values->count == limit_of(aggregate)) return;
  struct span packed = value_packed(value);
  fifo_push(&values->packed, packed.data, packed.size);
  values->count++;
}

static bool write_panes(const struct aggregate *aggregate, const struct values *const *panes, size_t pane_count,
                        struct bytes *out) {
  size_t head = out->size;
  size_t count = 0;
  if (aggregate->kind == &LIST_AGGREGATE) value_put_head(out, PACKED_ARRAY, 0);
  size_t pane = aggregate->kind == &LAST_AGGREGATE && pane_count > 0 ? pane_count - 1 : 0;
  for (; pane < pane_count && count < limit_of(aggregate); pane++) {
    for (struct span rest = fifo_contents(&panes[pane]->packed); rest.size > 0 && count < limit_of(aggregate);
         count++) {
      struct span packed = value_take(&rest);
      bytes_append(out, packed.data, packed.size);
    }
  }
  if (aggregate->kind == &LIST_AGGREGATE) packed_put_count(out->data + head + 1, count);
  return out->size > head;
}

static bool write_values(const struct aggregate *aggregate, const void *state, struct bytes *out) {
  const struct values *values = state;
  return write_panes(aggregate, &values, 1, out);
}

static void free_values(void *state) {
  fifo_free(&((struct values *)state)->packed);
}

static void save(const void *state, struct bytes *out) {
  const struct values *values = state;
  struct span packed = fifo_contents(&values->packed);
  char *to = bytes_room(out, 2 * PACKED_MOST_SIZE_BYTES + packed.size);
  out->size = packed_put_text(packed_put_size(to, values->count), packed) - out->data;
}

static bool load(void *state, struct span *rest) {
  struct values *values = state;
  struct span packed;
  if (!packed_take_size(rest, &values->count) || !packed_take_text(rest, &packed)) return false;
  fifo_push(&values->packed, packed.data, packed.size);
  return true;
}

static void enter(const struct aggregate *aggregate, void *running, const void *state) {
  (void)aggregate;
  if (((const struct values *)state)->count > 0) fifo_push(running, (const void *)&state, sizeof state);
}

static void leave(const struct aggregate *aggregate, void *running, const void *state) {
  (void)aggregate;
  if (((const struct values *)state)->count > 0) fifo_drop(running, sizeof state);
}

static bool write_running(const struct aggregate *aggregate, const void *running, struct bytes *out) {
  struct span panes = fifo_contents(running);
  return write_panes(aggregate, (const struct values *const *)panes.data, panes.size / sizeof(void *), out);
}

static void free_running(void *running) {
  fifo_free(running);
}

#define VALUES_KIND(is_growing)                                                                                        \
  {                                                                                                                    \
    .grows = (is_growing), .state = {sizeof(struct values), write_values, free_values}, .add = add, .save = save,      \
    .load = load, .running = {sizeof(struct fifo), write_running, free_running}, .enter = enter, .leave = leave        \
  }

const struct aggregate_kind FIRST_AGGREGATE = VALUES_KIND(false), LAST_AGGREGATE = VALUES_KIND(false),
                            LIST_AGGREGATE = VALUES_KIND(true);
