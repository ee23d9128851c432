#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/bytes.h"
#include "stream/glob_ffi.h"

static const char ANY_FOLDERS[] = "**/";

struct search {
  struct bytes paths;
  double bytes;
  int error;
};

// glob(3) passes nothing to its error callback.
static _Thread_local struct search *current;

static int note_error(const char *path, int error) {
  if (error == ENOENT || error == ENOTDIR) return 0;
  current->error = error;
  current->paths.size = 0;
  bytes_append(&current->paths, path, strlen(path) + 1);
  return 1;
}

// The pattern for what `rest` names below the folder.
static char *pattern_below(const char *folder, const char *rest) {
  struct bytes pattern = {0};
  for (const char *at = folder; *at; at++) {
    if (strchr("*?[]{}\\", *at)) bytes_append(&pattern, "\\", 1);
    bytes_append(&pattern, at, 1);
  }
  if (pattern.size > 0 && pattern.data[pattern.size - 1] != '/') bytes_append(&pattern, "/", 1);
  bytes_append(&pattern, rest, strlen(rest) + 1);
  return pattern.data;
}

// Matches the first `size` bytes of the pattern with `ending` after them.
static glob_t match(const char *pattern, size_t size, const char *ending, int flags) {
  struct bytes joined = {0};
  bytes_append(&joined, pattern, size);
  bytes_append(&joined, ending, strlen(ending) + 1);
  glob_t found = {0};
  glob(joined.data, GLOB_BRACE | GLOB_NOSORT | flags, note_error, &found); // NOLINT(concurrency-mt-unsafe): no tilde
  bytes_free(&joined);
  return found;
}

static void add_files(struct search *search, const char *pattern) {
  glob_t files = match(pattern, strlen(pattern), "", 0);
  struct stat status;
  for (size_t index = 0; index < files.gl_pathc && !search->error; index++) {
    if (stat(files.gl_pathv[index], &status) != 0 || !S_ISREG(status.st_mode)) continue;
    bytes_append(&search->paths, files.gl_pathv[index], strlen(files.gl_pathv[index]) + 1);
    search->bytes += (double)status.st_size;
  }
  globfree(&files);
}

static void expand(struct search *search, const char *pattern) {
  const char *any = strstr(pattern, ANY_FOLDERS);
  if (!any) {
    add_files(search, pattern);
    return;
  }
  char *here = pattern_below("", pattern);
  const char *rest = any + strlen(ANY_FOLDERS);
  memcpy(here + (any - pattern), rest, strlen(rest) + 1);
  expand(search, here);
  free(here);
  glob_t folders = match(pattern, any - pattern, "*", GLOB_ONLYDIR);
  struct stat status;
  for (size_t index = 0; index < folders.gl_pathc && !search->error; index++) {
    if (lstat(folders.gl_pathv[index], &status) != 0 || !S_ISDIR(status.st_mode)) continue;
    char *below = pattern_below(folders.gl_pathv[index], any);
    expand(search, below);
    free(below);
  }
  globfree(&folders);
}

void glob_expand(const char *pattern, struct glob_result *result) {
  struct search search = {0};
  current = &search;
  expand(&search, pattern);
  current = NULL;
  *result = (struct glob_result){search.paths.data, search.paths.size, search.bytes, search.error};
}

bool glob_is_pattern(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 ? S_ISDIR(status.st_mode) : strpbrk(path, "*?[{") != NULL;
}

char *glob_pattern_of(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISDIR(status.st_mode) ? pattern_below(path, "**/*") : pattern_below("", path);
}

bool glob_matches(const char *pattern, const char *path) {
  return fnmatch(pattern, path, FNM_PATHNAME | FNM_PERIOD) == 0;
}
