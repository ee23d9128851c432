#include "stream/followed_file.h"

#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "stream/batch.h"

// UTF-32 may begin with fewer zeros.
enum { LEAST_HOLE_BYTES = 4 };

static void start_framing(struct followed_file *file, uint64_t offset) {
  decoder_free(file->decoder);
  // A rotation may fall anywhere, also before lines of prose or in a stack trace.
  struct decoder_start start = {offset, file->line - 1, file->done_offset, .is_known = file->context->has_given_events};
  file->decoder = decoder_new(file->context->format, start);
}

static bool can_resume(struct followed_file *file) {
  ssize_t got = pread(file->descriptor, file->context->buffer, FOLLOWED_READ_BYTES, 0);
  return got <= 0 || decoder_can_resume(file->context->format, (struct span){file->context->buffer, got});
}

static bool has_own_offsets(const struct followed_file *file) {
  return !file->context->format->options.encoding && rotation_compression(file->descriptor) == COMPRESSION_NONE;
}

// An event that was given before its line had ended would be given again with the line break.
static void pass_line_break(struct followed_file *file) {
  char around[3] = {0};
  if (file->offset == 0 || pread(file->descriptor, around, sizeof around, (off_t)file->offset - 1) < 2) return;
  if (around[0] == '\n' || !has_own_offsets(file)) return;
  file->offset += around[1] == '\n' ? 1 : around[1] == '\r' && around[2] == '\n' ? 2 : 0;
}

void followed_file_begin(struct followed_file *file) {
  pass_line_break(file);
  file->tail_size = file->offset < FOLLOWED_TAIL_BYTES ? file->offset : FOLLOWED_TAIL_BYTES;
  ssize_t got = pread(file->descriptor, file->tail, file->tail_size, (off_t)(file->offset - file->tail_size));
  // Within an array, a value of several lines, CSV or an archive, only reading from the start tells what is open.
  file->done_offset =
      file->offset > 0 && ((got > 0 && file->tail[got - 1] != '\n') || !can_resume(file)) ? file->offset : 0;
  if (file->done_offset) {
    file->offset = file->tail_size = 0;
    file->line = 1;
  }
  file->hole_size = 0;
  file->read_ms = clock_monotonic_ms();
  start_framing(file, file->offset);
}

// The offsets of such a file count its text, which only decoding it tells.
static void decode_to_end(struct followed_file *file) {
  followed_file_begin(file);
  while (!decoder_is_done(file->decoder) && followed_file_read(file) == FOLLOWED_READ_SOME) {
    struct batch *batch = batch_cut(file->decoder);
    if (batch) batch_release(batch);
  }
  struct decoder_start place = decoder_place(file->decoder);
  file->offset = place.offset;
  file->line = place.lines + 1;
}

void followed_file_skip_to_end(struct followed_file *file) {
  if (!has_own_offsets(file)) return decode_to_end(file);
  char *buffer = file->context->buffer;
  off_t end = lseek(file->descriptor, 0, SEEK_END);
  ssize_t got = 0;
  for (off_t at = 0; at < end && (got = pread(file->descriptor, buffer, FOLLOWED_READ_BYTES, at)) > 0; at += got) {
    if (got > end - at) got = end - at;
    file_mark_extend(&file->mark, at, buffer, got);
    for (const char *next = buffer; (next = memchr(next, '\n', buffer + got - next)); file->line++) {
      file->offset = at + (++next - buffer);
    }
  }
}

// A writer that does not append keeps its offset through a truncation, and so leaves zeros before its next line.
// Returns how many of the bytes at `offset` are those.
static size_t skip_hole(struct followed_file *file, const char *data, size_t size) {
  size_t zeros = 0;
  while (file->offset == file->hole_size && zeros < size && data[zeros] == 0)
    zeros++;
  if (zeros == 0 || file->hole_size + zeros < LEAST_HOLE_BYTES) return 0;
  file->hole_size += zeros;
  start_framing(file, file->hole_size);
  return zeros;
}

double followed_file_quiet_ms(const struct followed_file *file) {
  struct stat status;
  struct timespec now;
  double unread_ms = clock_monotonic_ms() - file->read_ms;
  if (fstat(file->descriptor, &status) != 0 || clock_gettime(CLOCK_REALTIME, &now) != 0) return unread_ms;
  double unwritten_ms =
      (double)(now.tv_sec - status.st_mtim.tv_sec) * 1e3 + (double)(now.tv_nsec - status.st_mtim.tv_nsec) / 1e6;
  return unwritten_ms > unread_ms ? unwritten_ms : unread_ms;
}

