#include "stream/follower.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "stream/followed_file.h"

// It polls, since notifications do not work on every file system.
enum { FIRST_PAUSE_US = 500, LONGEST_PAUSE_US = 32000 };
// Writers that have yet to notice a rotation get this long, so that their lines usually stay in order.
enum { ROTATION_GRACE_MS = 200 };
// After that the old file is watched beside the new one. One that has been removed takes up space while it is open.
enum { MOST_RETIRED = 4, REMOVED_GRACE_MS = 60000 };
enum { UNFINISHED_LINE_MS = 3000 };

struct follower {
  char *path;
  struct cell *cell;
  double token;

  pthread_mutex_t lock;
  pthread_cond_t changed;
  int credit;
  bool is_closing;

  // The thread's.
  bool resumes;
  bool from_end;
  bool is_pinned;
  struct followed_file current;
  struct followed_file retired[MOST_RETIRED]; // the oldest first
  int retired_count;
  double replaced_ms; // when the current file was first seen to have a successor, or 0
  int reported_error;
  bool has_mentioned;
  struct follow_context context;
};

static void post(struct follower *self, enum follower_news news, const struct followed_file *file,
                 struct followed_piece facts) {
  struct followed_piece *piece = memory_new(sizeof *piece);
  *piece = facts;
  piece->number = file->number;
  file_mark_format(&file->mark, piece->mark, sizeof piece->mark);
  cell_post(self->cell, self->token, news, piece);
}

static void post_place(struct follower *self, enum follower_news news, const struct followed_file *file) {
  uint64_t offset = file->done_offset > file->offset ? file->done_offset : file->offset;
  post(self, news, file, (struct followed_piece){.offset = (double)offset, .line = (double)file->line});
}

static void post_batch(struct follower *self, const struct followed_file *file, struct batch *batch) {
  if (!batch) return;
  pthread_mutex_lock(&self->lock);
  self->credit -= batch->count > 0;
  pthread_mutex_unlock(&self->lock);
  // A refusal goes in a batch of its own, so that the events before it still run.
  struct batch *refused = batch->refusal && batch->count > 0 ? batch_new() : NULL;
  if (refused) {
    refused->refusal = batch->refusal;
    batch->refusal = NULL;
  }
  post(self, FOLLOWER_READ, file, (struct followed_piece){.batch = batch});
  post_batch(self, file, refused);
}

static void drop_retired(struct follower *self, int index) {
  struct followed_file *file = &self->retired[index];
  post_place(self, FOLLOWER_DROPPED, file);
  followed_file_close(file);
  memmove(file, file + 1, (--self->retired_count - index) * sizeof *file);
}

static void retire_current(struct follower *self) {
  if (self->retired_count == MOST_RETIRED) drop_retired(self, 0);
  self->retired[self->retired_count++] = self->current;
}

static void begin_current(struct follower *self) {
  post_place(self, FOLLOWER_OPENED, &self->current);
  followed_file_begin(&self->current);
}

// Takes the descriptor. The last line of the file that is left behind counts as whole, since it may get no newline.
static void start_file(struct follower *self, int descriptor, bool may_get_late_writes) {
  struct followed_file *file = &self->current;
  if (file->descriptor >= 0) post_batch(self, file, followed_file_flush(file));
  if (may_get_late_writes) {
    retire_current(self);
    post_place(self, FOLLOWER_RETIRED, file);
  } else {
    followed_file_close(file);
  }
  *file = (struct followed_file){
      .context = &self->context, .number = file->number + 1, .descriptor = descriptor, .line = 1};
  file->mark = file_mark_of(descriptor);
  self->replaced_ms = 0;
  if (self->from_end) followed_file_skip_to_end(file);
  begin_current(self);
}

static void find_retired(struct follower *self) {
  for (int index = self->retired_count - 1; index >= 0; index--) {
    struct followed_file *file = &self->retired[index];
    file->descriptor = rotation_find_same(self->path, &file->mark, followed_file_least_size(file));
    if (file->descriptor < 0) {
      drop_retired(self, index);
    } else {
      followed_file_begin(file);
    }
  }
}

