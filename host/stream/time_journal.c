// Events leave a sorter in order, so one mark can say that thousands have left, and no stored chunk is ever rewritten.
// A further mark is needed only when the time has gone back.
#include "stream/time_journal.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

enum { KEPT_BYTES = 1024 * 1024 };

// The events up to `last_serial` that do not come after `stamp` have left. The store holds this struct.
struct mark {
  struct time_stamp stamp;
  double last_serial;
};

struct time_journal {
  struct bytes entered; // records, since the last cut
  struct bytes chunk;
  struct bytes marks; // their stamps fall and their serials rise
  double last_serial;
};

struct time_journal *time_journal_new(void) {
  return memory_new(sizeof(struct time_journal));
}

void time_journal_free(struct time_journal *journal) {
  bytes_free(&journal->entered);
  bytes_free(&journal->chunk);
  bytes_free(&journal->marks);
  free(journal);
}

void time_journal_note_entry(struct time_journal *journal, const struct time_record *record) {
  time_record_write(&journal->entered, record);
  journal->last_serial = fmax(journal->last_serial, record->head.stamp.serial);
}

void time_journal_note_exit(struct time_journal *journal, const struct time_stamp *stamp) {
  const struct mark *marks = (const struct mark *)journal->marks.data;
  size_t count = journal->marks.size / sizeof *marks;
  while (count > 0 && !time_stamp_precedes(stamp, &marks[count - 1].stamp)) {
    count--;
  }
  journal->marks.size = count * sizeof *marks;
  bytes_append(&journal->marks, &(struct mark){*stamp, journal->last_serial}, sizeof *marks);
}

bool time_journal_has_left(const struct time_journal *journal, const struct time_stamp *stamp) {
  const struct mark *marks = (const struct mark *)journal->marks.data;
  for (size_t place = journal->marks.size / sizeof *marks; place > 0; place--) {
    if (stamp->serial > marks[place - 1].last_serial) break;
    if (!time_stamp_precedes(&marks[place - 1].stamp, stamp)) return true;
  }
  return false;
}

bool time_journal_filter(const struct time_journal *journal, struct span chunk, struct bytes *kept,
                         struct time_stamp *last) {
  *last = (struct time_stamp){.time = -INFINITY};
  while (chunk.size > 0) {
    struct time_record record;
    if (!time_record_take(&chunk, &record) || !isfinite(record.head.stamp.time)) return false;
    if (time_journal_has_left(journal, &record.head.stamp)) continue;
    time_record_write(kept, &record);
    if (time_stamp_precedes(last, &record.head.stamp)) *last = record.head.stamp;
  }
  return true;
}

static void clear(struct bytes *bytes) {
  if (bytes->capacity > KEPT_BYTES) bytes_free(bytes);
  bytes->size = 0;
}

const char *time_journal_cut(struct time_journal *journal, size_t *size, struct time_stamp *last) {
  clear(&journal->chunk);
  time_journal_filter(journal, (struct span){journal->entered.data, journal->entered.size}, &journal->chunk, last);
  clear(&journal->entered);
  *size = journal->chunk.size;
  return journal->chunk.data;
}

const char *time_journal_marks(const struct time_journal *journal, size_t *size) {
  *size = journal->marks.size;
  return journal->marks.data;
}

void time_journal_set_marks(struct time_journal *journal, const char *marks, size_t size, double last_serial) {
  journal->marks.size = 0;
  bytes_append(&journal->marks, marks, size - size % sizeof(struct mark));
  journal->last_serial = last_serial;
}
