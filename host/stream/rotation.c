#include "stream/rotation.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/memory.h"

enum { LEAST_DIGITS_OF_DATE = 6 };

struct sibling {
  char name[NAME_MAX + 1];
  struct stat status;
  uint64_t begun_ns; // the earliest time at which it is known to have been there
};

struct folder {
  DIR *handle;
  char followed[NAME_MAX + 1]; // the name within it
  struct bytes siblings;
  size_t count;
};

static uint64_t nanoseconds(int64_t seconds, uint64_t rest_ns) {
  return (uint64_t)seconds * 1000000000U + rest_ns;
}

struct file_mark file_mark_in(int folder, const char *name) {
  struct statx status = {0};
  statx(folder, name, AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status);
  uint64_t born_ns = nanoseconds(status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
  struct timespec now;
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return (struct file_mark){status.stx_ino, status.stx_mask & STATX_BTIME ? born_ns : 0, 0,
                            HASH_START,     nanoseconds(now.tv_sec, now.tv_nsec),        0};
}

struct file_mark file_mark_of(int descriptor) {
  return file_mark_in(descriptor, "");
}

bool file_mark_is_same(struct file_mark one, const struct file_mark *other) {
  return one.inode == other->inode && one.born_ns == other->born_ns;
}

void file_mark_extend(struct file_mark *mark, uint64_t offset, const char *data, size_t size) {
  uint64_t known = mark->head_start + mark->head_size;
  uint64_t limit = mark->head_start + ROTATION_HEAD_BYTES;
  uint64_t end = offset + size < limit ? offset + size : limit;
  if (offset > known || end <= known) return;
  mark->head_hash = hash_extend(mark->head_hash, data + (known - offset), end - known);
  mark->head_size += end - known;
}

void file_mark_format(const struct file_mark *mark, char *text, size_t size) {
  (void)snprintf(text, size, "%" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64, mark->inode,
                 mark->born_ns, mark->head_size, mark->head_hash, mark->opened_ns, mark->head_start);
}

struct file_mark file_mark_parse(const char *text) {
  uint64_t numbers[6];
  for (size_t index = 0; index < sizeof numbers / sizeof *numbers; index++) {
    char *rest = NULL;
    numbers[index] = strtoull(text, &rest, 16);
    text = rest;
  }
  return (struct file_mark){numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5]};
}