// Returns 0 or an errno.
static int find_current(struct follower *self) {
  struct followed_file *file = &self->current;
  // A file that was empty looks the same however often it has been filled, copied and truncated since.
  int found = self->resumes && file->mark.head_size == 0 ? rotation_later_copy(self->path, &file->mark) : -1;
  if (found >= 0) {
    start_file(self, found, false);
    return 0;
  }
  found = self->resumes && file->mark.inode ? rotation_find(self->path, &file->mark, followed_file_least_size(file), -1)
                                            : -1;
  int next = found < 0 ? rotation_after(self->path, &file->mark) : -1;
  int error = errno;
  // The file is gone, and the path has a copy of it, as after rsync.
  if (next >= 0 && file->mark.head_size > 0 && rotation_is_at(self->path, next) &&
      file_mark_fits(&file->mark, next, followed_file_least_size(file)))
    found = next;
  if (found >= 0) {
    followed_file_adopt(file, found);
    begin_current(self);
    return 0;
  }
  if (file->offset > 0) {
    log_say(LOG_WARN,
            "%s was truncated or replaced since it was last read; "
            "any lines that are only in compressed or removed copies are skipped",
            self->path);
  }
  if (next < 0 && error != ENOENT) return error;
  if (next >= 0) {
    start_file(self, next, false);
  } else {
    log_say(LOG_INFO, "waiting for %s to be made", self->path);
    // The time is stored, so that a later run reads all that has been written since, rotations included.
    if (!self->resumes) {
      file->mark.born_ns = file_mark_in(AT_FDCWD, self->path).opened_ns;
      post_place(self, FOLLOWER_OPENED, file);
    }
  }
  self->from_end = false;
  return 0;
}

// Returns 0 or an errno.
static int find_pinned(struct follower *self) {
  struct followed_file *file = &self->current;
  int at_path = rotation_open(self->path);
  if (at_path < 0 && errno != ENOENT) return errno;
  if (at_path >= 0) close(at_path);
  file->descriptor = rotation_find_same(self->path, &file->mark, 0);
  if (file->descriptor < 0) return ENOENT;
  if (self->from_end) followed_file_skip_to_end(file);
  begin_current(self);
  // It may have been truncated since it was found, before the bytes by which a truncation is noticed were read.
  return file_mark_fits(&file->mark, file->descriptor, 0) ? 0 : ENOENT;
}

// What was not read yet is in the copy, if one was made.
static void recover_from_truncation(struct follower *self) {
  struct followed_file *file = &self->current;
  int copy = rotation_find(self->path, &file->mark, followed_file_least_size(file), file->descriptor);
  if (copy >= 0 && followed_file_is_copied_to(file, copy)) return followed_file_adopt(file, copy);
  if (copy >= 0) close(copy);
  int later = rotation_later_copy(self->path, &file->mark);
  log_say(LOG_INFO, "%s was truncated, and has no plain copy; going on with what came after", self->path);
  start_file(self, later >= 0 ? later : fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0), false);
}

static bool is_removed(int descriptor) {
  struct stat status;
  return fstat(descriptor, &status) == 0 && status.st_nlink == 0;
}

// At the end of the current file, or with none. Returns whether there may be more to read now.
static bool move_on(struct follower *self) {
  struct followed_file *file = &self->current;
  bool has_file = file->descriptor >= 0;
  int next = has_file ? rotation_next(self->path, file->descriptor) : rotation_open(self->path);
  if (next < 0) {
    // A new file may be closed to others for a moment.
    int error = errno;
    if (error != ENOENT && error != self->reported_error) {
      log_say(LOG_WARN, "cannot read %s, and will retry: %s", self->path, strerror(error));
    }
    self->reported_error = error;
    self->replaced_ms = 0;
    return false;
  }
  if (has_file && file->offset > 0 && rotation_is_at(self->path, next) &&
      rotation_has_replaced(next, file->descriptor) && followed_file_is_copied_to(file, next)) {
    followed_file_adopt(file, next);
    return true;
  }
  double now_ms = clock_monotonic_ms();
  if (self->replaced_ms == 0) self->replaced_ms = now_ms;
  if (has_file && (now_ms - self->replaced_ms < ROTATION_GRACE_MS || now_ms - file->read_ms < ROTATION_GRACE_MS)) {
    close(next);
    return false;
  }
  if (has_file) rotation_warn_of_skipped(self->path, file->descriptor, next);
  start_file(self, next, has_file);
  return true;
}

