// Holds events until their time has come, as runs, which it merges.
//
//   a range of many events ──copy in order────┐                     ┌── a long stretch of one run, in place
//   a few events ──────copy──> loose ──sort──> runs ──merge by heap──┤
//                                              ^  │                 └── short stretches, copied together
//                                              └──┴── past the allowance, those in memory become one in the file
//
// So the heap is touched once for each stretch, and input that is in order is copied once at most.
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/memory.h"
#include "cell/budget.h"
#include "stream/time_journal.h"
#include "stream/time_run.h"

enum {
  LEAST_SHARED_EVENTS = 32, // fewer cost more to hand over in place than to copy
  MOST_LOOSE_BYTES = 1024 * 1024,
  MOST_GATHERED_BYTES = 256 * 1024,
};

struct heap_entry {
  struct time_stamp stamp; // of the run's next event
  struct time_run *run;
};

struct time_sorter {
  struct bytes heap;
  struct time_block loose;
  double least_loose;
  struct timed_events given;
  struct time_block spent; // what `given` points into, if no run has it any more
  size_t weight;           // of `loose` and the runs that have no part in the file
  size_t count;
  size_t runs_in_file;
  struct time_file file;
  struct time_journal *journal;
};

static _Atomic size_t allowance = (size_t)64 * 1024 * 1024;
static _Atomic size_t total_weight;
static _Atomic size_t sorter_count;

struct time_sorter *time_sorter_new(void) {
  struct time_sorter *sorter = memory_new(sizeof *sorter);
  sorter->least_loose = INFINITY;
  sorter_count++;
  return sorter;
}

double time_sorter_allow(double bytes) {
  return (double)atomic_exchange(&allowance, (size_t)bytes);
}

void time_sorter_set_journal(struct time_sorter *sorter, struct time_journal *journal) {
  sorter->journal = journal;
}

static struct heap_entry *entries_of(const struct bytes *heap) {
  return (struct heap_entry *)heap->data;
}

static size_t size_of(const struct bytes *heap) {
  return heap->size / sizeof(struct heap_entry);
}

static void heap_add(struct bytes *heap, struct time_run *run) {
  struct heap_entry entry = {time_block_stamps(&run->block)[run->taken], run};
  size_t place = size_of(heap);
  bytes_append(heap, &entry, sizeof entry);
  struct heap_entry *entries = entries_of(heap);
  for (; place > 0 && time_stamp_precedes(&entry.stamp, &entries[(place - 1) / 2].stamp); place = (place - 1) / 2) {
    entries[place] = entries[(place - 1) / 2];
  }
  entries[place] = entry;
}

// The place of the earlier of an entry's children. It is past the end if there is none.
static inline size_t earlier_child(const struct bytes *heap, size_t place) {
  const struct heap_entry *entries = entries_of(heap);
  size_t child = 2 * place + 1;
  return child + (child + 1 < size_of(heap) && time_stamp_precedes(&entries[child + 1].stamp, &entries[child].stamp));
}

static void heap_replace_top(struct bytes *heap, struct heap_entry entry) {
  struct heap_entry *entries = entries_of(heap);
  size_t place = 0;
  for (size_t child = earlier_child(heap, 0); child < size_of(heap); child = earlier_child(heap, place)) {
    if (!time_stamp_precedes(&entries[child].stamp, &entry.stamp)) break;
    entries[place] = entries[child];
    place = child;
  }
  entries[place] = entry;
}

static void set_weight(struct time_sorter *sorter, size_t weight) {
  total_weight += weight - sorter->weight;
  sorter->weight = weight;
}

// Moves the first run of the heap past that many events. If that ends its block, the block becomes `spent`.
static void advance(struct time_sorter *sorter, struct bytes *heap, int32_t count) {
  struct time_run *run = entries_of(heap)->run;
  run->taken += count;
  if (run->taken == run->block.count) {
    if (run->end == 0) set_weight(sorter, sorter->weight - run->block.weight);
    time_block_free(&sorter->spent);
    sorter->spent = run->block;
    run->block = (struct time_block){0};
    run->taken = 0;
    if (run->offset < run->end) time_file_read_block(&sorter->file, run);
  }
  if (run->block.count > 0) {
    return heap_replace_top(heap, (struct heap_entry){time_block_stamps(&run->block)[run->taken], run});
  }
  if (run->end > 0 && --sorter->runs_in_file == 0) time_file_close(&sorter->file);
  free(run);
  heap->size -= sizeof(struct heap_entry);
  if (heap->size > 0) heap_replace_top(heap, entries_of(heap)[size_of(heap)]);
}

