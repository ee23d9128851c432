// Finds the regular files that a pattern names. It is the shell's, with `{a,b}`, and `**/` for any number of folders.
// Wildcards pass over names that begin with a dot, and `**/` follows no link. Any thread may call this.
struct glob_result {
  char *paths; // each with a NUL after it, in no order and perhaps repeated; the caller frees them
  size_t paths_size;
  double bytes;  // of all the files
  int32_t error; // the errno of a folder that cannot be read, which is then the only path; else 0
};

void glob_expand(const char *pattern, struct glob_result *result);
// Whether the path is a folder, or has wildcards and is not the very name of a file.
bool glob_is_pattern(const char *path);
// The pattern for all that is below a folder, or else the path as it is. The caller frees it.
char *glob_pattern_of(const char *path);
// Whether a pattern with no `**/` or braces matches the path, which need not exist.
bool glob_matches(const char *pattern, const char *path);
