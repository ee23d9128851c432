#include "stream/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <uv.h>

#include "base/files.h"
#include "base/memory.h"
#include "base/thread.h"
#include "format/decoder.h"
#include "value/selection.h"

enum {
  READ_BYTES = 256 << 10,
  // Thousands of readers without threads may each hold a batch.
  THREADLESS_READ_BYTES = 16 << 10,
  AHEAD_BYTES_PER_THREAD = 2 << 20,
  // One thread reads and frames about this many times as fast as one parses.
  MOST_USEFUL_THREADS = 6,
  MORE_MAY_COME = -1,
};

struct entry {
  struct entry *next;
  struct batch *batch;
  size_t weight;
  uint64_t progress;
  bool is_parsed;
};

struct reader {
  char *path;
  struct stat status;
  double size;
  int closing_signal; // an eventfd, for threads that may wait for input; else -1
  struct cell *cell;
  double token;
  int32_t thread_count;
  pthread_t *threads;
  int32_t reported_end;
  uint64_t reported_progress;

  pthread_mutex_t turn; // held to read and frame, and taken before `lock`
  int descriptor;       // -1 while it is not needed
  uint64_t progress;
  struct decoder *decoder;

  pthread_mutex_t lock;
  pthread_cond_t has_room;
  struct selection *selection;
  struct entry *first;
  struct entry **last;
  size_t weight;
  int32_t most_threads;
  int32_t resting_threads;
  int32_t end;
  bool is_awaited;
  bool is_closing;
};

static int open_path(const char *path, struct stat *status) {
  int descriptor = path ? open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) : STDIN_FILENO;
  if (descriptor < 0 || fstat(descriptor, status) == 0) return descriptor;
  if (path) errno = -files_close_after_error(descriptor);
  return -1;
}

struct reader *reader_open(const char *path, const struct format *format) {
  struct stat status;
  int descriptor = open_path(path, &status);
  if (descriptor < 0) return NULL;
  int closing_signal = S_ISREG(status.st_mode) ? -1 : eventfd(0, EFD_CLOEXEC);
  if (closing_signal < 0 && !S_ISREG(status.st_mode)) {
    if (path) errno = -files_close_after_error(descriptor);
    return NULL;
  }
  struct reader *reader = memory_new(sizeof *reader);
  reader->path = path ? memory_copy_string(path) : NULL;
  reader->status = status;
  reader->descriptor = descriptor;
  reader->closing_signal = closing_signal;
  reader->size = S_ISREG(status.st_mode) ? (double)(status.st_size - lseek(descriptor, 0, SEEK_CUR)) : -1;
  reader->last = &reader->first;
  reader->end = reader->reported_end = MORE_MAY_COME;
  reader->decoder = decoder_new(format, (struct decoder_start){0});
  thread_init_brief_lock(&reader->turn);
  thread_init_brief_lock(&reader->lock);
  pthread_cond_init(&reader->has_room, NULL);
  return reader;
}

double reader_size(const struct reader *reader) {
  return reader->size;
}

void reader_select(struct reader *reader, struct selection *selection) {
  pthread_mutex_lock(&reader->lock);
  struct selection *former = reader->selection;
  reader->selection = selection_retain(selection);
  pthread_mutex_unlock(&reader->lock);
  selection_release(former);
}

static void close_descriptor(struct reader *reader) {
  if (!reader->path || reader->descriptor < 0) return;
  close(reader->descriptor);
  reader->descriptor = -1;
}

// Gives 0 or an errno.
static int open_again(struct reader *reader) {
  struct stat status;
  reader->descriptor = open_path(reader->path, &status);
  if (reader->descriptor < 0) return errno;
  if (!files_are_same(&status, &reader->status)) return ESTALE;
  return lseek(reader->descriptor, (off_t)reader->progress, SEEK_SET) < 0 ? errno : 0;
}

// Gives 0, EAGAIN or another errno. A FIFO that has had no writer yet reads as ended, but does not poll so.
static int await_input(struct reader *reader) {
  if (reader->descriptor < 0) return open_again(reader);
  if (reader->closing_signal < 0) return 0;
  struct pollfd watched[] = {{reader->descriptor, POLLIN, 0}, {reader->closing_signal, POLLIN, 0}};
  int count = poll(watched, 2, decoder_is_holding(reader->decoder) ? DECODER_QUIET_MS : -1);
  if (count == 0) decoder_flush(reader->decoder);
  if (count <= 0) return count == 0 ? EAGAIN : errno;
  return watched[1].revents ? ECANCELED : 0;
}

// Gives 0 or an errno.
static int read_some(struct reader *reader) {
  size_t most = reader->cell ? READ_BYTES : THREADLESS_READ_BYTES;
  int error = await_input(reader);
  ssize_t size = error ? 0 : read(reader->descriptor, decoder_space(reader->decoder, most), most);
  if (size < 0) error = errno;
  if (error) return error == EINTR || error == EAGAIN ? 0 : error;
  decoder_filled(reader->decoder, size);
  reader->progress += size;
  // So a small file ends with its first batch, and keeps no decoder while that waits to be taken.
  bool is_whole = (size_t)size < most && (double)reader->progress == reader->size;
  if (size == 0 || is_whole) decoder_finish(reader->decoder);
  return 0;
}

// With the lock held.
static bool has_news(const struct reader *reader) {
  return reader->first ? reader->first->is_parsed : reader->end != MORE_MAY_COME;
}

static void unlock_and_tell(struct reader *reader) {
  bool tells = reader->is_awaited && has_news(reader);
  if (tells) reader->is_awaited = false;
  pthread_mutex_unlock(&reader->lock);
  if (tells) cell_post(reader->cell, reader->token, 0, NULL);
}

