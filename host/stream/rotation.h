// Finds a followed file again after it has been renamed or copied, and the files that came after it. Blocks on the
// disk.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "format/compression.h"

enum {
  ROTATION_HEAD_BYTES = 4096,
  // A shorter head under the followed name itself may well be a new file that begins the same way.
  ROTATION_TELLING_HEAD_BYTES = 1024,
};

// Tells a file from others whatever it is called. Device numbers are left out, as they change with a restart.
struct file_mark {
  uint64_t inode;
  uint64_t born_ns; // 0 if the file system does not keep it
  uint64_t head_size;
  uint64_t head_hash;
  uint64_t opened_ns;  // by the clock of files; 0 if unknown
  uint64_t head_start; // may lie past the zeros that a file begins with, as those tell nothing
};

// The mark of a file of which nothing has been read.
struct file_mark file_mark_of(int descriptor);
struct file_mark file_mark_in(int folder, const char *name);
bool file_mark_is_same(struct file_mark one, const struct file_mark *other);
// Adds bytes that were read at `offset`, as far as they continue the head.
void file_mark_extend(struct file_mark *mark, uint64_t offset, const char *data, size_t size);
// Whether the open file begins as the marked one did, and has at least `size` bytes.
bool file_mark_fits(const struct file_mark *mark, int descriptor, uint64_t size);
// The text is stored, so a number may only be added at its end, where a missing one reads as 0.
void file_mark_format(const struct file_mark *mark, char *text, size_t size);
struct file_mark file_mark_parse(const char *text);

enum compression rotation_compression(int descriptor);
// The logs of containers are reached through links, and rotated where they really are. The caller frees it.
char *rotation_real_path(const char *path);
// Such as app.log.1 or app.log.2.gz, for app.log.
bool rotation_is_named_as_copy(const char *name, const char *followed);
bool rotation_is_at(const char *path, int descriptor);
// Whether `old` was removed no earlier than `successor` was made, as when a copy is renamed over it.
bool rotation_has_replaced(int successor, int old);
// Logs a file that was made between the two open ones and looks like a rotation of `path`, though it is not read.
void rotation_warn_of_skipped(const char *path, int old, int successor);

// These give a descriptor, or -1 with errno set.

int rotation_open(const char *path);
// The marked file itself, with at least `size` bytes, under any name in the folder of `path`.
int rotation_find_same(const char *path, const struct file_mark *mark, uint64_t size);
// The marked file or a copy of it, of at least `size` bytes, in the folder of `path`. It is not the open file
// `not_this`.
int rotation_find(const char *path, const struct file_mark *mark, uint64_t size, int not_this);
// The first copy that was made of `path` after the one that took the marked text, if `path` is still the marked file.
int rotation_later_copy(const char *path, const struct file_mark *mark);
// The file that took over from the marked one, which is gone: a later rotation, else `path`.
int rotation_after(const char *path, const struct file_mark *mark);
// The file that took over from the open one: a later rotation, else `path` once that is another file and is not empty.
int rotation_next(const char *path, int descriptor);
