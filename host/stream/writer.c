#include "stream/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "stream/encoded_file.h"
#include "value/json_text.h"

enum { KEPT_CAPACITY = 4 << 20 };

struct listener {
  struct cell *cell;
  double token;
};

struct group {
  struct bytes text;
  struct bytes listeners;
  bool sync;
};

struct writer {
  char *path;
  bool is_stdout;
  bool shares_log;
  bool is_terminal;

  pthread_mutex_t lock;
  pthread_cond_t changed;
  struct group pending;
  int error;
  bool busy; // a thread is writing, and owns the fields below
  bool closing;
  bool has_thread;
  pthread_t thread;

  struct group writing;
  int descriptor;
  bool prepared;
  struct stat status; // as it was opened
  bool folder_synced;
  struct encoded_file encoded;
};

struct writer *writer_open(const char *path) {
  struct writer *writer = memory_new(sizeof *writer);
  writer->path = memory_copy_string(path);
  writer->descriptor = -1;
  pthread_mutex_init(&writer->lock, NULL);
  pthread_cond_init(&writer->changed, NULL);
  return writer;
}

bool writer_same_file(const char *one, const char *other) {
  struct stat first;
  struct stat second;
  return stat(one, &first) == 0 && stat(other, &second) == 0 && S_ISREG(first.st_mode) &&
         files_are_same(&first, &second);
}

struct writer *writer_open_stdout(void) {
  struct writer *writer = writer_open("/dev/stdout");
  struct stat output;
  struct stat log;
  writer->is_stdout = writer->folder_synced = true;
  writer->descriptor = STDOUT_FILENO;
  writer->shares_log =
      fstat(STDOUT_FILENO, &output) == 0 && fstat(STDERR_FILENO, &log) == 0 && files_are_same(&output, &log);
  writer->is_terminal = isatty(STDOUT_FILENO);
  return writer;
}

void writer_set_encoder(struct writer *writer, struct encoder *encoder) {
  writer->encoded.encoder = encoder;
}

const struct writer_refusal *writer_refusals(const struct writer *writer, size_t *count) {
  *count = writer->encoded.refusals.size / sizeof(struct writer_refusal);
  return (const struct writer_refusal *)writer->encoded.refusals.data;
}

bool writer_shares_log(const struct writer *writer) {
  return writer->shares_log;
}

static bool ends_mid_line(const char *path, off_t size) {
  char last = '\n';
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  bool torn = pread(descriptor, &last, 1, size - 1) == 1 && last != '\n';
  close(descriptor);
  return torn;
}