static size_t most_weight(const struct reader *reader) {
  return (size_t)reader->most_threads * AHEAD_BYTES_PER_THREAD;
}

// False if there is nothing more to read.
static bool await_room(struct reader *reader) {
  pthread_mutex_lock(&reader->lock);
  reader->resting_threads++;
  while (reader->weight > most_weight(reader) && !reader->is_closing) {
    pthread_cond_wait(&reader->has_room, &reader->lock);
  }
  reader->resting_threads--;
  bool goes_on = !reader->is_closing && reader->end == MORE_MAY_COME;
  pthread_mutex_unlock(&reader->lock);
  return goes_on;
}

// Lines up the next batch, not yet parsed. NULL at the end. The caller releases the selection.
static struct entry *read_entry(struct reader *reader, struct selection **selection) {
  struct batch *batch = NULL;
  int error = 0;
  while (!batch && !error && !decoder_is_done(reader->decoder)) {
    if (!decoder_has_more(reader->decoder)) error = read_some(reader);
    batch = batch_cut(reader->decoder);
  }
  bool has_ended = error || decoder_is_done(reader->decoder);
  if (has_ended) {
    decoder_free(reader->decoder);
    reader->decoder = NULL;
    close_descriptor(reader);
  }
  struct entry *entry = batch ? memory_new(sizeof *entry) : NULL;
  pthread_mutex_lock(&reader->lock);
  if (has_ended) reader->end = error;
  if (entry) {
    *entry = (struct entry){.batch = batch, .weight = batch_weight(batch), .progress = reader->progress};
    *reader->last = entry;
    reader->last = &entry->next;
    reader->weight += entry->weight;
    *selection = selection_retain(reader->selection);
  }
  unlock_and_tell(reader);
  return entry;
}

static bool add_batch(struct reader *reader) {
  if (!await_room(reader)) return false;
  struct selection *selection = NULL;
  pthread_mutex_lock(&reader->turn);
  struct entry *entry = reader->decoder ? read_entry(reader, &selection) : NULL;
  pthread_mutex_unlock(&reader->turn);
  if (!entry) return false;
  batch_parse(entry->batch, selection);
  selection_release(selection);
  pthread_mutex_lock(&reader->lock);
  entry->is_parsed = true;
  unlock_and_tell(reader);
  return true;
}

static void *read_in_background(void *reader) {
  while (add_batch(reader)) {
  }
  return NULL;
}

static void add_thread(struct reader *reader) {
  reader->threads[reader->thread_count++] = thread_start("eddy-reader", read_in_background, reader);
}

void reader_start(struct reader *reader, int32_t most_threads, struct cell *cell, double token) {
  int32_t cores = (int32_t)uv_available_parallelism();
  reader->most_threads = most_threads > 0 ? most_threads : cores < MOST_USEFUL_THREADS ? cores : MOST_USEFUL_THREADS;
  reader->cell = cell;
  reader->token = token;
  reader->threads = memory_new(reader->most_threads * sizeof *reader->threads);
  add_thread(reader);
}

static struct batch *remove_first(struct reader *reader) {
  struct entry *entry = reader->first;
  struct batch *batch = entry->batch;
  reader->first = entry->next;
  if (!reader->first) reader->last = &reader->first;
  reader->weight -= entry->weight;
  reader->reported_progress = entry->progress;
  free(entry);
  return batch;
}

struct batch *reader_take(struct reader *reader) {
  if (reader->thread_count == 0) {
    add_batch(reader);
    if (reader->size >= 0) close_descriptor(reader);
  }
  pthread_mutex_lock(&reader->lock);
  reader->is_awaited = !has_news(reader);
  if (!reader->first) reader->reported_end = reader->end;
  // Reading a file takes no waiting, so once it is under way, any wait for it is a lack of threads.
  bool is_file_under_way = reader->size >= 0 && reader->reported_progress > 0 && reader->thread_count > 0;
  bool awaits_parsing = reader->is_awaited && (reader->first || is_file_under_way) && reader->end == MORE_MAY_COME;
  struct batch *batch = reader->first && reader->first->is_parsed ? remove_first(reader) : NULL;
  // Not at the first room, so that a thread is woken once for several batches. While the cell is what limits the rate,
  // one thread then refills them before a second is woken.
  bool is_working = reader->resting_threads < reader->thread_count;
  bool wakes = reader->resting_threads > 0 && reader->weight <= most_weight(reader) / (is_working ? 4 : 2);
  pthread_mutex_unlock(&reader->lock);
  if (wakes) pthread_cond_signal(&reader->has_room);
  if (awaits_parsing && !wakes && reader->thread_count < reader->most_threads) add_thread(reader);
  return batch;
}

int32_t reader_end(const struct reader *reader) {
  return reader->reported_end;
}

double reader_progress(const struct reader *reader) {
  return (double)reader->reported_progress;
}

void reader_close(struct reader *reader) {
  pthread_mutex_lock(&reader->lock);
  reader->is_closing = true;
  reader->is_awaited = false;
  pthread_mutex_unlock(&reader->lock);
  pthread_cond_broadcast(&reader->has_room);
  if (reader->closing_signal >= 0) eventfd_write(reader->closing_signal, 1);
  for (int32_t index = 0; index < reader->thread_count; index++) {
    pthread_join(reader->threads[index], NULL);
  }
  while (reader->first) {
    batch_release(remove_first(reader));
  }
  close_descriptor(reader);
  if (reader->closing_signal >= 0) close(reader->closing_signal);
  decoder_free(reader->decoder);
  selection_release(reader->selection);
  pthread_cond_destroy(&reader->has_room);
  pthread_mutex_destroy(&reader->lock);
  pthread_mutex_destroy(&reader->turn);
  free(reader->path);
  free(reader->threads);
  free(reader);
}
