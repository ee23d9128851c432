// A *run* is events in order of time. It is one block in memory, or a part of a file that is read a block at a time.
#pragma once

#include <sys/types.h>

#include "stream/time_record.h"

// A range of a batch, with its stamps. A zeroed one is empty.
struct time_block {
  struct batch *batch;
  int32_t first;
  int32_t count;
  bool has_ids;
  struct bytes stamps;
  size_t weight; // about how much memory it has
};

static inline const struct time_stamp *time_block_stamps(const struct time_block *block) {
  return (const struct time_stamp *)block->stamps.data;
}

// Shares the batch. Its events are in order, and `stamp` is the first one's but for its time.
struct time_block time_block_of_range(const struct batch *batch, int32_t first, int32_t count, const double *times,
                                      struct time_stamp stamp);
// The same for events in any order, but for those whose time is NaN. It copies them, and so keeps no text alive.
struct time_block time_block_of_copies(const struct batch *batch, int32_t first, int32_t count, const double *times,
                                       struct time_stamp stamp);
// Copies the event. Not for a block of a range.
void time_block_append(struct time_block *block, const struct time_record *record);
// Puts appended events in order.
void time_block_sort(struct time_block *block);
// Leaves it empty.
void time_block_free(struct time_block *block);

struct time_run {
  struct time_block block;
  int32_t taken; // of the block's events
  // In the file: where its next block is, and where it ends.
  off_t offset;
  off_t end;
};

// A file with no name, which is opened when it is first written. A zeroed one is empty.
struct time_file {
  bool is_open;
  int descriptor;
  off_t size;
  struct bytes buffer;
  int error; // the first errno; nothing is read or written after it
};

// Events that are written between two calls of time_file_end_run form a run.
void time_file_write(struct time_file *file, const struct time_record *record);
// Gives the file's size, which is where the run ends.
off_t time_file_end_run(struct time_file *file);
// Reads the run's next block into its `block`, which must be empty, and gives the room back to the file system.
void time_file_read_block(struct time_file *file, struct time_run *run);
void time_file_close(struct time_file *file);
