#include "rule/journal.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/memory.h"
#include "cell/heap.h"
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
  int32_t code;
  int32_t added;
  bool has_changed;
};

// Where a rule's new records go.
struct filling {
  struct log *log;
  int32_t code;
};

struct journal {
  struct ring changed; // logs, as is the next
  struct ring unchanged;
  struct bytes output;
  struct log_change change;
  double last_record_id;
  struct filling filling[]; // by rule, from 1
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
  struct journal *journal = memory_new(sizeof *journal + (rule_count + 1) * sizeof(struct filling));
  ring_init(&journal->changed);
  ring_init(&journal->unchanged);
  return journal;
}

void journal_use_code(struct journal *journal, int32_t rule, int32_t code) {
  journal->filling[rule].code = code;
}

static struct log *log_new(struct journal *journal, int32_t rule, int32_t code, double id) {
  struct log *log = memory_new(sizeof *log);
  *log = (struct log){.journal = journal, .id = id, .rule = rule, .code = code};
  ring_init(&log->changed);
  ring_init(&log->unchanged);
  ring_join(&journal->unchanged, &log->ring);
  return log;
}

// The block for that many bytes of entries. It grows in steps of at most a quarter.
static size_t room_for(size_t size) {
  size_t step = size < 64 ? 16 : (size_t)1 << (61 - __builtin_clzll(size));
  return (size + step - 1) & ~(step - 1);
}

static void add_entries(struct record *record, const void *data, size_t size) {
  if (size == 0) return;
  size_t room = room_for(record->entries_size);
  if (record->entries_size + size > room) {
    char *grown = heap_block_new(room_for(record->entries_size + size));
    if (record->entries) {
      memcpy(grown, record->entries, record->entries_size);
      heap_block_free(record->entries, room);
    }
    record->entries = grown;
  }
  memcpy(record->entries + record->entries_size, data, size);
  record->entries_size += size;
}

static struct record *record_of(enum record_kind kind, struct event *event, uint64_t number) {
  struct record *record = heap_block_new(sizeof *record);
  *record = (struct record){.event = event_retain(event), .number = number, .kind = (int16_t)kind};
  return record;
}

static size_t stored_size(const struct record *record) {
  return sizeof(struct record_head) + record->event->packed.size + record->event->packed_id.size + record->entries_size;
}

