#include "stream/follower.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "format/framer.h"
#include "stream/rotation.h"
#include "value/json_text.h"

enum { READ_BYTES = 96 << 10, TAIL_BYTES = 512, BATCHES_AHEAD = 16 };
// It looks rather than be told, which works on every file system.
enum { FIRST_PAUSE_US = 500, LONGEST_PAUSE_US = 32000 };
// For writers that have yet to notice a rotation.
enum { ROTATION_GRACE_MS = 200 };
enum { UNFINISHED_LINE_MS = 3000 };
// UTF-32 may begin with fewer zeros.
enum { LEAST_HOLE_BYTES = 4 };

struct follower {
  char *path;
  enum input_format format;
  struct cell *cell;
  double token;

  pthread_mutex_t lock;
  pthread_cond_t changed;
  int credit;
  bool is_closing;

  // The thread's.
  bool resumes;
  bool from_end;
  bool has_given_events;
  int descriptor; // -1 while there is no file
  struct file_mark mark;
  uint64_t offset;    // of the next byte to read
  uint64_t hole_size; // the zeros that the file begins with
  uint64_t line;
  uint64_t done_offset;  // events up to here were acknowledged in an earlier run
  char tail[TAIL_BYTES]; // the bytes before `offset`
  size_t tail_size;
  struct framer framer;
  struct json_parser *parser;
  double replaced_ms; // since when it has had a successor and not grown, or 0
  int reported_error;
  bool has_mentioned;
  char buffer[TAIL_BYTES + READ_BYTES];
};

static void post(struct follower *self, enum follower_news news, struct followed_piece facts) {
  struct followed_piece *piece = memory_new(sizeof *piece);
  *piece = facts;
  (void)snprintf(piece->file, sizeof piece->file, "%" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64,
                 self->mark.inode, self->mark.born_ns, self->mark.head_size, self->mark.head_hash,
                 self->mark.opened_ns);
  cell_post(self->cell, self->token, news, piece);
}

static struct file_mark parse_mark(const char *text) {
  uint64_t numbers[5];
  for (size_t index = 0; index < sizeof numbers / sizeof *numbers; index++) {
    char *rest = NULL;
    numbers[index] = strtoull(text, &rest, 16);
    text = rest;
  }
  return (struct file_mark){numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]};
}

static void post_events(struct follower *self) {
  struct batch *batch = batch_cut(&self->framer);
  if (!batch) return;
  self->has_given_events = true;
  batch_parse(batch, self->parser);
  pthread_mutex_lock(&self->lock);
  self->credit--;
  pthread_mutex_unlock(&self->lock);
  post(self, FOLLOWER_READ, (struct followed_piece){.batch = batch});
}

static void start_framing(struct follower *self, uint64_t offset) {
  framer_free(&self->framer);
  framer_init(&self->framer, self->format, offset, self->line);
  // A rotation may fall anywhere, also before lines of prose or in a stack trace.
  self->framer.is_known_json = self->has_given_events;
  self->framer.done_offset = self->done_offset;
}

static bool spans_lines(struct follower *self) {
  ssize_t got = pread(self->descriptor, self->buffer, READ_BYTES, 0);
  return got > 0 && framer_spans_lines(self->format, (struct span){self->buffer, got});
}

// Goes on in the open file from `offset`.
static void begin(struct follower *self) {
  post(self, FOLLOWER_OPENED, (struct followed_piece){.offset = (double)self->offset, .line = (double)self->line});
  self->tail_size = self->offset < TAIL_BYTES ? self->offset : TAIL_BYTES;
  ssize_t got = pread(self->descriptor, self->tail, self->tail_size, (off_t)(self->offset - self->tail_size));
  // Within an array or a value of several lines, only reading from the start tells what is open.
  self->done_offset = got > 0 && (self->tail[got - 1] != '\n' || spans_lines(self)) ? self->offset : 0;
  if (self->done_offset) {
    self->offset = self->tail_size = 0;
    self->line = 1;
  }
  self->hole_size = 0;
  start_framing(self, self->offset);
}

static void replace_descriptor(struct follower *self, int descriptor) {
  if (self->descriptor >= 0 && self->descriptor != descriptor) close(self->descriptor);
  self->descriptor = descriptor;
  self->replaced_ms = 0;
}

static void skip_whole_lines(struct follower *self) {
  off_t end = lseek(self->descriptor, 0, SEEK_END);
  ssize_t got = 0;
  for (off_t at = 0; at < end && (got = pread(self->descriptor, self->buffer, READ_BYTES, at)) > 0; at += got) {
    if (got > end - at) got = end - at;
    file_mark_extend(&self->mark, at, self->buffer, got);
    for (const char *next = self->buffer; (next = memchr(next, '\n', self->buffer + got - next)); self->line++) {
      self->offset = at + (++next - self->buffer);
    }
  }
}

