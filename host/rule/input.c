#include "rule/input.h"

#include "rule/prefetch.h"
#include "stream/batch.h"

static void scan_next(struct input *input, const struct rule_state *rule, struct fields *fields) {
  const struct batch *batch = input->events.batch;
  int32_t offset = input->scanned++;
  prefetch_events(&input->events, offset);
  if (input->key_field != FIELD_NONE) {
    struct scalar *key = &input->keys[input->tail % INPUT_RING];
    *key = fields_peek(fields, input->key_field, batch_packed(batch, input->events.first + offset));
    if (!shard_owns(input->shard, key)) return;
    prefetch_bucket(rule, input->hashes[input->tail % INPUT_RING] = scalar_hash(key));
  }
  input->offsets[input->tail++ % INPUT_RING] = offset;
}

bool input_take(struct input *input, const struct rule_state *rule, struct fields *fields, struct event *event,
                struct input_key *key) {
  while (input->tail - input->head < PREFETCH_EVENTS && input->scanned < input->events.count) {
    scan_next(input, rule, fields);
  }
  if (input->head == input->tail) return false;
  if (input->key_field != FIELD_NONE) prefetch_keys(rule, input->hashes, INPUT_RING - 1, input->head);
  *key = (struct input_key){input->keys[input->head % INPUT_RING], input->hashes[input->head % INPUT_RING]};
  int32_t offset = input->offsets[input->head++ % INPUT_RING];
  const struct batch *batch = input->events.batch;
  const struct batch_event *given = &batch->events[input->events.first + offset];
  bool has_id = input->events.has_ids && given->text_size > 0;
  event->item.due = input->events.stamps[offset].time;
  event->source = input->events.stamps[offset].origin;
  event->packed = batch_packed(batch, input->events.first + offset);
  event->packed_id = has_id ? (struct span){batch->text + given->text_start, given->text_size} : (struct span){0};
  event->line = given->line;
  return true;
}

void input_set_key_field(struct input *input, int key_field) {
  if (key_field == input->key_field) return;
  if (input->head != input->tail) input->scanned = input->offsets[input->head % INPUT_RING];
  input->tail = input->head;
  input->key_field = key_field;
}
