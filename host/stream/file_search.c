#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/memory.h"
#include "stream/rotation.h"

#include "stream/file_search_ffi.h"

enum { ARCHIVE_READ_BYTES = 64 << 10, COMPARED_TAIL_BYTES = 512 };

struct file_search {
  char *folder;
  struct dirent **entries;
  int count;
};

// What is looked for.
struct wanted {
  struct file_mark mark;
  uint64_t size;
  const char *name;
};

static double milliseconds(struct timespec time) {
  return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static void describe(struct file_sighting *sighting, const struct file_mark *mark, const struct stat *status) {
  file_mark_format(mark, sighting->mark, sizeof sighting->mark);
  sighting->size = (double)status->st_size;
  sighting->changed_ms = milliseconds(status->st_ctim);
  sighting->written_ms = milliseconds(status->st_mtim);
}

bool file_search_inspect(const char *path, struct file_sighting *sighting) {
  struct stat status;
  if (stat(path, &status) != 0 || !S_ISREG(status.st_mode)) return false;
  struct file_mark mark = file_mark_in(AT_FDCWD, path);
  describe(sighting, &mark, &status);
  return true;
}

// Past the zeros that a writer leaves if it does not append, or 0 if there is nothing else.
static uint64_t find_text_start(int descriptor) {
  char block[ROTATION_HEAD_BYTES];
  off_t at = lseek(descriptor, 0, SEEK_DATA);
  for (ssize_t got = 0; at >= 0 && (got = pread(descriptor, block, sizeof block, at)) > 0; at += got) {
    for (ssize_t index = 0; index < got; index++) {
      if (block[index]) return at + index;
    }
  }
  return 0;
}

static struct bytes decompress_head(int descriptor, enum compression compression, uint64_t start) {
  struct decompressor *decompressor = decompressor_new(compression);
  struct bytes raw = {0};
  struct bytes text = {0};
  struct span input = {0};
  for (off_t at = 0; text.size < ROTATION_HEAD_BYTES;) {
    size_t before = text.size;
    size_t most = start == 0 ? ROTATION_HEAD_BYTES - before : start < ARCHIVE_READ_BYTES ? start : ARCHIVE_READ_BYTES;
    if (decompressor_run(decompressor, &input, false, most, &text)) break;
    bool needs_input = text.size - before < most;
    if (start > 0) {
      start -= text.size;
      text.size = 0;
    }
    if (!needs_input) continue;
    ssize_t got = pread(descriptor, bytes_reserve(&raw, ARCHIVE_READ_BYTES), ARCHIVE_READ_BYTES, at);
    if (got <= 0) break;
    input = (struct span){raw.data, got};
    at += got;
  }
  decompressor_free(decompressor);
  bytes_free(&raw);
  return text;
}

// Up to ROTATION_HEAD_BYTES of the file's text, decompressed if need be.
static struct bytes read_head(int descriptor, uint64_t start) {
  enum compression compression = rotation_compression(descriptor);
  if (compression != COMPRESSION_NONE) return decompress_head(descriptor, compression, start);
  struct bytes text = {0};
  ssize_t got = pread(descriptor, bytes_reserve(&text, ROTATION_HEAD_BYTES), ROTATION_HEAD_BYTES, (off_t)start);
  text.size = got > 0 ? got : 0;
  return text;
}

// Compares the marked head with the file's text. Gives `if_short` if it has too little.
static bool begins_with_head(int descriptor, const struct file_mark *mark, bool if_short) {
  struct bytes head = read_head(descriptor, mark->head_start);
  bool begins =
      head.size < mark->head_size ? if_short : hash_extend(HASH_START, head.data, mark->head_size) == mark->head_hash;
  bytes_free(&head);
  return begins;
}

static bool has_head_of(int copy, int original) {
  uint64_t start = find_text_start(original);
  struct bytes copied = read_head(copy, start);
  struct bytes own = read_head(original, start);
  bool has = copied.size > 0 && copied.size <= own.size && memcmp(copied.data, own.data, copied.size) == 0;
  bytes_free(&copied);
  bytes_free(&own);
  return has;
}

// Whether the original has the copy's last bytes at the same place.
static bool has_tail_of(int copy, int original) {
  char copied[COMPARED_TAIL_BYTES];
  char own[COMPARED_TAIL_BYTES];
  off_t end = lseek(copy, 0, SEEK_END);
  off_t size = end < COMPARED_TAIL_BYTES ? end : COMPARED_TAIL_BYTES;
  return size > 0 && pread(copy, copied, size, end - size) == size && pread(original, own, size, end - size) == size &&
         memcmp(copied, own, size) == 0;
}

bool file_search_is_copy(const char *path, const char *original_path) {
  int copy = rotation_open(path);
  int original = rotation_open(original_path);
  bool is_copy = copy >= 0 && original >= 0 && file_mark_of(copy).born_ns >= file_mark_of(original).born_ns &&
                 has_head_of(copy, original) &&
                 (rotation_compression(copy) != COMPRESSION_NONE ||
                  rotation_compression(original) != COMPRESSION_NONE || has_tail_of(copy, original));
  if (copy >= 0) close(copy);
  if (original >= 0) close(original);
  return is_copy;
}

bool file_search_may_be_copy(const char *path, const char *mark, bool if_short) {
  struct file_mark parsed = file_mark_parse(mark);
  int descriptor = rotation_open(path);
  if (descriptor < 0) return false;
  bool may_be = begins_with_head(descriptor, &parsed, if_short);
  close(descriptor);
  return may_be;
}

// A rotated copy may fall short of what was read, as lines can come between the copying and the truncation.
static bool holds_text(int descriptor, uint64_t size, bool has_same_name, const struct wanted *wanted) {
  const struct file_mark *mark = &wanted->mark;
  if (file_mark_is_same(file_mark_of(descriptor), mark))
    return size >= wanted->size && file_mark_fits(mark, descriptor, 0);
  if (mark->head_size == 0) return false;
  if (!has_same_name) return begins_with_head(descriptor, mark, false);
  return size >= wanted->size + (mark->head_size < ROTATION_TELLING_HEAD_BYTES) && file_mark_fits(mark, descriptor, 0);
}

static struct file_mark mark_with_head(int descriptor) {
  char head[ROTATION_HEAD_BYTES];
  struct file_mark mark = file_mark_of(descriptor);
  mark.head_start = find_text_start(descriptor);
  ssize_t got = pread(descriptor, head, sizeof head, (off_t)mark.head_start);
  file_mark_extend(&mark, mark.head_start, head, got > 0 ? got : 0);
  return mark;
}

static void mark_text_of_archive(int descriptor, struct file_sighting *sighting) {
  struct file_mark mark = file_mark_of(descriptor);
  struct bytes head = read_head(descriptor, 0);
  file_mark_extend(&mark, 0, head.data, head.size);
  file_mark_format(&mark, sighting->text_mark, sizeof sighting->text_mark);
  bytes_free(&head);
}

// Gives 0 if the file at the sighting's path has the text, ENOENT if it has not, or why that cannot be told.
static int examine(const struct wanted *wanted, bool has_same_name, struct file_sighting *sighting) {
  int descriptor = rotation_open(sighting->path);
  if (descriptor < 0) return errno == ENOTDIR || errno == EISDIR || errno == ESPIPE ? ENOENT : errno;
  // The file may be truncated at any moment. Its size belongs to the text if the head is there both before and after.
  struct file_mark mark = mark_with_head(descriptor);
  struct stat status;
  bool has_text = fstat(descriptor, &status) == 0 && holds_text(descriptor, status.st_size, has_same_name, wanted) &&
                  file_mark_fits(&mark, descriptor, 0);
  if (has_text) {
    describe(sighting, &mark, &status);
    sighting->has_head = mark.head_size > 0;
    *sighting->text_mark = 0;
    if (rotation_compression(descriptor) != COMPRESSION_NONE) mark_text_of_archive(descriptor, sighting);
  }
  close(descriptor);
  return has_text ? 0 : ENOENT;
}

struct file_search *file_search_new(void) {
  return memory_new(sizeof(struct file_search));
}

void file_search_forget(struct file_search *search) {
  for (int index = 0; index < search->count; index++)
    free(search->entries[index]);
  free((void *)search->entries);
  free(search->folder);
  *search = (struct file_search){0};
}

// Gives 0 or an errno.
static int list_folder(struct file_search *search, const char *folder) {
  if (search->folder && strcmp(search->folder, folder) == 0) return 0;
  file_search_forget(search);
  int count = scandir(*folder ? folder : "/", &search->entries, NULL, NULL);
  if (count < 0) return errno == ENOENT ? ENOTDIR : errno;
  search->folder = memory_copy_string(folder);
  search->count = count;
  return 0;
}

static int examine_entries(const struct file_search *search, const struct wanted *wanted, bool wants_copy,
                           struct file_sighting *sighting) {
  const char *extension = strrchr(wanted->name, '.');
  size_t stem = extension ? (size_t)(extension - wanted->name) : strlen(wanted->name);
  int error = ENOENT;
  for (int index = 0; index < search->count && error == ENOENT; index++) {
    const struct dirent *entry = search->entries[index];
    if (wants_copy ? strncmp(entry->d_name, wanted->name, stem) != 0 : entry->d_ino != wanted->mark.inode) continue;
    bool has_same_name = strcmp(entry->d_name, wanted->name) == 0;
    if (wants_copy && !has_same_name && !rotation_is_named_as_copy(entry->d_name, wanted->name)) continue;
    int size = snprintf(sighting->path, sizeof sighting->path, "%s/%s", search->folder, entry->d_name);
    if (size < (int)sizeof sighting->path) error = examine(wanted, has_same_name, sighting);
  }
  return error;
}

int32_t file_search_locate(struct file_search *search, const char *path, const char *mark, double size,
                           struct file_sighting *sighting) {
  struct wanted wanted = {.mark = file_mark_parse(mark), .size = (uint64_t)size};
  (void)snprintf(sighting->path, sizeof sighting->path, "%s", path);
  int error = file_mark_is_same(file_mark_in(AT_FDCWD, path), &wanted.mark) ? examine(&wanted, true, sighting) : ENOENT;
  if (error != ENOENT) return error;
  char *folder = rotation_real_path(path);
  char *slash = strrchr(folder, '/');
  *slash = 0;
  wanted.name = slash + 1;
  error = list_folder(search, folder);
  if (!error) error = examine_entries(search, &wanted, false, sighting);
  if (error == ENOENT) error = examine_entries(search, &wanted, true, sighting);
  free(folder);
  return error;
}