// Returns whether any of them had more.
static bool read_retired(struct follower *self) {
  for (int index = 0; index < self->retired_count; index++) {
    struct followed_file *file = &self->retired[index];
    enum followed_progress progress = followed_file_read(file);
    if (progress == FOLLOWED_READ_SOME) {
      post_batch(self, file, followed_file_cut(file));
      return true;
    }
    bool is_abandoned = clock_monotonic_ms() - file->read_ms > REMOVED_GRACE_MS && is_removed(file->descriptor);
    if (progress != FOLLOWED_AT_END || is_abandoned) drop_retired(self, index--);
  }
  return false;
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
static void mention_unfinished_line(struct follower *self) {
  const struct followed_file *file = &self->current;
  if (self->has_mentioned || !file->decoder || !decoder_is_unfinished(file->decoder)) return;
  self->has_mentioned = file->tail_size > 0 && file->tail[file->tail_size - 1] != '\n' &&
                        followed_file_quiet_ms(file) >= UNFINISHED_LINE_MS;
  if (self->has_mentioned) log_say(LOG_INFO, "the last line of %s has no newline yet; waiting for it", self->path);
}

// Returns 0 or an errno.
static int read_until_closed(struct follower *self) {
  struct followed_file *file = &self->current;
  unsigned pause_us = 0;
  bool has_caught_up = false;
  while (await_credit(self) && !file->is_refused) {
    bool had_late_writes = read_retired(self);
    enum followed_progress progress =
        had_late_writes || file->descriptor < 0 ? FOLLOWED_AT_END : followed_file_read(file);
    if (progress == FOLLOWED_ERROR) return errno;
    if (progress == FOLLOWED_TRUNCATED && self->is_pinned) return ENOENT;
    if (progress == FOLLOWED_TRUNCATED) recover_from_truncation(self);
    if (progress == FOLLOWED_READ_SOME) post_batch(self, file, followed_file_cut(file));
    if (had_late_writes || progress != FOLLOWED_AT_END || (!self->is_pinned && move_on(self))) {
      pause_us = 0;
      has_caught_up = false;
      continue;
    }
    mention_unfinished_line(self);
    // With a successor waiting, the path has more to give.
    if (!has_caught_up && self->replaced_ms == 0) {
      has_caught_up = true;
      bool is_holding = file->decoder && decoder_is_holding(file->decoder);
      post(self, FOLLOWER_CAUGHT_UP, file, (struct followed_piece){.is_holding = is_holding});
    }
    if (pause_us < LONGEST_PAUSE_US) pause_us = pause_us ? 2 * pause_us : FIRST_PAUSE_US;
    usleep(pause_us);
  }
  return 0;
}

static void *follow(void *argument) {
  struct follower *self = argument;
  find_retired(self);
  int error = self->is_pinned ? find_pinned(self) : find_current(self);
  if (!error) error = read_until_closed(self);
  if (error) post(self, FOLLOWER_FAILED, &self->current, (struct followed_piece){.error = error});
  pthread_mutex_lock(&self->lock);
  while (!self->is_closing)
    pthread_cond_wait(&self->changed, &self->lock);
  pthread_mutex_unlock(&self->lock);

  followed_file_close(&self->current);
  while (self->retired_count > 0)
    followed_file_close(&self->retired[--self->retired_count]);
  cell_post(self->cell, self->token, FOLLOWER_CLOSED, NULL);
  pthread_cond_destroy(&self->changed);
  pthread_mutex_destroy(&self->lock);
  free(self->path);
  free(self);
  return NULL;
}

struct follower *follower_new(const char *path, const struct format *format, int32_t batches_ahead, struct cell *cell,
                              double token) {
  struct follower *self = memory_new(sizeof *self);
  self->path = memory_copy_string(path);
  self->context.format = format;
  self->cell = cell;
  self->token = token;
  self->credit = batches_ahead;
  self->current = (struct followed_file){.context = &self->context, .descriptor = -1, .line = 1};
  pthread_mutex_init(&self->lock, NULL);
  pthread_cond_init(&self->changed, NULL);
  return self;
}

void follower_resume(struct follower *follower, const char *mark, double number, double offset, double line) {
  if (follower->resumes) retire_current(follower);
  follower->resumes = true;
  follower->current.mark = file_mark_parse(mark);
  follower->current.number = number;
  follower->current.offset = (uint64_t)offset;
  follower->current.line = (uint64_t)line;
}

static void start(struct follower *follower, bool from_end, bool has_given_events) {
  follower->from_end = from_end;
  follower->context.has_given_events = has_given_events;
  pthread_detach(thread_start("eddy-follower", follow, follower));
}

void follower_start(struct follower *follower, bool from_end, bool has_given_events) {
  start(follower, from_end && !follower->resumes, has_given_events);
}

void follower_start_pinned(struct follower *follower, bool from_end, bool has_given_events) {
  follower->is_pinned = true;
  start(follower, from_end, has_given_events);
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
