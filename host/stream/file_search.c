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

// zstd gives nothing before it has a whole block, of up to 128 KiB.
enum { COMPRESSED_HEAD_BYTES = 132 << 10 };
enum { COMPARED_TAIL_BYTES = 512 };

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

static void describe(struct file_sighting *sighting, const struct file_mark *mark, const struct stat *status) {
  file_mark_format(mark, sighting->mark, sizeof sighting->mark);
  sighting->size = (double)status->st_size;
  sighting->changed_ms = (double)status->st_ctim.tv_sec * 1e3 + (double)status->st_ctim.tv_nsec / 1e6;
}

bool file_search_inspect(const char *path, struct file_sighting *sighting) {
  struct stat status;
  if (stat(path, &status) != 0 || !S_ISREG(status.st_mode)) return false;
  struct file_mark mark = file_mark_in(AT_FDCWD, path);
  describe(sighting, &mark, &status);
  return true;
}

// The file's first bytes, decompressed if need be, up to ROTATION_HEAD_BYTES.
static struct bytes read_head(int descriptor) {
  enum compression compression = rotation_compression(descriptor);
  size_t wanted = compression == COMPRESSION_NONE ? ROTATION_HEAD_BYTES : COMPRESSED_HEAD_BYTES;
  struct bytes raw = {0};
  ssize_t got = pread(descriptor, bytes_reserve(&raw, wanted), wanted, 0);
  raw.size = got > 0 ? got : 0;
  if (compression == COMPRESSION_NONE) return raw;
  struct bytes text = {0};
  struct decompressor *decompressor = decompressor_new(compression);
  decompressor_run(decompressor, &(struct span){raw.data, raw.size}, false, ROTATION_HEAD_BYTES, &text);
  decompressor_free(decompressor);
  bytes_free(&raw);
  if (text.size > ROTATION_HEAD_BYTES) text.size = ROTATION_HEAD_BYTES;
  return text;
}

// Compares the marked head with the file's text. Gives `if_short` if it has too little.
static bool begins_with_head(int descriptor, const struct file_mark *mark, bool if_short) {
  struct bytes head = read_head(descriptor);
  bool begins =
      head.size < mark->head_size ? if_short : hash_extend(HASH_START, head.data, mark->head_size) == mark->head_hash;
  bytes_free(&head);
  return begins;
}

static bool has_head_of(int copy, int original) {
  struct bytes copied = read_head(copy);
  struct bytes own = read_head(original);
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
                 (rotation_compression(copy) != COMPRESSION_NONE || has_tail_of(copy, original));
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

// Gives 0 if the file at the sighting's path has the text, ENOENT if it has not, or why that cannot be told.
static int examine(const struct wanted *wanted, bool has_same_name, struct file_sighting *sighting) {
  int descriptor = rotation_open(sighting->path);
  if (descriptor < 0) return errno == ENOTDIR || errno == EISDIR || errno == ESPIPE ? ENOENT : errno;
  struct stat status;
  bool has_text = fstat(descriptor, &status) == 0 && holds_text(descriptor, status.st_size, has_same_name, wanted);
  if (has_text) {
    char head[ROTATION_HEAD_BYTES];
    struct file_mark mark = file_mark_of(descriptor);
    ssize_t got = pread(descriptor, head, sizeof head, 0);
    file_mark_extend(&mark, 0, head, got > 0 ? got : 0);
    describe(sighting, &mark, &status);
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
