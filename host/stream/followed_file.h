// One open file of a follower: reading on from an offset, noticing a truncation, and cutting the bytes into batches.
#pragma once

#include "format/decoder.h"
#include "stream/rotation.h"

enum { FOLLOWED_READ_BYTES = 96 << 10, FOLLOWED_TAIL_BYTES = 512 };

// What the files of one follower share.
struct follow_context {
  const struct format *format;
  bool has_given_events;
  char buffer[FOLLOWED_TAIL_BYTES + FOLLOWED_READ_BYTES];
};

struct followed_file {
  struct follow_context *context;
  double number;
  int descriptor; // -1 while there is no file
  struct file_mark mark;
  uint64_t offset;                // of the next byte to read
  uint64_t line;                  // at the offset where reading began
  uint64_t done_offset;           // events up to here were acknowledged in an earlier run
  uint64_t hole_size;             // the zeros that the file begins with
  char tail[FOLLOWED_TAIL_BYTES]; // the bytes before `offset`
  size_t tail_size;
  double read_ms; // when it last gave any bytes
  struct decoder *decoder;
  bool is_refused;
};

enum followed_progress { FOLLOWED_READ_SOME, FOLLOWED_AT_END, FOLLOWED_TRUNCATED, FOLLOWED_ERROR };

// Moves `offset` and `line` to the end of the last whole line.
void followed_file_skip_to_end(struct followed_file *file);
// Prepares to give the events after `offset`. Call it before the first read.
void followed_file_begin(struct followed_file *file);
// For how long nothing has been written to it.
double followed_file_quiet_ms(const struct followed_file *file);
// The least size that it must still have, when it is looked for again.
uint64_t followed_file_least_size(const struct followed_file *file);
// With FOLLOWED_ERROR, errno is set.
enum followed_progress followed_file_read(struct followed_file *file);
// The whole events that have been read since the last call, or NULL.
struct batch *followed_file_cut(struct followed_file *file);
// The same, where a last line with no newline counts as whole. Reading can go on afterwards.
struct batch *followed_file_flush(struct followed_file *file);

// Whether the other file has the bytes that were read from this one, as far as their beginning and end tell.
bool followed_file_is_copied_to(const struct followed_file *file, int descriptor);
// Goes on in another file that has the same bytes, and takes its descriptor.
void followed_file_adopt(struct followed_file *file, int descriptor);
void followed_file_close(struct followed_file *file);