static int prepare(struct writer *writer) {
  writer->prepared = true;
  if (!writer->is_stdout) writer->descriptor = open(writer->path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  if (writer->descriptor < 0 || fstat(writer->descriptor, &writer->status) != 0) return errno;
  writer->encoded.is_examined = false;
  if (writer->encoded.encoder) return 0;
  off_t size = writer->status.st_size;
  bool appends = S_ISREG(writer->status.st_mode) && size > 0 && (fcntl(writer->descriptor, F_GETFL) & O_APPEND);
  return appends && ends_mid_line(writer->path, size) ? files_write_all(writer->descriptor, "\n", 1) : 0;
}

// Whether the open file has been renamed or removed, as by logrotate.
static bool has_moved(const struct writer *writer) {
  struct stat named;
  if (writer->is_stdout || !S_ISREG(writer->status.st_mode)) return false;
  return stat(writer->path, &named) == 0 ? !files_are_same(&named, &writer->status) : errno == ENOENT;
}

static int reopen(struct writer *writer) {
  // The next sync is promised to cover all earlier text.
  if (fdatasync(writer->descriptor) != 0) return errno;
  close(writer->descriptor);
  writer->folder_synced = false;
  return prepare(writer);
}

static int write_text(struct writer *writer) {
  struct bytes *text = &writer->writing.text;
  if (!writer->encoded.encoder) return files_write_all(writer->descriptor, text->data, text->size);
  bytes_reserve(text, JSON_PADDING);
  const char *path = S_ISREG(writer->status.st_mode) && !writer->is_stdout ? writer->path : NULL;
  return encoded_file_append(&writer->encoded, writer->descriptor, path, (struct span){text->data, text->size});
}

// If the file moves during the write, the text is written again, since the old file may already have been compressed.
static int write_to_path(struct writer *writer) {
  int error = writer->prepared ? 0 : prepare(writer);
  if (error || (writer->writing.text.size == 0 && !writer->encoded.encoder)) return error;
  bool must_reopen = has_moved(writer);
  do {
    error = must_reopen ? reopen(writer) : 0;
    if (!error) error = write_text(writer);
    must_reopen = !error && has_moved(writer);
  } while (must_reopen);
  return error;
}

static int store(struct writer *writer) {
  if (writer->is_terminal) log_pause();
  int error = write_to_path(writer);
  if (writer->is_terminal) log_resume();
  if (error || !writer->writing.sync || !S_ISREG(writer->status.st_mode)) return error;
  if (fdatasync(writer->descriptor) != 0) return errno;
  if (writer->folder_synced) return 0;
  writer->folder_synced = true;
  return files_sync_name(writer->path);
}

// Called with the lock held and no thread busy.
static void write_group(struct writer *writer) {
  struct group emptied = writer->writing;
  writer->writing = writer->pending;
  writer->pending = emptied;
  writer->busy = true;
  int error = writer->error;
  pthread_mutex_unlock(&writer->lock);

  struct group *group = &writer->writing;
  if (!error) error = store(writer);
  const struct listener *listeners = (const struct listener *)group->listeners.data;
  for (size_t index = 0; index < group->listeners.size / sizeof *listeners; index++) {
    cell_post(listeners[index].cell, listeners[index].token, error, NULL);
  }
  if (group->text.capacity > KEPT_CAPACITY) bytes_free(&group->text);
  group->text.size = group->listeners.size = 0;
  group->sync = false;

  pthread_mutex_lock(&writer->lock);
  writer->error = error;
  writer->busy = false;
  pthread_cond_broadcast(&writer->changed);
}

static void *write_in_background(void *argument) {
  struct writer *writer = argument;
  pthread_mutex_lock(&writer->lock);
  while (!writer->closing) {
    if (!writer->busy && (writer->pending.text.size > 0 || writer->pending.listeners.size > 0)) {
      write_group(writer);
    } else {
      pthread_cond_wait(&writer->changed, &writer->lock);
    }
  }
  pthread_mutex_unlock(&writer->lock);
  return NULL;
}

size_t writer_append(struct writer *writer, const char *data, size_t size) {
  pthread_mutex_lock(&writer->lock);
  if (!writer->error) bytes_append(&writer->pending.text, data, size);
  size_t waiting = writer->pending.text.size;
  pthread_mutex_unlock(&writer->lock);
  return waiting;
}

void writer_start(struct writer *writer) {
  pthread_mutex_lock(&writer->lock);
  if (!writer->has_thread) writer->thread = thread_start("eddy-writer", write_in_background, writer);
  writer->has_thread = true;
  pthread_mutex_unlock(&writer->lock);
  pthread_cond_broadcast(&writer->changed);
}

void writer_notify(struct writer *writer, bool sync, struct cell *cell, double token) {
  struct listener listener = {cell, token};
  pthread_mutex_lock(&writer->lock);
  bytes_append(&writer->pending.listeners, &listener, sizeof listener);
  writer->pending.sync |= sync;
  pthread_mutex_unlock(&writer->lock);
  writer_start(writer);
}

static int drain(struct writer *writer, bool sync, bool even_if_empty) {
  pthread_mutex_lock(&writer->lock);
  while (writer->busy)
    pthread_cond_wait(&writer->changed, &writer->lock);
  writer->pending.sync |= sync;
  if (even_if_empty || writer->pending.text.size > 0 || writer->pending.listeners.size > 0) write_group(writer);
  int error = writer->error;
  pthread_mutex_unlock(&writer->lock);
  return error;
}

int writer_drain(struct writer *writer, bool sync) {
  return drain(writer, sync, sync || !writer->is_stdout);
}

int writer_error(struct writer *writer) {
  pthread_mutex_lock(&writer->lock);
  int error = writer->error;
  pthread_mutex_unlock(&writer->lock);
  return error;
}

static void free_group(struct group *group) {
  bytes_free(&group->text);
  bytes_free(&group->listeners);
}

int writer_close(struct writer *writer) {
  int error = drain(writer, false, false);
  pthread_mutex_lock(&writer->lock);
  writer->closing = true;
  pthread_cond_broadcast(&writer->changed);
  pthread_mutex_unlock(&writer->lock);
  if (writer->has_thread) pthread_join(writer->thread, NULL);
  if (!writer->is_stdout && writer->descriptor >= 0 && close(writer->descriptor) != 0 && !error) error = errno;
  encoded_file_free(&writer->encoded);
  free_group(&writer->pending);
  free_group(&writer->writing);
  pthread_cond_destroy(&writer->changed);
  pthread_mutex_destroy(&writer->lock);
  free(writer->path);
  free(writer);
  return error;
}
