#include "rule/journal.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/memory.h"
#include "rule/hash_table.h"

enum { RECORDS_PER_LOG = 4096, KEPT_OUTPUT_BYTES = 1024 * 1024 };
// What a stored row costs besides its chunks, and how much waste is never worth replacing a log for.
enum { ROW_OVERHEAD_BYTES = 64, SLACK_BYTES = 4096 };

struct log {
  struct ring ring;    // among the journal's changed or unchanged logs
  struct ring changed; // records, as is the next
  struct ring unchanged;
  struct journal *journal;
  struct bytes removals;
  size_t live_bytes; // its size if it held just its present records
  size_t stored_bytes;
  double id;
  int32_t rule;
  int32_t added;
  bool has_changed;
};

struct journal {
  struct ring changed; // logs, as is the next
  struct ring unchanged;
  struct bytes output;
  struct log_change change;
  double last_record_id;
  struct log *filling[]; // by rule, from 1: the log that new records go to
};

// The engines of several cells store their logs side by side.
static _Atomic uint64_t last_log_id;

double journal_new_id(double used) {
  uint64_t last = atomic_load(&last_log_id);
  while (last < (uint64_t)used && !atomic_compare_exchange_weak(&last_log_id, &last, (uint64_t)used)) {
  }
  return (double)(atomic_fetch_add(&last_log_id, 1) + 1);
}

static void ring_init(struct ring *ring) {
  ring->before = ring->after = ring;
}

static void ring_leave(struct ring *ring) {
  ring->before->after = ring->after;
  ring->after->before = ring->before;
}

static void ring_join(struct ring *head, struct ring *ring) {
  ring->before = head->before;
  ring->after = head;
  head->before = head->before->after = ring;
}

// Takes the first member out of the ring. NULL if it is empty.
static void *ring_take(struct ring *head) {
  struct ring *first = head->after;
  if (first == head) return NULL;
  head->after = first->after;
  head->after->before = head;
  return first;
}

struct journal *journal_new(int32_t rule_count) {
  struct journal *journal = memory_new(sizeof *journal + (rule_count + 1) * sizeof(void *));
  ring_init(&journal->changed);
  ring_init(&journal->unchanged);
  return journal;
}

static struct log *log_new(struct journal *journal, int32_t rule, double id) {
  struct log *log = memory_new(sizeof *log);
  *log = (struct log){.journal = journal, .id = id, .rule = rule};
  ring_init(&log->changed);
  ring_init(&log->unchanged);
  ring_join(&journal->unchanged, &log->ring);
  return log;
}

static void record_free(struct record *record) {
  bytes_free(&record->data);
  free(record);
}

static void log_free(struct log *log) {
  for (struct record *record; (record = ring_take(&log->changed)) || (record = ring_take(&log->unchanged));) {
    record_free(record);
  }
  bytes_free(&log->removals);
  free(log);
}

void log_disown(struct log *log) {
  ring_leave(&log->ring);
  log_free(log);
}

void journal_free(struct journal *journal) {
  if (!journal) return;
  for (struct log *log; (log = ring_take(&journal->changed)) || (log = ring_take(&journal->unchanged));) {
    log_free(log);
  }
  bytes_free(&journal->output);
  free(journal);
}

static void note_change(struct log *log) {
  if (log->has_changed) return;
  log->has_changed = true;
  ring_leave(&log->ring);
  ring_join(&log->journal->changed, &log->ring);
}

static void enter_log(struct journal *journal, int32_t rule, struct record *record) {
  struct log *log = journal->filling[rule];
  if (!log || log->added == RECORDS_PER_LOG) {
    log = journal->filling[rule] = log_new(journal, rule, journal_new_id(0));
  }
  record->log = log;
  record->id = ++journal->last_record_id;
  record->logged = 0;
  log->added++;
  log->live_bytes += sizeof(struct chunk_head) + record->data.size;
  ring_join(&log->changed, &record->ring);
  note_change(log);
}

static void leave_log(struct record *record) {
  struct log *log = record->log;
  if (record->logged > 0) bytes_append(&log->removals, &(struct chunk_head){record->id, 0}, sizeof(struct chunk_head));
  log->live_bytes -= sizeof(struct chunk_head) + record->data.size;
  ring_leave(&record->ring);
  note_change(log);
}

// Most records never grow, so they begin with no room to spare.
static struct record *record_with_room(size_t size) {
  struct record *record = memory_resize(NULL, sizeof *record);
  *record = (struct record){.data = {memory_resize(NULL, size), 0, size}};
  return record;
}

struct record *record_new(struct journal *journal, int32_t rule, enum record_kind kind, const struct event *event,
                          uint64_t number) {
  struct record_head head = {
      .time = event->item.due,
      .number = (double)number,
      .line = event->line,
      .event_size = (uint32_t)event->packed.size,
      .id_size = (uint32_t)event->packed_id.size,
      .source = event->source,
      .kind = kind,
  };
  struct record *record = record_with_room(sizeof head + head.event_size + head.id_size);
  bytes_append(&record->data, &head, sizeof head);
  bytes_append(&record->data, event->packed.data, head.event_size);
  if (head.id_size > 0) bytes_append(&record->data, event->packed_id.data, head.id_size);
  enter_log(journal, rule, record);
  return record;
}

struct record_head record_head(const struct record *record) {
  struct record_head head;
  memcpy(&head, record->data.data, sizeof head);
  return head;
}

