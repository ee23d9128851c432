#include "rule/journal.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/memory.h"

enum { KEPT_OUTPUT_BYTES = 1024 * 1024 };

struct part {
  struct record changed; // the heads of rings
  struct record unchanged;
  struct bytes removals;
  size_t live_bytes;
};

struct journal {
  struct part parts[JOURNAL_PARTS];
  struct bytes output;
};

// The engines of several cells write to one log.
static _Atomic uint64_t last_id;

struct journal *journal_new(void) {
  struct journal *journal = memory_new(sizeof *journal);
  for (struct part *part = journal->parts; part < journal->parts + JOURNAL_PARTS; part++) {
    part->changed.before = part->changed.after = &part->changed;
    part->unchanged.before = part->unchanged.after = &part->unchanged;
  }
  return journal;
}

static void leave_ring(struct record *record) {
  record->before->after = record->after;
  record->after->before = record->before;
}

static void join_ring(struct record *head, struct record *record) {
  record->before = head->before;
  record->after = head;
  head->before = head->before->after = record;
}

static void free_ring(struct record *head) {
  for (struct record *record = head->after, *next; record != head; record = next) {
    next = record->after;
    bytes_free(&record->data);
    free(record);
  }
}

void journal_free(struct journal *journal) {
  if (!journal) return;
  for (struct part *part = journal->parts; part < journal->parts + JOURNAL_PARTS; part++) {
    free_ring(&part->changed);
    free_ring(&part->unchanged);
    bytes_free(&part->removals);
  }
  bytes_free(&journal->output);
  free(journal);
}

static struct record *begin_record(struct journal *journal, struct record_head head, size_t size) {
  struct record *record = memory_resize(NULL, sizeof *record);
  *record = (struct record){
      .data = {memory_resize(NULL, size), 0, size},
      .id = (double)(atomic_fetch_add_explicit(&last_id, 1, memory_order_relaxed) + 1),
      .part = journal_part_of(&(struct event){.source = head.source}),
  };
  bytes_append(&record->data, &head, sizeof head);
  join_ring(&journal->parts[record->part].changed, record);
  journal->parts[record->part].live_bytes += sizeof(struct chunk_head) + size;
  return record;
}

struct record *record_new(struct journal *journal, enum record_kind kind, const struct event *event, uint64_t number) {
  struct record_head head = {
      .time = event->item.due,
      .number = (double)number,
      .line = event->line,
      .event_size = (uint32_t)event->packed.size,
      .id_size = (uint32_t)event->packed_id.size,
      .source = event->source,
      .kind = kind,
  };
  struct record *record = begin_record(journal, head, sizeof head + head.event_size + head.id_size);
  bytes_append(&record->data, event->packed.data, head.event_size);
  if (head.id_size > 0) bytes_append(&record->data, event->packed_id.data, head.id_size);
  return record;
}

struct record_head record_head(const char *data) {
  struct record_head head;
  memcpy(&head, data, sizeof head);
  return head;
}

struct record *record_copy(struct journal *journal, struct span stored, int32_t source) {
  struct record_head head = record_head(stored.data);
  head.source = source;
  struct record *record = begin_record(journal, head, stored.size);
  bytes_append(&record->data, stored.data + sizeof head, stored.size - sizeof head);
  return record;
}

void record_add(struct journal *journal, struct record *record, enum entry_kind kind, double time, struct span text) {
  if (!record) return;
  struct part *part = &journal->parts[record->part];
  if (record->logged == record->data.size) {
    leave_ring(record);
    join_ring(&part->changed, record);
  }
  struct entry_head head = {time, (uint32_t)text.size, kind};
  char *end = bytes_room(&record->data, sizeof head + text.size);
  memcpy(end, &head, sizeof head);
  if (text.size > 0) memcpy(end + sizeof head, text.data, text.size);
  record->data.size += sizeof head + text.size;
  part->live_bytes += sizeof head + text.size;
}

void record_end(struct journal *journal, struct record *record) {
  if (!record) return;
  struct part *part = &journal->parts[record->part];
  if (record->logged > 0) bytes_append(&part->removals, &(struct chunk_head){record->id, 0}, sizeof(struct chunk_head));
  part->live_bytes -= sizeof(struct chunk_head) + record->data.size;
  leave_ring(record);
  bytes_free(&record->data);
  free(record);
}

static void write_chunk(struct bytes *output, struct record *record, size_t from) {
  struct chunk_head head = {record->id, (uint32_t)(record->data.size - from)};
  bytes_append(output, &head, sizeof head);
  bytes_append(output, record->data.data + from, head.size);
  record->logged = record->data.size;
}

const char *journal_cut(struct journal *journal, int32_t number, bool whole, size_t *size) {
  struct part *part = &journal->parts[number];
  struct bytes *output = &journal->output;
  if (output->capacity > KEPT_OUTPUT_BYTES) bytes_free(output);
  output->size = 0;
  for (struct record *record = part->unchanged.after; whole && record != &part->unchanged; record = record->after) {
    write_chunk(output, record, 0);
  }
  while (part->changed.after != &part->changed) {
    struct record *record = part->changed.after;
    write_chunk(output, record, whole ? 0 : record->logged);
    leave_ring(record);
    join_ring(&part->unchanged, record);
  }
  if (!whole && part->removals.size > 0) bytes_append(output, part->removals.data, part->removals.size);
  bytes_free(&part->removals);
  *size = output->size;
  return output->data;
}

double journal_live_bytes(const struct journal *journal, int32_t part) {
  return (double)journal->parts[part].live_bytes;
}
