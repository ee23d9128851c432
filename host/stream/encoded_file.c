#include "stream/encoded_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/files.h"
#include "base/memory.h"
#include "stream/writer.h"

enum { HEADER_SEARCH_BYTES = 2 << 20, STEP_BYTES = 256 << 10 };

static void forget_refusals(struct encoded_file *file) {
  for (size_t at = 0; at < file->refusals.size; at += sizeof(struct writer_refusal)) {
    free(((struct writer_refusal *)(file->refusals.data + at))->fault);
  }
  file->refusals.size = 0;
}

void encoded_file_free(struct encoded_file *file) {
  forget_refusals(file);
  bytes_free(&file->refusals);
}

// The size of the text up to the end of its last mark, or 0.
static size_t size_to_last_mark(struct span text, struct span mark) {
  for (const char *at = text.data + text.size; (at = memrchr(text.data, *mark.data, at - text.data));) {
    size_t end = at - text.data + mark.size;
    if (end <= text.size && memcmp(at, mark.data, mark.size) == 0) return end;
  }
  return 0;
}

// Gives NULL, or what is wrong with the members. Sets `last` to the last byte of their text, if they have any.
static const char *check_members(enum compression compression, struct span members, char *last) {
  struct decompressor *decompressor = decompressor_new(compression);
  struct bytes text = {0};
  const char *damage = NULL;
  do {
    text.size = 0;
    damage = decompressor_run(decompressor, &members, true, STEP_BYTES, &text);
    if (text.size > 0) *last = text.data[text.size - 1];
  } while (!damage && text.size == STEP_BYTES);
  bytes_free(&text);
  decompressor_free(decompressor);
  return damage;
}

// Leaves a compressed file whole, and shortens `text` to what is left of it.
static int repair_members(struct encoder *encoder, int descriptor, struct span *text, char *last) {
  struct bytes mark = {0};
  bool has_library = compression_append(encoder->compression, span_of_string(""), &mark);
  size_t whole = has_library ? size_to_last_mark(*text, (struct span){mark.data, mark.size}) : 0;
  bytes_free(&mark);
  const char *damage = check_members(encoder->compression, span_from(*text, whole), last);
  if (!damage) return 0;
  (void)snprintf(encoder->fault, sizeof encoder->fault, "it %s", damage);
  if (whole == 0) return WRITER_UNFIT_FILE;
  *last = '\n';
  text->size = whole;
  return ftruncate(descriptor, (off_t)whole) == 0 ? 0 : errno;
}

static int examine_text(struct encoder *encoder, int descriptor, struct span text) {
  enum compression found = COMPRESSION_NONE;
  compression_detect(text, true, &found);
  if (found != encoder->compression) {
    (void)snprintf(encoder->fault, sizeof encoder->fault, "what it holds is not compressed as its name says");
    return WRITER_UNFIT_FILE;
  }
  char last = '\n';
  int error = found == COMPRESSION_NONE ? 0 : repair_members(encoder, descriptor, &text, &last);
  if (error) return error;
  if (found == COMPRESSION_NONE) last = text.data[text.size - 1];
  bool is_whole = text.size <= HEADER_SEARCH_BYTES;
  if (!encoder_resume(encoder, (struct span){text.data, is_whole ? text.size : HEADER_SEARCH_BYTES}, is_whole)) {
    return WRITER_UNFIT_FILE;
  }
  bytes_append(&encoder->out, "\n", last != '\n');
  return 0;
}

static int examine(struct encoder *encoder, int descriptor, const char *path, size_t size) {
  int readable = open(path, O_RDONLY | O_CLOEXEC);
  if (readable < 0) return errno;
  void *text = mmap(NULL, size, PROT_READ, MAP_SHARED, readable, 0);
  int error = text == MAP_FAILED ? errno : examine_text(encoder, descriptor, (struct span){text, size});
  if (text != MAP_FAILED) munmap(text, size);
  close(readable);
  return error;
}

static void encode(struct encoded_file *file, struct span lines) {
  for (size_t at = 0; (at += encoder_add(file->encoder, span_from(lines, at))) < lines.size;) {
    const char *newline = memchr(lines.data + at, '\n', lines.size - at);
    struct writer_refusal refusal = {.offset = at,
                                     .size = (newline ? (size_t)(newline - lines.data) : lines.size) - at};
    refusal.fault = memory_copy_string(file->encoder->fault);
    bytes_append(&file->refusals, &refusal, sizeof refusal);
    at += refusal.size + (newline != NULL);
  }
}

static int write_encoded(struct encoder *encoder, int descriptor, bool is_first, bool has_marks) {
  struct span text = {encoder->out.data, encoder->out.size};
  encoder->out.size = 0;
  if (encoder->compression == COMPRESSION_NONE) return files_write_all(descriptor, text.data, text.size);
  struct bytes members = {0};
  struct span nothing = span_of_string("");
  bool has_library = (!is_first || !has_marks || compression_append(encoder->compression, nothing, &members)) &&
                     (text.size == 0 || compression_append(encoder->compression, text, &members)) &&
                     (text.size == 0 || !has_marks || compression_append(encoder->compression, nothing, &members));
  (void)snprintf(encoder->fault, sizeof encoder->fault, "compressing needs libisal2 for gzip, or libzstd1 for zstd");
  int error = has_library ? files_write_all(descriptor, members.data, members.size) : WRITER_UNFIT_FILE;
  bytes_free(&members);
  return error;
}

static int append_locked(struct encoded_file *file, int descriptor, const char *path, struct span lines) {
  struct stat status;
  if (fstat(descriptor, &status) != 0) return errno;
  struct encoder *encoder = file->encoder;
  bool is_first = status.st_size == 0 || !file->is_examined;
  if (status.st_size == 0) encoder->is_header_due = true;
  int error = is_first && status.st_size > 0 ? examine(encoder, descriptor, path, status.st_size) : 0;
  if (error) return error;
  encode(file, lines);
  // Another writer may yet be the one to give it a header.
  file->is_examined = !encoder->is_header_due;
  return write_encoded(encoder, descriptor, is_first && (status.st_size == 0 || encoder->out.size > 0), true);
}

int encoded_file_append(struct encoded_file *file, int descriptor, const char *path, struct span lines) {
  forget_refusals(file);
  if (!path) {
    encode(file, lines);
    return write_encoded(file->encoder, descriptor, false, false);
  }
  while (flock(descriptor, LOCK_EX) != 0) {
    if (errno != EINTR) return errno;
  }
  int error = append_locked(file, descriptor, path, lines);
  flock(descriptor, LOCK_UN);
  return error;
}