struct event record_event(const struct record *record, struct span *entries) {
  struct record_head head = record_head(record);
  const char *packed = record->data.data + sizeof head;
  entries->data = packed + head.event_size + head.id_size;
  entries->size = record->data.size - (entries->data - record->data.data);
  return (struct event){
      .item.due = head.time,
      .packed = {packed, head.event_size},
      .packed_id = {head.id_size > 0 ? packed + head.event_size : NULL, head.id_size},
      .line = head.line,
      .source = head.source,
  };
}

void record_add(struct record *record, enum entry_kind kind, double time, struct span text) {
  if (!record) return;
  if (record->logged == record->data.size) {
    ring_leave(&record->ring);
    ring_join(&record->log->changed, &record->ring);
    note_change(record->log);
  }
  struct entry_head head = {time, (uint32_t)text.size, kind};
  bytes_append(&record->data, &head, sizeof head);
  if (text.size > 0) bytes_append(&record->data, text.data, text.size);
  record->log->live_bytes += sizeof head + text.size;
}

void record_end(struct record *record) {
  if (!record) return;
  leave_log(record);
  record_free(record);
}

void record_move(struct record *record) {
  leave_log(record);
  enter_log(record->log->journal, record->log->rule, record);
}

static void write_chunk(struct bytes *output, struct record *record, size_t from) {
  struct chunk_head head = {record->id, (uint32_t)(record->data.size - from)};
  bytes_append(output, &head, sizeof head);
  bytes_append(output, record->data.data + from, head.size);
  record->logged = record->data.size;
}

// Writes what the log has gained. If that would make it over twice its live size, it writes the whole log instead.
static bool write_log(struct bytes *output, struct log *log) {
  for (struct record *record; (record = ring_take(&log->changed));) {
    write_chunk(output, record, record->logged);
    ring_join(&log->unchanged, &record->ring);
  }
  if (log->removals.size > 0) bytes_append(output, log->removals.data, log->removals.size);
  bytes_free(&log->removals);
  if (output->size > 0) log->stored_bytes += output->size + ROW_OVERHEAD_BYTES;
  if (log->live_bytes > 0 && log->stored_bytes <= 2 * log->live_bytes + SLACK_BYTES) return false;
  output->size = 0;
  for (struct ring *ring = log->unchanged.after; ring != &log->unchanged; ring = ring->after) {
    write_chunk(output, (struct record *)ring, 0);
  }
  log->stored_bytes = output->size;
  return true;
}

const struct log_change *journal_next_change(struct journal *journal) {
  struct bytes *output = &journal->output;
  if (output->capacity > KEPT_OUTPUT_BYTES) bytes_free(output);
  output->size = 0;
  struct log *log = ring_take(&journal->changed);
  if (!log) return NULL;
  bool replaces = write_log(output, log);
  journal->change = (struct log_change){log->id, log->rule, replaces, output->data, output->size};
  log->has_changed = false;
  ring_join(&journal->unchanged, &log->ring);
  if (log->live_bytes > 0) return &journal->change;
  if (journal->filling[log->rule] == log) journal->filling[log->rule] = NULL;
  log_disown(log);
  return &journal->change;
}

// A record by its id, while its log is being read.
struct loaded {
  struct hash_link link;
  struct record *record;
};

static void load_chunk(struct log *log, struct hash_table *by_id, double id, struct span bytes) {
  struct hash_link *link = hash_table_find(by_id, (uint64_t)id);
  while (link && link->hash != (uint64_t)id) {
    link = link->next;
  }
  struct loaded *loaded = (struct loaded *)link;
  if (!loaded && bytes.size > 0) {
    loaded = memory_new(sizeof *loaded);
    *loaded = (struct loaded){.link.hash = (uint64_t)id, .record = record_with_room(bytes.size)};
    loaded->record->log = log;
    loaded->record->id = id;
    ring_join(&log->unchanged, &loaded->record->ring);
    hash_table_add(by_id, &loaded->link);
  }
  if (bytes.size > 0) {
    bytes_append(&loaded->record->data, bytes.data, bytes.size);
  } else if (loaded) {
    ring_leave(&loaded->record->ring);
    record_free(loaded->record);
    hash_table_remove(by_id, &loaded->link);
    free(loaded);
  }
}

static bool is_sound(const struct record *record) {
  if (record->data.size < sizeof(struct record_head)) return false;
  struct record_head head = record_head(record);
  return sizeof head + (size_t)head.event_size + head.id_size <= record->data.size;
}

struct log *log_load(struct journal *journal, int32_t rule, double id, struct span chunks, struct bytes *records) {
  struct log *log = log_new(journal, rule, id);
  struct hash_table by_id = {0};
  bool is_whole = true;
  log->stored_bytes = chunks.size;
  while (chunks.size > 0 && is_whole) {
    struct chunk_head head;
    struct span bytes;
    is_whole = packed_take(&chunks, &head, sizeof head) && packed_take_span(&chunks, head.size, &bytes) &&
               head.record >= 1 && head.record < 0x1p53;
    if (is_whole) load_chunk(log, &by_id, head.record, bytes);
  }
  for (size_t bucket = 0; bucket < by_id.bucket_count; bucket++) {
    for (struct hash_link *link = by_id.buckets[bucket], *next; link; link = next) {
      next = link->next;
      free(link);
    }
  }
  free((void *)by_id.buckets);
  for (struct ring *ring = log->unchanged.after; ring != &log->unchanged; ring = ring->after) {
    struct record *record = (struct record *)ring;
    is_whole = is_whole && is_sound(record);
    record->logged = record->data.size;
    log->live_bytes += sizeof(struct chunk_head) + record->data.size;
    if (record->id > journal->last_record_id) journal->last_record_id = record->id;
    bytes_append(records, (void *)&record, sizeof(void *));
  }
  if (log->live_bytes == 0) note_change(log);
  return is_whole ? log : NULL;
}