static void record_free(struct record *record) {
  if (record->entries) heap_block_free(record->entries, room_for(record->entries_size));
  event_release(record->event);
  heap_block_free(record, sizeof *record);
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

static void enter_log(struct journal *journal, int32_t rule, int32_t code, struct record *record) {
  struct log *log = journal->filling[rule].log;
  if (!log || log->added == RECORDS_PER_LOG || log->code != code) {
    log = journal->filling[rule].log = log_new(journal, rule, code, journal_new_id(0));
  }
  record->log = log;
  record->id = ++journal->last_record_id;
  record->logged = 0;
  log->added++;
  log->live_bytes += sizeof(struct chunk_head) + stored_size(record);
  ring_join(&log->changed, &record->ring);
  note_change(log);
}

static void leave_log(struct record *record) {
  struct log *log = record->log;
  if (record->logged > 0) bytes_append(&log->removals, &(struct chunk_head){record->id, 0}, sizeof(struct chunk_head));
  log->live_bytes -= sizeof(struct chunk_head) + stored_size(record);
  ring_leave(&record->ring);
  note_change(log);
}

struct record *record_new(struct journal *journal, int32_t rule, enum record_kind kind, struct event *event,
                          uint64_t number) {
  struct record *record = record_of(kind, event, number);
  enter_log(journal, rule, journal->filling[rule].code, record);
  return record;
}

void record_add(struct record *record, enum entry_kind kind, double time, struct span text) {
  if (!record) return;
  if (record->logged == stored_size(record)) {
    ring_leave(&record->ring);
    ring_join(&record->log->changed, &record->ring);
    note_change(record->log);
  }
  struct entry_head head = {time, (uint32_t)text.size, kind};
  add_entries(record, &head, sizeof head);
  add_entries(record, text.data, text.size);
  record->log->live_bytes += sizeof head + text.size;
}

void record_end(struct record *record) {
  if (!record) return;
  leave_log(record);
  record_free(record);
}

void record_move(struct record *record) {
  leave_log(record);
  enter_log(record->log->journal, record->log->rule, record->log->code, record);
}

void record_move_to_present_code(struct record *record) {
  struct log *log = record->log;
  leave_log(record);
  enter_log(log->journal, log->rule, log->journal->filling[log->rule].code, record);
}

int32_t record_code(const struct record *record) {
  return record->log->code;
}

static void write_start(struct bytes *output, const struct record *record) {
  const struct event *event = record->event;
  struct record_head head = {
      .time = event->item.due,
      .number = (double)record->number,
      .line = event->line,
      .event_size = (uint32_t)event->packed.size,
      .id_size = (uint32_t)event->packed_id.size,
      .source = event->source,
      .kind = record->kind,
  };
  bytes_append(output, &head, sizeof head);
  bytes_append(output, event->packed.data, head.event_size);
  if (head.id_size > 0) bytes_append(output, event->packed_id.data, head.id_size);
}

void record_write(struct bytes *output, const struct record *record, size_t from) {
  struct chunk_head head = {record->id, (uint32_t)(stored_size(record) - from)};
  bytes_append(output, &head, sizeof head);
  if (from == 0) write_start(output, record);
  size_t size = from == 0 ? record->entries_size : head.size;
  if (size > 0) bytes_append(output, record->entries + record->entries_size - size, size);
}

// Writes what the log has gained. If that would make it over twice its live size, it writes the whole log instead.
static bool write_log(struct bytes *output, struct log *log) {
  for (struct record *record; (record = ring_take(&log->changed));) {
    record_write(output, record, record->logged);
    record->logged = stored_size(record);
    ring_join(&log->unchanged, &record->ring);
  }
  if (log->removals.size > 0) bytes_append(output, log->removals.data, log->removals.size);
  bytes_free(&log->removals);
  if (output->size > 0) log->stored_bytes += output->size + ROW_OVERHEAD_BYTES;
  if (log->live_bytes > 0 && log->stored_bytes <= 2 * log->live_bytes + SLACK_BYTES) return false;
  output->size = 0;
  for (struct ring *ring = log->unchanged.after; ring != &log->unchanged; ring = ring->after) {
    record_write(output, (struct record *)ring, 0);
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
  journal->change = (struct log_change){log->id, log->code, replaces, output->data, output->size};
  log->has_changed = false;
  ring_join(&journal->unchanged, &log->ring);
  if (log->live_bytes > 0) return &journal->change;
  if (journal->filling[log->rule].log == log) journal->filling[log->rule].log = NULL;
  log_disown(log);
  return &journal->change;
}

// A record by its id, while its log is being read.
struct loaded {
  struct hash_link link;
  struct record *record;
};

// Takes the head, the event and its id off a record's first chunk. NULL if they are cut short.
static struct record *read_start(struct span *bytes) {
  struct record_head head;
  struct event event = {0};
  if (!packed_take(bytes, &head, sizeof head) || !packed_take_span(bytes, head.event_size, &event.packed)) return NULL;
  if (head.id_size > 0 && !packed_take_span(bytes, head.id_size, &event.packed_id)) return NULL;
  event.item.due = head.time;
  event.line = head.line;
  event.source = head.source;
  return record_of(head.kind, &event, (uint64_t)head.number);
}

// False if the chunk is damaged.
static bool load_chunk(struct log *log, struct hash_table *by_id, double id, struct span bytes) {
  struct hash_link *link = hash_table_find(by_id, (uint64_t)id);
  while (link && link->hash != (uint64_t)id) {
    link = link->next;
  }
  struct loaded *loaded = (struct loaded *)link;
  if (bytes.size == 0) {
    if (!loaded) return true;
    ring_leave(&loaded->record->ring);
    record_free(loaded->record);
    hash_table_remove(by_id, &loaded->link);
    free(loaded);
    return true;
  }
  if (!loaded) {
    struct record *record = read_start(&bytes);
    if (!record) return false;
    record->log = log;
    record->id = id;
    ring_join(&log->unchanged, &record->ring);
    loaded = memory_new(sizeof *loaded);
    *loaded = (struct loaded){.link.hash = (uint64_t)id, .record = record};
    hash_table_add(by_id, &loaded->link);
  }
  add_entries(loaded->record, bytes.data, bytes.size);
  return true;
}

struct log *log_load(struct journal *journal, int32_t rule, int32_t code, double id, struct span chunks,
                     struct bytes *records) {
  struct log *log = log_new(journal, rule, code, id);
  struct hash_table by_id = {0};
  bool is_whole = true;
  log->stored_bytes = chunks.size;
  while (chunks.size > 0 && is_whole) {
    struct chunk_head head;
    struct span bytes;
    is_whole = packed_take(&chunks, &head, sizeof head) && packed_take_span(&chunks, head.size, &bytes) &&
               head.record >= 1 && head.record < 0x1p53 && load_chunk(log, &by_id, head.record, bytes);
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
    record->logged = stored_size(record);
    log->live_bytes += sizeof(struct chunk_head) + stored_size(record);
    if (record->id > journal->last_record_id) journal->last_record_id = record->id;
    bytes_append(records, (void *)&record, sizeof(void *));
  }
  if (log->live_bytes == 0) note_change(log);
  return is_whole ? log : NULL;
}
