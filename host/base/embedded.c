#include "base/embedded.h"

#include <string.h>

const struct embedded_file *embedded_find(const char *name) {
  for (const struct embedded_file *file = embedded_files; file->name; file++) {
    if (strcmp(file->name, name) == 0) return file;
  }
  return NULL;
}

const char *embedded_below(const char *prefix, int32_t number) {
  size_t size = strlen(prefix);
  for (const struct embedded_file *file = embedded_files; file->name; file++) {
    if (strncmp(file->name, prefix, size) == 0 && !strchr(file->name + size, '.') && number-- == 0) return file->name;
  }
  return NULL;
}