// The last line of a file that is left behind will get no newline, so it counts as whole.
static void start_file(struct follower *self, int descriptor) {
  if (self->descriptor >= 0) {
    framer_finish(&self->framer);
    post_events(self);
  }
  replace_descriptor(self, descriptor);
  self->mark = file_mark_of(descriptor);
  self->offset = 0;
  self->line = 1;
  if (self->from_end) skip_whole_lines(self);
  begin(self);
}

// The same bytes, under another inode.
static void adopt(struct follower *self, int descriptor) {
  struct file_mark found = file_mark_of(descriptor);
  replace_descriptor(self, descriptor);
  self->mark.inode = found.inode;
  self->mark.born_ns = found.born_ns;
}

// Returns 0 or an errno.
static int open_first(struct follower *self) {
  // A file that was empty looks the same however often it has been filled, copied and truncated since.
  int found = self->resumes && self->mark.head_size == 0 ? rotation_later_copy(self->path, &self->mark) : -1;
  if (found >= 0) {
    start_file(self, found);
    return 0;
  }
  found = self->resumes && self->mark.inode ? rotation_find(self->path, &self->mark, self->offset, -1) : -1;
  if (found >= 0) {
    adopt(self, found);
    begin(self);
    return 0;
  }
  if (self->resumes && self->offset > 0) {
    log_say(LOG_WARN,
            "%s was truncated or replaced since it was last read; "
            "any lines that are only in compressed or removed copies are skipped",
            self->path);
  }
  found = rotation_after(self->path, &self->mark);
  if (found < 0 && errno != ENOENT) return errno;
  if (found >= 0) {
    start_file(self, found);
  } else {
    log_say(LOG_INFO, "waiting for %s to be made", self->path);
    // Stored, so that a later run does not skip to the end of what has been written by then.
    if (self->from_end) post(self, FOLLOWER_OPENED, (struct followed_piece){.line = 1});
  }
  self->from_end = false;
  return 0;
}

// What was not read yet is in the copy, if one was made.
static void recover_from_truncation(struct follower *self) {
  int copy = rotation_find(self->path, &self->mark, self->offset, self->descriptor);
  char tail[TAIL_BYTES];
  if (copy >= 0 && pread(copy, tail, self->tail_size, (off_t)(self->offset - self->tail_size)) > 0 &&
      memcmp(tail, self->tail, self->tail_size) == 0) {
    return adopt(self, copy);
  }
  if (copy >= 0) close(copy);
  int later = rotation_later_copy(self->path, &self->mark);
  log_say(LOG_INFO, "%s was truncated, and has no plain copy; going on with what came after", self->path);
  start_file(self, later >= 0 ? later : self->descriptor);
}

// A writer that does not append keeps its offset through a truncation, and so leaves zeros before its next line.
// Returns how many of the bytes at `offset` are those.
static size_t skip_hole(struct follower *self, const char *data, size_t size) {
  size_t zeros = 0;
  while (self->offset == self->hole_size && zeros < size && data[zeros] == 0)
    zeros++;
  if (zeros == 0 || self->hole_size + zeros < LEAST_HOLE_BYTES) return 0;
  self->hole_size += zeros;
  start_framing(self, self->hole_size);
  return zeros;
}

// Each read takes in the end of the last, which shows a truncation even if the file has grown again. Gives 1 if it got
// anywhere, 0 at the end of the file, or -1 with errno set.
static int read_more(struct follower *self) {
  size_t known = self->tail_size;
  ssize_t got = pread(self->descriptor, self->buffer, known + READ_BYTES, (off_t)(self->offset - known));
  if (got < 0) return -1;
  if ((size_t)got < known || memcmp(self->buffer, self->tail, known) != 0) {
    recover_from_truncation(self);
    return 1;
  }
  size_t size = got - known;
  if (size == 0) return 0;
  size_t skipped = skip_hole(self, self->buffer + known, size);
  memcpy(framer_space(&self->framer, size - skipped), self->buffer + known + skipped, size - skipped);
  framer_filled(&self->framer, size - skipped);
  file_mark_extend(&self->mark, self->offset, self->buffer + known, size);
  self->offset += size;
  self->tail_size = got < TAIL_BYTES ? got : TAIL_BYTES;
  memcpy(self->tail, self->buffer + got - self->tail_size, self->tail_size);
  self->replaced_ms = 0;
  post_events(self);
  return 1;
}