static void add_run(struct time_sorter *sorter, struct time_block block) {
  struct time_run *run = memory_new(sizeof *run);
  run->block = block;
  heap_add(&sorter->heap, run);
}

static void sort_loose(struct time_sorter *sorter) {
  if (sorter->loose.count == 0) return;
  time_block_sort(&sorter->loose);
  add_run(sorter, sorter->loose);
  sorter->loose = (struct time_block){0};
  sorter->least_loose = INFINITY;
}

static struct time_record next_record(const struct time_run *run, int32_t ahead) {
  const struct time_block *block = &run->block;
  int32_t place = run->taken + ahead;
  return time_record_of(block->batch, block->first + place, block->has_ids, time_block_stamps(block)[place]);
}

// Merges the runs that are in memory into one in the file.
static void spill(struct time_sorter *sorter) {
  sort_loose(sorter);
  struct bytes all = sorter->heap;
  struct bytes in_memory = {0};
  sorter->heap = (struct bytes){0};
  for (size_t place = 0; place < size_of(&all); place++) {
    struct time_run *run = entries_of(&all)[place].run;
    heap_add(run->end > 0 ? &sorter->heap : &in_memory, run);
  }
  struct time_run *merged = memory_new(sizeof *merged);
  merged->offset = sorter->file.size;
  while (in_memory.size > 0) {
    struct time_record record = next_record(entries_of(&in_memory)->run, 0);
    time_file_write(&sorter->file, &record);
    advance(sorter, &in_memory, 1);
  }
  merged->end = time_file_end_run(&sorter->file);
  bytes_free(&all);
  bytes_free(&in_memory);
  time_file_read_block(&sorter->file, merged);
  if (merged->block.count == 0) return free(merged);
  sorter->runs_in_file++;
  heap_add(&sorter->heap, merged);
}

// A sorter with a small share leaves the spilling to those that have more.
static void spill_if_full(struct time_sorter *sorter) {
  size_t most = allowance;
  // Finding the default limit takes several files, which a small run need never read.
  if (total_weight > MOST_LOOSE_BYTES && budget_limit() / 4 < (double)most) most = (size_t)(budget_limit() / 4);
  if (total_weight > most && sorter->weight > most / (2 * sorter_count)) spill(sorter);
}

static void add_loose(struct time_sorter *sorter, const struct time_record *record) {
  size_t others = sorter->weight - sorter->loose.weight;
  time_block_append(&sorter->loose, record);
  set_weight(sorter, others + sorter->loose.weight);
  sorter->count++;
  if (record->head.stamp.time < sorter->least_loose) sorter->least_loose = record->head.stamp.time;
  if (sorter->loose.weight >= MOST_LOOSE_BYTES) sort_loose(sorter);
}

static void add_record(struct time_sorter *sorter, const struct time_record *record) {
  if (sorter->journal) time_journal_note_entry(sorter->journal, record);
  add_loose(sorter, record);
}

// False if any is NaN.
static bool are_in_order(const double *times, int32_t count) {
  bool is_so = !isnan(times[0]);
  for (int32_t place = 1; place < count; place++) {
    is_so &= times[place - 1] <= times[place];
  }
  return is_so;
}

void time_sorter_add(struct time_sorter *sorter, const struct batch *batch, int32_t first, int32_t count,
                     const double *times, const struct time_stamp *stamp) {
  // Events that find it empty are likely to leave at once. Others would keep the whole batch alive for too long.
  bool is_shared = count > 0 && sorter->count == 0 && are_in_order(times, count);
  bool is_run = is_shared || count >= LEAST_SHARED_EVENTS;
  if (is_run) {
    struct time_block block =
        (is_shared ? time_block_of_range : time_block_of_copies)(batch, first, count, times, *stamp);
    set_weight(sorter, sorter->weight + block.weight);
    sorter->count += block.count;
    if (block.count > 0) add_run(sorter, block);
  }
  for (int32_t place = 0; place < count && (sorter->journal || !is_run); place++) {
    if (isnan(times[place])) continue;
    struct time_stamp own = {times[place], stamp->serial + place, stamp->rank, stamp->origin};
    struct time_record record = time_record_of(batch, first + place, false, own);
    if (sorter->journal) time_journal_note_entry(sorter->journal, &record);
    if (!is_run) add_loose(sorter, &record);
  }
  spill_if_full(sorter);
}

void time_sorter_add_one(struct time_sorter *sorter, const struct time_stamp *stamp, double line, const char *packed,
                         size_t packed_size, const char *id, size_t id_size) {
  add_record(sorter, &(struct time_record){{*stamp, line, (uint32_t)packed_size, (uint32_t)id_size}, packed, id});
  spill_if_full(sorter);
}