// A slow writer may add to an old file, and one that was unpacked is born after it was written.
static uint64_t find_begun_ns(uint64_t born_ns, const struct stat *status) {
  uint64_t written_ns = nanoseconds(status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
  return born_ns && born_ns < written_ns ? born_ns : written_ns;
}

bool rotation_is_at(const char *path, int descriptor) {
  struct file_mark mark = file_mark_of(descriptor);
  return file_mark_is_same(file_mark_in(AT_FDCWD, path), &mark);
}

bool rotation_has_replaced(int successor, int old) {
  struct stat status;
  return fstat(old, &status) == 0 && status.st_nlink == 0 &&
         file_mark_of(successor).born_ns <= nanoseconds(status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

static int open_in(int folder, const char *name) {
  int descriptor = openat(folder, name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  struct stat status;
  if (descriptor < 0 || fstat(descriptor, &status) != 0 || S_ISREG(status.st_mode)) return descriptor;
  close(descriptor);
  errno = S_ISDIR(status.st_mode) ? EISDIR : ESPIPE;
  return -1;
}

int rotation_open(const char *path) {
  return open_in(AT_FDCWD, path);
}

// Such as app.log.1 or app-20240131.log, for app.log.
static bool is_named_as_rotation(const char *name, const char *followed) {
  const char *extension = strrchr(followed, '.');
  size_t stem = extension ? (size_t)(extension - followed) : strlen(followed);
  if (strncmp(name, followed, strlen(followed)) == 0) stem = strlen(followed);
  if (strncmp(name, followed, stem) != 0 || !name[stem] || !strchr("._-", name[stem])) return false;
  const char *rest = name + stem + 1;
  if (!isdigit((unsigned char)*rest)) return false;
  rest += strspn(rest, "0123456789._-:TZ");
  return followed[stem] ? strcmp(rest - 1, followed + stem) == 0 : !*rest;
}

// Whether the names differ only in their numbers.
static bool same_form(const char *one, const char *other) {
  while (*one && *other) {
    size_t digits = strspn(one, "0123456789");
    size_t other_digits = strspn(other, "0123456789");
    if (!(digits && other_digits) && *one != *other) return false;
    one += digits ? digits : 1;
    other += other_digits ? other_digits : 1;
  }
  return *one == *other;
}

// Whether the name holds that of the followed file, less its extension. For app1.log, app12.log does not.
static bool has_stem(const char *name, const char *followed) {
  const char *extension = strrchr(followed, '.');
  size_t size = extension && extension != followed ? (size_t)(extension - followed) : strlen(followed);
  const char *found = memmem(name, strlen(name), followed, size);
  return found && !(isdigit((unsigned char)followed[size - 1]) && isdigit((unsigned char)found[size]));
}

char *rotation_real_path(const char *path) {
  char *real = realpath(path, NULL);
  return real ? real : memory_copy_string(path);
}

// Only the files that could be the followed one, so that a large folder costs little.
static struct folder list_folder(const char *path, uint64_t inode) {
  char *real = rotation_real_path(path);
  struct folder folder = {0};
  (void)snprintf(folder.followed, sizeof folder.followed, "%s", strrchr(real, '/') + 1);
  folder.handle = opendir(dirname(real));
  free(real);
  if (!folder.handle) return folder;
  char own_name[NAME_MAX + 1] = "";
  for (const struct dirent *entry = NULL; inode && !*own_name && (entry = readdir(folder.handle));) {
    if (entry->d_ino == inode) (void)snprintf(own_name, sizeof own_name, "%s", entry->d_name);
  }
  rewinddir(folder.handle);
  bool own_has_stem = has_stem(own_name, folder.followed);
  for (const struct dirent *entry = NULL; (entry = readdir(folder.handle));) {
    bool is_related = has_stem(entry->d_name, folder.followed) || (!own_has_stem && same_form(entry->d_name, own_name));
    if (!is_related && entry->d_ino != inode) continue;
    struct sibling sibling;
    if (fstatat(dirfd(folder.handle), entry->d_name, &sibling.status, 0) != 0) continue;
    if (!S_ISREG(sibling.status.st_mode)) continue;
    sibling.begun_ns = find_begun_ns(file_mark_in(dirfd(folder.handle), entry->d_name).born_ns, &sibling.status);
    (void)snprintf(sibling.name, sizeof sibling.name, "%s", entry->d_name);
    bytes_append(&folder.siblings, &sibling, sizeof sibling);
    folder.count++;
  }
  return folder;
}

static void close_folder(struct folder *folder) {
  if (folder->handle) closedir(folder->handle);
  bytes_free(&folder->siblings);
}

// Files that begin with a hole all look alike, but what was read in one is within the hole of the next.
static bool has_data_up_to(int descriptor, uint64_t size) {
  char last = 0;
  return size == 0 || (pread(descriptor, &last, 1, (off_t)size - 1) == 1 && last != 0);
}

enum compression rotation_compression(int descriptor) {
  char start[4];
  ssize_t got = pread(descriptor, start, sizeof start, 0);
  enum compression compression = COMPRESSION_NONE;
  compression_detect((struct span){start, got > 0 ? got : 0}, true, &compression);
  return compression;
}

// An offset in an archive counts its text, and so says nothing of the file's size.
bool file_mark_fits(const struct file_mark *mark, int descriptor, uint64_t size) {
  char head[ROTATION_HEAD_BYTES];
  ssize_t got =
      pread(descriptor, head, mark->head_size < sizeof head ? mark->head_size : sizeof head, (off_t)mark->head_start);
  return got == (ssize_t)mark->head_size && hash_extend(HASH_START, head, got) == mark->head_hash &&
         (has_data_up_to(descriptor, size) || rotation_compression(descriptor) != COMPRESSION_NONE);
}

// Takes the descriptor, and gives it back if the mark fits the file.
static int keep_if_alike(int descriptor, const struct file_mark *mark, uint64_t size, bool must_be_same) {
  if (descriptor < 0) return -1;
  if (file_mark_fits(mark, descriptor, size) && (!must_be_same || file_mark_is_same(file_mark_of(descriptor), mark)))
    return descriptor;
  close(descriptor);
  return -1;
}

static int find(const char *path, const struct file_mark *mark, uint64_t size, int not_this, bool wants_copy) {
  struct stat excluded = {0};
  if (not_this >= 0) fstat(not_this, &excluded);
  struct folder folder = list_folder(path, mark->inode);
  const struct sibling *siblings = (const struct sibling *)folder.siblings.data;
  int found = -1;
  for (size_t index = 0; index < folder.count && found < 0; index++) {
    const struct sibling *sibling = &siblings[index];
    bool may_be_copy = strcmp(sibling->name, folder.followed) == 0
                           ? mark->head_size >= ROTATION_TELLING_HEAD_BYTES
                           : mark->head_size > 0 && is_named_as_rotation(sibling->name, folder.followed);
    bool is_candidate = wants_copy ? may_be_copy : sibling->status.st_ino == mark->inode;
    if (!is_candidate || files_are_same(&sibling->status, &excluded)) continue;
    found = keep_if_alike(open_in(dirfd(folder.handle), sibling->name), mark, size, !wants_copy);
  }
  close_folder(&folder);
  errno = ENOENT;
  return found;
}

int rotation_find_same(const char *path, const struct file_mark *mark, uint64_t size) {
  int found = keep_if_alike(rotation_open(path), mark, size, true);
  return found >= 0 ? found : find(path, mark, size, -1, false);
}

int rotation_find(const char *path, const struct file_mark *mark, uint64_t size, int not_this) {
  int found = not_this < 0 ? rotation_find_same(path, mark, size) : -1;
  return found >= 0 ? found : find(path, mark, size, not_this, true);
}

static size_t count_digits(const char *name) {
  size_t count = 0;
  for (; *name; name++)
    count += isdigit((unsigned char)*name) != 0;
  return count;
}

static bool is_dated(const char *name, const char *followed) {
  return count_digits(name) >= count_digits(followed) + LEAST_DIGITS_OF_DATE;
}

static bool was_written_before(const struct sibling *one, const struct sibling *other, const char *followed) {
  if (one->begun_ns != other->begun_ns) return one->begun_ns < other->begun_ns;
  // The clock of files is coarse. A later date is newer, and a higher count is older.
  int order = strverscmp(one->name, other->name);
  return is_dated(one->name, followed) ? order < 0 : order > 0;
}

// One like app-2.log is left out, as it may be another program's.
static bool is_surely_named(const char *name, const char *followed) {
  return is_named_as_rotation(name, followed) &&
         (strncmp(name, followed, strlen(followed)) == 0 || is_dated(name, followed));
}

// The name that the file itself was given shows how rotations are named. If that is an unusual way, the sibling must
// also be older than the file that now has the path, so that no other program's file is taken for a rotation.
static bool is_later_of_form(const struct sibling *sibling, const struct sibling *self, const struct sibling *present,
                             const char *followed) {
  bool is_usual = is_named_as_rotation(self->name, followed);
  return sibling != present && same_form(sibling->name, self->name) && was_written_before(self, sibling, followed) &&
         (is_usual ? is_named_as_rotation(sibling->name, followed)
                   : !present || sibling->begun_ns <= present->begun_ns);
}

static int open_later_rotation(const char *path, const struct stat *current, uint64_t born_ns) {
  struct folder folder = list_folder(path, current->st_ino);
  const struct sibling *siblings = (const struct sibling *)folder.siblings.data;
  const struct sibling *self = NULL;
  const struct sibling *present = NULL;
  const struct sibling *next = NULL;
  for (size_t index = 0; index < folder.count; index++) {
    if (files_are_same(&siblings[index].status, current)) self = &siblings[index];
    if (strcmp(siblings[index].name, folder.followed) == 0) present = &siblings[index];
  }
  bool is_usual = self && is_named_as_rotation(self->name, folder.followed);
  for (size_t index = 0; index < folder.count; index++) {
    const struct sibling *sibling = &siblings[index];
    bool is_later =
        (self && is_later_of_form(sibling, self, present, folder.followed)) ||
        (!is_usual && born_ns && sibling->begun_ns > born_ns && is_surely_named(sibling->name, folder.followed));
    if (!is_later || sibling == self || sibling->status.st_size == 0) continue;
    if (!next || was_written_before(sibling, next, folder.followed)) next = sibling;
  }
  int found = next ? open_in(dirfd(folder.handle), next->name) : -1;
  close_folder(&folder);
  return found;
}

int rotation_later_copy(const char *path, const struct file_mark *mark) {
  if (!file_mark_is_same(file_mark_in(AT_FDCWD, path), mark)) return -1;
  // A file that was only truncated is older than all its copies, read or not, so its birth tells nothing.
  int later = open_later_rotation(path, &(struct stat){0}, mark->opened_ns);
  // The copy of the marked text falls short of what was read if lines came between the copying and the truncation.
  int own = later >= 0 && mark->head_size > 0 ? keep_if_alike(fcntl(later, F_DUPFD_CLOEXEC, 0), mark, 0, false) : -1;
  if (own < 0) return later;
  struct stat status = {0};
  fstat(own, &status);
  close(own);
  close(later);
  return open_later_rotation(path, &status, 0);
}

int rotation_after(const char *path, const struct file_mark *mark) {
  bool is_there = file_mark_is_same(file_mark_in(AT_FDCWD, path), mark);
  int later = is_there ? rotation_later_copy(path, mark) : open_later_rotation(path, &(struct stat){0}, mark->born_ns);
  return later >= 0 ? later : rotation_open(path);
}

int rotation_next(const char *path, int descriptor) {
  struct stat current;
  struct stat named;
  if (fstat(descriptor, &current) != 0) return -1;
  int error = stat(path, &named) == 0 ? 0 : errno;
  bool is_current = !error && files_are_same(&named, &current);
  int later = is_current ? -1 : open_later_rotation(path, &current, file_mark_of(descriptor).born_ns);
  if (later >= 0) return later;
  // While the new file is empty, its writer may still have the old one open.
  if (!error && !is_current && named.st_size > 0) return rotation_open(path);
  errno = error ? error : ENOENT;
  return -1;
}

void rotation_warn_of_skipped(const char *path, int old, int successor) {
  struct stat status = {0};
  fstat(old, &status);
  uint64_t from_ns = nanoseconds(status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  struct file_mark to = file_mark_of(successor);
  struct folder folder = list_folder(path, 0);
  const struct sibling *siblings = (const struct sibling *)folder.siblings.data;
  for (size_t index = 0; index < folder.count; index++) {
    const struct sibling *sibling = &siblings[index];
    struct file_mark mark = file_mark_in(dirfd(folder.handle), sibling->name);
    bool is_between = sibling->begun_ns > from_ns && mark.born_ns < to.born_ns;
    if (is_between && sibling->status.st_size > 0)
      log_say(LOG_WARN, "%s may be a rotation of %s, but is not read: it is compressed, or not named like the others",
              sibling->name, path);
  }
  close_folder(&folder);
}

bool rotation_is_named_as_copy(const char *name, const char *followed) {
  const char *extension = strrchr(name, '.');
  if (!extension || (strcmp(extension, ".gz") != 0 && strcmp(extension, ".zst") != 0))
    return is_named_as_rotation(name, followed);
  char plain[NAME_MAX + 1];
  (void)snprintf(plain, sizeof plain, "%.*s", (int)(extension - name), name);
  return same_form(plain, followed) || is_named_as_rotation(plain, followed);
}
