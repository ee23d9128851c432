#include "base/cgroup.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Copies the rest of the file's first line that begins with `prefix`, without its line break.
static bool find_line(const char *path, const char *prefix, char rest[PATH_MAX]) {
  FILE *file = fopen(path, "re");
  if (!file) return false;
  bool is_found = false;
  while (!is_found && fgets(rest, PATH_MAX, file))
    is_found = strncmp(rest, prefix, strlen(prefix)) == 0;
  (void)fclose(file);
  if (!is_found) return false;
  rest[strcspn(rest, "\n")] = '\0';
  memmove(rest, rest + strlen(prefix), strlen(rest) - strlen(prefix) + 1);
  return true;
}

uint64_t cgroup_memory_limit(const char *membership, const char *root) {
  char group[PATH_MAX];
  char path[2 * PATH_MAX];
  char value[PATH_MAX];
  uint64_t lowest = 0;
  if (!find_line(membership, "0::", group)) return 0;
  for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
    *end = '\0';
    (void)snprintf(path, sizeof path, "%s%s/memory.max", root, group);
    // "max", which means no limit, reads as 0.
    uint64_t bytes = find_line(path, "", value) ? strtoull(value, NULL, 10) : 0;
    if (bytes > 0 && (lowest == 0 || bytes < lowest)) lowest = bytes;
  }
  return lowest;
}