void time_sorter_add_timed(struct time_sorter *sorter, const struct timed_events *events) {
  for (int32_t place = 0; place < events->count; place++) {
    struct time_record record = time_record_at(events, place);
    add_record(sorter, &record);
  }
  spill_if_full(sorter);
}

bool time_sorter_restore(struct time_sorter *sorter, const char *chunk, size_t size, struct time_stamp *last) {
  struct bytes kept = {0};
  bool is_whole = time_journal_filter(sorter->journal, (struct span){chunk, size}, &kept, last);
  struct span rest = {kept.data, kept.size};
  for (struct time_record record; time_record_take(&rest, &record);) {
    add_loose(sorter, &record);
  }
  bytes_free(&kept);
  spill_if_full(sorter);
  return is_whole;
}

// How many of the run's next events precede `end`. The first is known to.
static int32_t count_before(const struct time_run *run, const struct time_stamp *end) {
  const struct time_stamp *stamps = time_block_stamps(&run->block) + run->taken;
  int32_t least = 1;
  int32_t most = run->block.count - run->taken;
  if (most == 1 || !time_stamp_precedes(&stamps[1], end)) return 1;
  while (least < most) {
    int32_t middle = least + (most - least) / 2;
    if (time_stamp_precedes(&stamps[middle], end)) {
      least = middle + 1;
    } else {
      most = middle;
    }
  }
  return least;
}

static const struct timed_events *give(struct time_sorter *sorter, const struct time_block *block, int32_t from,
                                       int32_t count) {
  const struct time_stamp *stamps = time_block_stamps(block) + from;
  sorter->given = (struct timed_events){block->batch, block->first + from, count, block->has_ids, stamps};
  sorter->count -= count;
  if (sorter->journal) time_journal_note_exit(sorter->journal, &stamps[count - 1]);
  return &sorter->given;
}

const struct timed_events *time_sorter_take(struct time_sorter *sorter, double time, int32_t rank, int32_t most) {
  const struct time_stamp limit = {.time = time, .serial = INFINITY, .rank = rank};
  struct bytes *heap = &sorter->heap;
  struct time_block gathered = {0};
  time_block_free(&sorter->spent);
  if (sorter->least_loose <= time) sort_loose(sorter);
  while (heap->size > 0 && time_stamp_precedes(&entries_of(heap)->stamp, &limit) && !sorter->file.error) {
    struct time_run *run = entries_of(heap)->run;
    size_t second = earlier_child(heap, 0);
    bool is_alone = second >= size_of(heap) || !time_stamp_precedes(&entries_of(heap)[second].stamp, &limit);
    int32_t count = count_before(run, is_alone ? &limit : &entries_of(heap)[second].stamp);
    if (count > most) count = most;
    if (gathered.count == 0 && (is_alone || count >= LEAST_SHARED_EVENTS)) {
      give(sorter, &run->block, run->taken, count);
      advance(sorter, heap, count);
      return &sorter->given;
    }
    if (count >= LEAST_SHARED_EVENTS || count > most - gathered.count || gathered.weight >= MOST_GATHERED_BYTES) break;
    for (int32_t ahead = 0; ahead < count; ahead++) {
      struct time_record record = next_record(run, ahead);
      time_block_append(&gathered, &record);
    }
    advance(sorter, heap, count);
  }
  if (gathered.count == 0) return NULL;
  time_block_free(&sorter->spent);
  sorter->spent = gathered;
  return give(sorter, &gathered, 0, gathered.count);
}

double time_sorter_next_time(const struct time_sorter *sorter) {
  return fmin(sorter->least_loose, sorter->heap.size > 0 ? entries_of(&sorter->heap)->stamp.time : INFINITY);
}

double time_sorter_count(const struct time_sorter *sorter) {
  return (double)sorter->count;
}

int time_sorter_error(const struct time_sorter *sorter) {
  return sorter->file.error;
}

void time_sorter_free(struct time_sorter *sorter) {
  for (size_t place = 0; place < size_of(&sorter->heap); place++) {
    time_block_free(&entries_of(&sorter->heap)[place].run->block);
    free(entries_of(&sorter->heap)[place].run);
  }
  bytes_free(&sorter->heap);
  time_block_free(&sorter->loose);
  time_block_free(&sorter->spent);
  time_file_close(&sorter->file);
  set_weight(sorter, 0);
  sorter_count--;
  free(sorter);
}
