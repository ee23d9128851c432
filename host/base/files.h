// Paths, folders and descriptors. Release the paths with free().
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

#include "base/files_ffi.h"

char *files_join(const char *folder, const char *name);
// An unguessable path in the folder for temporary files. No file is created.
char *files_temporary_path(const char *prefix);

// Syncs the folder that holds `path`, without which a new name may not survive a power cut. Returns 0 or an errno.
int files_sync_name(const char *path);
// Makes and syncs the folder and those above it, if they are missing, for this user alone. Returns 0 or an errno.
int files_make_private_folder(const char *path);
// Removes a folder that holds only files, as far as it can.
void files_remove_flat_folder(const char *path);

static inline bool files_are_same(const struct stat *one, const struct stat *other) {
  return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

// Returns `-errno` as it was before the closing.
int files_close_after_error(int descriptor);
