#include "stream/time_run.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/files.h"
#include "base/memory.h"

enum {
  BYTES_PER_BLOCK = 512, // beside its events
  BYTES_PER_EVENT = sizeof(struct batch_event) + sizeof(struct time_stamp),
  FILE_BLOCK_BYTES = 64 * 1024,
  PAGE_BYTES = 4096,
};

static void weigh(struct time_block *block) {
  const struct batch_event *events = block->batch->events + block->first;
  size_t packed_size = events[block->count].packed_start - events->packed_start;
  block->weight = BYTES_PER_BLOCK + packed_size + (size_t)block->count * BYTES_PER_EVENT;
}

struct time_block time_block_of_range(const struct batch *batch, int32_t first, int32_t count, const double *times,
                                      struct time_stamp stamp) {
  struct time_block block = {.batch = (struct batch *)batch, .first = first, .count = count};
  batch_retain(block.batch);
  struct time_stamp *stamps = (struct time_stamp *)bytes_reserve(&block.stamps, count * sizeof stamp);
  for (int32_t place = 0; place < count; place++) {
    stamps[place] = (struct time_stamp){times[place], stamp.serial + place, stamp.rank, stamp.origin};
  }
  weigh(&block);
  return block;
}

// A stable merge sort of places by their times. Stretches that are in order already cost one comparison.
static void sort_places(int32_t *places, int32_t *spare, int32_t count, const double *times) {
  if (count < 2) return;
  int32_t half = count / 2;
  sort_places(places, spare, half, times);
  sort_places(places + half, spare, count - half, times);
  if (times[places[half - 1]] <= times[places[half]]) return;
  memcpy(spare, places, half * sizeof *places);
  for (int32_t left = 0, right = half, to = 0; left < half; to++) {
    bool takes_right = right < count && times[places[right]] < times[spare[left]];
    places[to] = takes_right ? places[right++] : spare[left++];
  }
}

struct time_block time_block_of_copies(const struct batch *batch, int32_t first, int32_t count, const double *times,
                                       struct time_stamp stamp) {
  int32_t *places = memory_resize(NULL, 2 * sizeof *places * count);
  struct time_block block = {0};
  bool is_in_order = true;
  double last = -INFINITY;
  for (int32_t place = 0; place < count; place++) {
    if (isnan(times[place])) continue;
    places[block.count++] = place;
    is_in_order &= last <= times[place];
    last = times[place];
  }
  if (!is_in_order) sort_places(places, places + count, block.count, times);
  if (block.count > 0) {
    block.batch = batch_copy_values(batch, first, places, block.count);
    struct time_stamp *stamps = (struct time_stamp *)bytes_reserve(&block.stamps, block.count * sizeof stamp);
    for (int32_t number = 0; number < block.count; number++) {
      int32_t place = places[number];
      stamps[number] = (struct time_stamp){times[place], stamp.serial + place, stamp.rank, stamp.origin};
    }
    weigh(&block);
  }
  free(places);
  return block;
}

void time_block_append(struct time_block *block, const struct time_record *record) {
  const struct time_record_head *head = &record->head;
  if (!block->batch) *block = (struct time_block){.batch = batch_new(), .has_ids = true, .weight = BYTES_PER_BLOCK};
  batch_append(block->batch, record->id, head->id_size, record->packed, head->packed_size)->line = head->line;
  bytes_append(&block->stamps, &head->stamp, sizeof head->stamp);
  block->count++;
  block->weight += BYTES_PER_EVENT + head->packed_size + head->id_size;
}

static int compare_stamps(const void *one, const void *other) {
  return time_stamp_precedes(*(const struct time_stamp *const *)one, *(const struct time_stamp *const *)other) ? -1 : 1;
}

void time_block_sort(struct time_block *block) {
  const struct time_stamp *stamps = time_block_stamps(block);
  int32_t in_order = 1;
  while (in_order < block->count && time_stamp_precedes(&stamps[in_order - 1], &stamps[in_order])) {
    in_order++;
  }
  if (in_order >= block->count) return;
  const struct time_stamp **order = memory_resize(NULL, block->count * sizeof(void *));
  for (int32_t place = 0; place < block->count; place++) {
    order[place] = &stamps[place];
  }
  qsort(order, block->count, sizeof(void *), compare_stamps);
  struct time_block sorted = {0};
  for (int32_t place = 0; place < block->count; place++) {
    struct time_record record = time_record_of(block->batch, (int32_t)(order[place] - stamps), true, *order[place]);
    time_block_append(&sorted, &record);
  }
  free(order);
  time_block_free(block);
  *block = sorted;
}

void time_block_free(struct time_block *block) {
  if (block->batch) batch_release(block->batch);
  bytes_free(&block->stamps);
  *block = (struct time_block){0};
}

static void open_file(struct time_file *file) {
  char *path = files_temporary_path("eddy-sort");
  file->descriptor = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  file->is_open = file->descriptor >= 0;
  if (!file->is_open || unlink(path) != 0) file->error = errno;
  free(path);
}

static void transfer(struct time_file *file, bool is_writing, char *data, size_t size, off_t offset) {
  for (size_t done = 0; done < size && !file->error;) {
    off_t at = offset + (off_t)done;
    ssize_t moved = is_writing ? pwrite(file->descriptor, data + done, size - done, at)
                               : pread(file->descriptor, data + done, size - done, at);
    if (moved > 0) {
      done += moved;
    } else if (moved == 0 || errno != EINTR) {
      file->error = moved == 0 ? EIO : errno;
    }
  }
}

// A block is its size and its records. It begins on a page, so that its room can be given back by itself.
static off_t room_of(size_t size) {
  return (off_t)((size + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES);
}

static void write_block(struct time_file *file) {
  if (!file->is_open && !file->error) open_file(file);
  memcpy(file->buffer.data, &file->buffer.size, sizeof(size_t));
  transfer(file, true, file->buffer.data, file->buffer.size, file->size);
  file->size += room_of(file->buffer.size);
  file->buffer.size = 0;
}

void time_file_write(struct time_file *file, const struct time_record *record) {
  size_t size = sizeof record->head + record->head.packed_size + record->head.id_size;
  if (file->buffer.size > 0 && file->buffer.size + size > FILE_BLOCK_BYTES) write_block(file);
  if (file->buffer.size == 0) bytes_append(&file->buffer, &size, sizeof size);
  time_record_write(&file->buffer, record);
}

off_t time_file_end_run(struct time_file *file) {
  if (file->buffer.size > 0) write_block(file);
  bytes_free(&file->buffer);
  return file->size;
}

void time_file_read_block(struct time_file *file, struct time_run *run) {
  size_t size = 0;
  transfer(file, false, (char *)&size, sizeof size, run->offset);
  if (file->error) return;
  char *data = memory_resize(NULL, size);
  transfer(file, false, data, size, run->offset);
  struct span rest = {data + sizeof size, file->error ? 0 : size - sizeof size};
  for (struct time_record record; time_record_take(&rest, &record);) {
    time_block_append(&run->block, &record);
  }
  free(data);
  // A file system that cannot do this gets the room back when the file is closed.
  (void)fallocate(file->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, run->offset, room_of(size));
  run->offset += room_of(size);
}

void time_file_close(struct time_file *file) {
  if (file->is_open) close(file->descriptor);
  bytes_free(&file->buffer);
  *file = (struct time_file){.error = file->error};
}