uint64_t followed_file_least_size(const struct followed_file *file) {
  return file->context->format->options.encoding ? 0 : file->offset;
}

// Lets a decoder that has been finished go on.
static void restart_framing(struct followed_file *file) {
  struct decoder_start place = decoder_place(file->decoder);
  file->line = place.lines + 1;
  if (can_resume(file)) return start_framing(file, file->offset);
  file->offset = place.offset;
  followed_file_begin(file);
}

// Frees what only waited for more lines. The last line of a whole archive needs no newline.
static enum followed_progress reach_end(struct followed_file *file) {
  if (!decoder_is_holding(file->decoder) || followed_file_quiet_ms(file) < DECODER_QUIET_MS) return FOLLOWED_AT_END;
  if (decoder_has_whole_archive(file->decoder)) decoder_finish(file->decoder);
  decoder_flush(file->decoder);
  return FOLLOWED_READ_SOME;
}

// Each read takes in the end of the last, which shows a truncation even if the file has grown again.
enum followed_progress followed_file_read(struct followed_file *file) {
  char *buffer = file->context->buffer;
  size_t known = file->tail_size;
  if (decoder_has_more(file->decoder)) return FOLLOWED_READ_SOME;
  ssize_t got = pread(file->descriptor, buffer, known + FOLLOWED_READ_BYTES, (off_t)(file->offset - known));
  if (got < 0) return FOLLOWED_ERROR;
  if ((size_t)got < known || memcmp(buffer, file->tail, known) != 0) return FOLLOWED_TRUNCATED;
  // Until the head has been passed, what was read before may be nothing or only zeros.
  bool is_before_head = file->offset <= file->mark.head_start;
  if (is_before_head && !file_mark_fits(&file->mark, file->descriptor, 0)) return FOLLOWED_TRUNCATED;
  size_t size = got - known;
  if (size == 0) return reach_end(file);
  if (decoder_is_done(file->decoder)) {
    restart_framing(file);
    return FOLLOWED_READ_SOME;
  }
  size_t skipped = skip_hole(file, buffer + known, size);
  memcpy(decoder_space(file->decoder, size - skipped), buffer + known + skipped, size - skipped);
  decoder_filled(file->decoder, size - skipped);
  file_mark_extend(&file->mark, file->offset, buffer + known, size);
  file->offset += size;
  file->tail_size = got < FOLLOWED_TAIL_BYTES ? got : FOLLOWED_TAIL_BYTES;
  memcpy(file->tail, buffer + got - file->tail_size, file->tail_size);
  file->read_ms = clock_monotonic_ms();
  return FOLLOWED_READ_SOME;
}

struct batch *followed_file_cut(struct followed_file *file) {
  struct batch *batch = batch_cut(file->decoder);
  if (!batch) return NULL;
  file->context->has_given_events = true;
  file->is_refused = batch->refusal != NULL;
  batch_parse(batch, NULL);
  return batch;
}

struct batch *followed_file_flush(struct followed_file *file) {
  decoder_finish(file->decoder);
  struct batch *batch = followed_file_cut(file);
  restart_framing(file);
  return batch;
}

bool followed_file_is_copied_to(const struct followed_file *file, int descriptor) {
  char tail[FOLLOWED_TAIL_BYTES];
  ssize_t got = pread(descriptor, tail, file->tail_size, (off_t)(file->offset - file->tail_size));
  return got == (ssize_t)file->tail_size && memcmp(tail, file->tail, file->tail_size) == 0 &&
         file_mark_fits(&file->mark, descriptor, followed_file_least_size(file));
}

void followed_file_adopt(struct followed_file *file, int descriptor) {
  struct file_mark found = file_mark_of(descriptor);
  if (file->descriptor >= 0) close(file->descriptor);
  file->descriptor = descriptor;
  file->mark.inode = found.inode;
  file->mark.born_ns = found.born_ns;
}

void followed_file_close(struct followed_file *file) {
  if (file->descriptor >= 0) close(file->descriptor);
  decoder_free(file->decoder);
}
