// For the scan of a followed glob, which goes by files rather than by their names. These block on the disk.
enum { ROTATION_MARK_BYTES = 96, ROTATION_PATH_BYTES = 4096 };

struct file_sighting {
  char mark[ROTATION_MARK_BYTES]; // as a follower's. Its first two words identify the file
  double size;
  double changed_ms; // when it was last written or renamed
};

// False if there is no such regular file. The mark is that of a file of which nothing has been read.
bool rotation_inspect(const char *path, struct file_sighting *sighting);
// Finds the marked text, which was last seen at `path` with `size` bytes: in the same file under any name in that
// folder, or else in a copy there, which may be compressed. Writes its path to `found`, which has ROTATION_PATH_BYTES.
// Gives 0; ENOENT if the text is gone; ENOTDIR if the folder is; or another errno if that cannot be told.
int32_t rotation_locate(const char *path, const char *mark, double size, char *found, struct file_sighting *sighting);
// Whether the file begins with the marked text once it is decompressed, or is too short to tell.
bool rotation_may_be_copy(const char *path, const char *mark);
