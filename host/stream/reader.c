#include "stream/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/thread.h"
#include "format/framer.h"
#include "stream/batch.h"
#include "value/json_text.h"

enum { READ_BYTES = 96 << 10, AHEAD_BYTES_PER_THREAD = 2 << 20, MORE_MAY_COME = -1 };

struct entry {
  struct entry *next;
  struct batch *batch;
  size_t weight;
  bool is_parsed;
};

struct reader {
  int descriptor;
  bool owns_descriptor;
  int closing_signal; // an eventfd
  double size;
  struct cell *cell;
  double token;
  int32_t thread_count;
  pthread_t *threads;
  struct json_parser *inline_parser;
  int32_t reported_end;

  pthread_mutex_t turn; // held to read and frame, and taken before `lock`
  struct framer framer;

  pthread_mutex_t lock;
  pthread_cond_t has_room;
  struct entry *first;
  struct entry **last;
  size_t weight;
  int32_t end;
  bool is_awaited;
  bool is_closing;
};

struct reader *reader_open(const char *path, enum input_format format) {
  int descriptor = path ? open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) : STDIN_FILENO;
  struct stat status;
  int closing_signal = descriptor >= 0 && fstat(descriptor, &status) == 0 ? eventfd(0, EFD_CLOEXEC) : -1;
  if (closing_signal < 0) {
    int error = errno;
    if (path && descriptor >= 0) close(descriptor);
    errno = error;
    return NULL;
  }
  struct reader *reader = memory_new(sizeof *reader);
  reader->descriptor = descriptor;
  reader->owns_descriptor = path != NULL;
  reader->closing_signal = closing_signal;
  reader->size = S_ISREG(status.st_mode) ? (double)(status.st_size - lseek(descriptor, 0, SEEK_CUR)) : -1;
  reader->last = &reader->first;
  reader->end = reader->reported_end = MORE_MAY_COME;
  framer_init(&reader->framer, format == INPUT_TEXT, 0, 1);
  pthread_mutex_init(&reader->turn, NULL);
  pthread_mutex_init(&reader->lock, NULL);
  pthread_cond_init(&reader->has_room, NULL);
  return reader;
}

double reader_size(const struct reader *reader) {
  return reader->size;
}

// Gives MORE_MAY_COME, 0 at the end, or an errno. A FIFO that has had no writer yet reads as ended, but does not poll
// so.
static int read_some(struct reader *reader) {
  struct pollfd watched[] = {{reader->descriptor, POLLIN, 0}, {reader->closing_signal, POLLIN, 0}};
  if (poll(watched, 2, -1) < 0) return errno == EINTR ? MORE_MAY_COME : errno;
  if (watched[1].revents) return ECANCELED;
  ssize_t size = read(reader->descriptor, framer_space(&reader->framer, READ_BYTES), READ_BYTES);
  if (size < 0) return errno == EINTR || errno == EAGAIN ? MORE_MAY_COME : errno;
  framer_filled(&reader->framer, size);
  if (size > 0) return MORE_MAY_COME;
  framer_finish(&reader->framer);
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
  return (size_t)reader->thread_count * AHEAD_BYTES_PER_THREAD;
}

// False if there is nothing more to read.
static bool await_room(struct reader *reader) {
  pthread_mutex_lock(&reader->lock);
  while (reader->weight > most_weight(reader) && !reader->is_closing) {
    pthread_cond_wait(&reader->has_room, &reader->lock);
  }
  bool goes_on = !reader->is_closing && reader->end == MORE_MAY_COME;
  pthread_mutex_unlock(&reader->lock);
  return goes_on;
}

// Lines up the next batch, not yet parsed. NULL at the end.
static struct entry *read_entry(struct reader *reader) {
  struct batch *batch = NULL;
  int end = MORE_MAY_COME;
  while (!batch && end == MORE_MAY_COME) {
    end = read_some(reader);
    batch = batch_cut(&reader->framer);
  }
  struct entry *entry = batch ? memory_new(sizeof *entry) : NULL;
  pthread_mutex_lock(&reader->lock);
  reader->end = reader->framer.refusal ? 0 : end;
  if (entry) {
    *entry = (struct entry){.batch = batch, .weight = batch_weight(batch)};
    *reader->last = entry;
    reader->last = &entry->next;
    reader->weight += entry->weight;
  }
  unlock_and_tell(reader);
  return entry;
}

static bool add_batch(struct reader *reader, struct json_parser *parser) {
  pthread_mutex_lock(&reader->turn);
  struct entry *entry = await_room(reader) ? read_entry(reader) : NULL;
  pthread_mutex_unlock(&reader->turn);
  if (!entry) return false;
  batch_parse(entry->batch, parser);
  pthread_mutex_lock(&reader->lock);
  entry->is_parsed = true;
  unlock_and_tell(reader);
  return true;
}

static void *read_in_background(void *reader) {
  struct json_parser *parser = json_parser_new();
  while (add_batch(reader, parser)) {
  }
  json_parser_free(parser);
  return NULL;
}

void reader_start(struct reader *reader, int32_t threads, struct cell *cell, double token) {
  reader->cell = cell;
  reader->token = token;
  reader->thread_count = threads;
  reader->threads = memory_new(threads * sizeof *reader->threads);
  for (int32_t index = 0; index < threads; index++) {
    reader->threads[index] = thread_start("eddy-reader", read_in_background, reader);
  }
}

static struct batch *remove_first(struct reader *reader) {
  struct entry *entry = reader->first;
  struct batch *batch = entry->batch;
  reader->first = entry->next;
  if (!reader->first) reader->last = &reader->first;
  reader->weight -= entry->weight;
  free(entry);
  return batch;
}

struct batch *reader_take(struct reader *reader) {
  if (reader->thread_count == 0) {
    if (!reader->inline_parser) reader->inline_parser = json_parser_new();
    add_batch(reader, reader->inline_parser);
  }
  pthread_mutex_lock(&reader->lock);
  reader->is_awaited = !has_news(reader);
  if (!reader->first) reader->reported_end = reader->end;
  struct batch *batch = reader->first && reader->first->is_parsed ? remove_first(reader) : NULL;
  // Not at the first room, so that a thread is woken once for several batches.
  bool wakes = reader->weight <= most_weight(reader) / 2;
  pthread_mutex_unlock(&reader->lock);
  if (wakes) pthread_cond_signal(&reader->has_room);
  return batch;
}

int32_t reader_end(const struct reader *reader) {
  return reader->reported_end;
}

void reader_close(struct reader *reader) {
  pthread_mutex_lock(&reader->lock);
  reader->is_closing = true;
  reader->is_awaited = false;
  pthread_mutex_unlock(&reader->lock);
  pthread_cond_signal(&reader->has_room);
  eventfd_write(reader->closing_signal, 1);
  for (int32_t index = 0; index < reader->thread_count; index++) {
    pthread_join(reader->threads[index], NULL);
  }
  while (reader->first) {
    batch_release(remove_first(reader));
  }
  if (reader->owns_descriptor) close(reader->descriptor);
  close(reader->closing_signal);
  json_parser_free(reader->inline_parser);
  framer_free(&reader->framer);
  pthread_cond_destroy(&reader->has_room);
  pthread_mutex_destroy(&reader->lock);
  pthread_mutex_destroy(&reader->turn);
  free(reader->threads);
  free(reader);
}