// At the end of a file, or with none. Returns whether there may be more to read now.
static bool move_on(struct follower *self) {
  int next = self->descriptor < 0 ? rotation_open(self->path) : rotation_next(self->path, self->descriptor);
  if (next < 0) {
    // A new file may be closed to others for a moment.
    int error = errno;
    if (error != ENOENT && error != self->reported_error) {
      log_say(LOG_WARN, "cannot read %s, and will retry: %s", self->path, strerror(error));
    }
    self->reported_error = error;
    return false;
  }
  if (self->replaced_ms == 0) self->replaced_ms = clock_monotonic_ms();
  if (self->descriptor >= 0 && clock_monotonic_ms() - self->replaced_ms < ROTATION_GRACE_MS) {
    close(next);
    return false;
  }
  start_file(self, next);
  return true;
}

// False once it is closed.
static bool await_credit(struct follower *self) {
  pthread_mutex_lock(&self->lock);
  while (self->credit <= 0 && !self->is_closing)
    pthread_cond_wait(&self->changed, &self->lock);
  bool goes_on = !self->is_closing;
  pthread_mutex_unlock(&self->lock);
  return goes_on;
}

// Once a run, for a file that was saved with no newline at its end, whose last event would seem to be ignored.
static void mention_unfinished_line(struct follower *self, double idle_ms) {
  if (self->has_mentioned || idle_ms < UNFINISHED_LINE_MS) return;
  self->has_mentioned = self->tail_size > 0 && self->tail[self->tail_size - 1] != '\n';
  if (self->has_mentioned) log_say(LOG_INFO, "the last line of %s has no newline yet; waiting for it", self->path);
}

// Returns 0 or an errno.
static int read_until_closed(struct follower *self) {
  unsigned pause_us = 0;
  double idle_ms = 0;
  while (await_credit(self)) {
    int progress = self->descriptor < 0 ? 0 : read_more(self);
    if (progress < 0) return errno;
    if (self->framer.refusal) return 0;
    if (progress > 0 || move_on(self)) {
      pause_us = 0;
      idle_ms = 0;
      continue;
    }
    if (pause_us == 0) cell_post(self->cell, self->token, FOLLOWER_CAUGHT_UP, NULL);
    if (pause_us < LONGEST_PAUSE_US) pause_us = pause_us ? 2 * pause_us : FIRST_PAUSE_US;
    usleep(pause_us);
    idle_ms += pause_us / 1000.0;
    mention_unfinished_line(self, idle_ms);
  }
  return 0;
}

static void *follow(void *argument) {
  struct follower *self = argument;
  self->parser = json_parser_new();
  int error = open_first(self);
  if (!error) error = read_until_closed(self);
  if (error) post(self, FOLLOWER_FAILED, (struct followed_piece){.error = error});
  pthread_mutex_lock(&self->lock);
  while (!self->is_closing)
    pthread_cond_wait(&self->changed, &self->lock);
  pthread_mutex_unlock(&self->lock);

  cell_post(self->cell, self->token, FOLLOWER_CLOSED, NULL);
  if (self->descriptor >= 0) close(self->descriptor);
  json_parser_free(self->parser);
  framer_free(&self->framer);
  pthread_cond_destroy(&self->changed);
  pthread_mutex_destroy(&self->lock);
  free(self->path);
  free(self);
  return NULL;
}

struct follower *follower_start(const char *path, enum input_format format, const char *file, double offset,
                                double line, double count, bool from_end, struct cell *cell, double token) {
  struct follower *self = memory_new(sizeof *self);
  self->path = memory_copy_string(path);
  self->format = format;
  self->cell = cell;
  self->token = token;
  self->credit = BATCHES_AHEAD;
  self->descriptor = -1;
  self->resumes = file != NULL;
  self->from_end = from_end && !file;
  self->has_given_events = count > 0;
  if (file) self->mark = parse_mark(file);
  self->offset = (uint64_t)offset;
  self->line = (uint64_t)line;
  pthread_mutex_init(&self->lock, NULL);
  pthread_cond_init(&self->changed, NULL);
  pthread_detach(thread_start("eddy-follower", follow, self));
  return self;
}

void follower_advance(struct follower *follower) {
  pthread_mutex_lock(&follower->lock);
  follower->credit++;
  pthread_cond_signal(&follower->changed);
  pthread_mutex_unlock(&follower->lock);
}

void follower_close(struct follower *follower) {
  pthread_mutex_lock(&follower->lock);
  follower->is_closing = true;
  pthread_cond_signal(&follower->changed);
  pthread_mutex_unlock(&follower->lock);
}
