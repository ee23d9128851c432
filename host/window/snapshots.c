#include "window/snapshots.h"

#include <stdlib.h>

// Below this, replacing the log would cost more than it saves.
enum { TOLERATED_BYTES = 64 * 1024, MOST_KEPT_BYTES = 1024 * 1024 };

enum record_kind { RECORD_GROUP, RECORD_MEMBER, RECORD_ADDITION, RECORD_REMOVAL };

struct __attribute__((packed)) record_head {
  uint64_t id;
  uint32_t size;
  uint8_t kind;
};

static struct stored **changed_items(const struct snapshots *snapshots) {
  return (struct stored **)snapshots->changed.data;
}

void snapshots_list_as_changed(struct snapshots *snapshots, struct stored *item) {
  bytes_append(&snapshots->changed, (const void *)&item, sizeof(void *));
  item->changed = snapshots->changed.size / sizeof(void *);
}

static size_t begin_record(struct snapshots *snapshots, enum record_kind kind, const struct stored *item) {
  struct bytes *records = &snapshots->records;
  if (records->size == 0 && records->capacity > MOST_KEPT_BYTES) bytes_free(records);
  bytes_append(records, &(struct record_head){.id = item->id, .kind = kind}, sizeof(struct record_head));
  return records->size - sizeof(struct record_head);
}

void snapshots_end_record(struct snapshots *snapshots, size_t start) {
  size_t size = snapshots->records.size - start - sizeof(struct record_head);
  packed_put_count(snapshots->records.data + start + offsetof(struct record_head, size), size);
}

size_t snapshots_begin_addition(struct snapshots *snapshots, const struct stored *item) {
  return begin_record(snapshots, RECORD_ADDITION, item);
}

void snapshots_note_removal(struct snapshots *snapshots, struct stored *item) {
  if (!snapshots->is_durable) return;
  if (item->changed) {
    snapshots->changed.size -= sizeof(void *);
    struct stored *last = changed_items(snapshots)[snapshots->changed.size / sizeof(void *)];
    changed_items(snapshots)[item->changed - 1] = last;
    last->changed = item->changed;
  }
  if (item->size > 0) begin_record(snapshots, RECORD_REMOVAL, item);
  snapshots->live_bytes -= item->size;
}

bool snapshots_are_mostly_stale(const struct snapshots *snapshots) {
  return snapshots->logged_bytes + snapshots->records.size > 3 * snapshots->live_bytes + TOLERATED_BYTES;
}

void snapshots_start_over(struct snapshots *snapshots) {
  snapshots->records.size = snapshots->logged_bytes = 0;
}

struct span snapshots_cut(struct snapshots *snapshots, snapshot_saver *save, void *context) {
  struct bytes *records = &snapshots->records;
  for (size_t place = 0; place < snapshots->changed.size / sizeof(void *); place++) {
    struct stored *item = changed_items(snapshots)[place];
    size_t start = begin_record(snapshots, item->is_member ? RECORD_MEMBER : RECORD_GROUP, item);
    save(context, item, records);
    snapshots_end_record(snapshots, start);
    snapshots->live_bytes += records->size - start - item->size;
    item->size = records->size - start;
    item->changed = 0;
  }
  struct span cut = {records->data, records->size};
  snapshots->logged_bytes += cut.size;
  snapshots->changed.size = records->size = 0;
  return cut;
}

struct record {
  uint64_t id;
  enum record_kind kind;
  struct span bytes;
};

struct snapshot_index {
  struct bytes items; // in the order of their ids
};

static int compare_records(const void *one, const void *other) {
  const struct record *left = one;
  const struct record *right = other;
  if (left->id != right->id) return left->id < right->id ? -1 : 1;
  return left->bytes.data < right->bytes.data ? -1 : 1;
}

static int compare_id(const void *id, const void *item) {
  uint64_t wanted = *(const uint64_t *)id;
  uint64_t own = (*(struct stored *const *)item)->id;
  return (wanted > own) - (wanted < own);
}

struct stored *snapshot_index_find(const struct snapshot_index *index, uint64_t id) {
  size_t count = index->items.size / sizeof(void *);
  struct stored **found = count > 0 ? bsearch(&id, index->items.data, count, sizeof(void *), compare_id) : NULL;
  return found ? *found : NULL;
}

// The records are those of one item, in the order in which they were written.
static bool restore_item(struct snapshots *snapshots, const struct record *first, const struct record *end,
                         const struct snapshot_reader *reader, struct snapshot_index *index) {
  const struct record *last = end - 1;
  while (last > first && last->kind == RECORD_ADDITION) {
    last--;
  }
  if (last->kind >= RECORD_ADDITION) return last->kind == RECORD_REMOVAL;
  struct stored head = {last->id, last->bytes.size + sizeof(struct record_head), 0, last->kind == RECORD_MEMBER};
  struct stored *item = reader->load(reader->context, index, head, last->bytes);
  if (!item) return false;
  snapshots->live_bytes += head.size;
  bytes_append(&index->items, (const void *)&item, sizeof(void *));
  while (++last < end) {
    if (!reader->add(reader->context, item, last->bytes)) return false;
  }
  return true;
}

bool snapshots_restore(struct snapshots *snapshots, struct span log, const struct snapshot_reader *reader) {
  struct bytes list = {0};
  struct snapshot_index index = {0};
  bool is_sound = true;
  snapshots->logged_bytes = log.size;
  while (is_sound && log.size > 0) {
    struct record_head head = {0};
    struct span bytes = {0};
    is_sound = packed_take(&log, &head, sizeof head) && packed_take_span(&log, head.size, &bytes);
    bytes_append(&list, &(struct record){head.id, head.kind, bytes}, sizeof(struct record));
  }
  struct record *records = (struct record *)list.data;
  size_t count = is_sound ? list.size / sizeof *records : 0;
  if (count > 0) qsort(records, count, sizeof *records, compare_records);
  for (size_t first = 0, end = 1; is_sound && first < count; end++) {
    if (end < count && records[end].id == records[first].id) continue;
    is_sound = restore_item(snapshots, records + first, records + end, reader, &index);
    first = end;
  }
  bytes_free(&list);
  bytes_free(&index.items);
  return is_sound;
}

void snapshots_free(struct snapshots *snapshots) {
  bytes_free(&snapshots->changed);
  bytes_free(&snapshots->records);
}
