#include "rule/first_wait.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "cell/heap.h"

struct first_wait *first_wait_new(struct bytes *first_waits, struct wait *model, double limit_ms) {
  size_t place = 0;
  while (place < first_waits->size / sizeof(void *) && ((struct first_wait **)first_waits->data)[place]->model) {
    place++;
  }
  if (place == first_waits->size / sizeof(void *)) {
    struct first_wait *added = memory_new(sizeof *added);
    bytes_append(first_waits, &added, sizeof(void *));
  }
  struct first_wait *first_wait = ((struct first_wait **)first_waits->data)[place];
  *first_wait = (struct first_wait){.model = model, .references = 1, .number = (int32_t)place + 1};
  wait_begin(model, 0, limit_ms);
  return first_wait;
}

void first_wait_release(struct first_wait *first_wait) {
  if (!first_wait || --first_wait->references > 0) return;
  wait_free(first_wait->model);
  first_wait->model = NULL;
  bytes_free(&first_wait->placeholders);
}

void first_waits_free(struct bytes *first_waits) {
  for (size_t place = 0; place < first_waits->size / sizeof(void *); place++) {
    free(((struct first_wait **)first_waits->data)[place]);
  }
  bytes_free(first_waits);
}

static bool is_plain(const struct scalar *value) {
  return value->kind > SCALAR_OTHER && !(value->kind == SCALAR_NUMBER && isnan(value->number));
}

struct wait *first_wait_begin(const struct first_wait *first_wait, struct fields *fields, double now) {
  const struct wait *model = first_wait->model;
  if (model->outcome != OUTCOME_NONE) return NULL;
  for (uint64_t rest = first_wait->fields; rest; rest &= rest - 1) {
    int field = __builtin_ctzll(rest);
    const struct scalar *value = fields_value(fields, field);
    if (!is_plain(value) || ((first_wait->numbers >> field & 1) && value->kind != SCALAR_NUMBER)) return NULL;
    if ((first_wait->bounds >> field & 1) && value->kind < SCALAR_NUMBER) return NULL;
  }
  const struct placeholder *placeholders = (struct placeholder *)first_wait->placeholders.data;
  size_t placeholder_count = first_wait->placeholders.size / sizeof *placeholders;
  // The model's own text is shared.
  size_t shared_from = (char *)(model->tests + model->test_count) - (char *)model;
  size_t size = shared_from;
  for (size_t number = 0; number < placeholder_count; number++) {
    const struct scalar *value = fields_value(fields, placeholders[number].field);
    if (value->kind == SCALAR_STRING) size += value->text.size;
  }
  struct wait *wait = memcpy(heap_block_new(size), model, shared_from);
  wait->size = size;
  wait->tests = (struct test *)(wait->members + wait->count);
  char *text = (char *)wait + shared_from;
  for (size_t number = 0; number < placeholder_count; number++) {
    text =
        test_set_value(&wait->tests[placeholders[number].test], fields_value(fields, placeholders[number].field), text);
  }
  wait_postpone(wait, now);
  return wait;
}
