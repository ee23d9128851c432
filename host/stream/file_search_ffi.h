// For the scan of a followed glob, which goes by files rather than by their names. These block on the disk.
enum { FILE_SEARCH_MARK_BYTES = 96, FILE_SEARCH_PATH_BYTES = 4096 };

struct file_sighting {
  char mark[FILE_SEARCH_MARK_BYTES]; // as a follower's. Its first two words identify the file
  double size;
  double changed_ms; // when it was last written or renamed
  double written_ms;
  // The rest is set only by file_search_locate.
  char path[FILE_SEARCH_PATH_BYTES];
  char text_mark[FILE_SEARCH_MARK_BYTES]; // of an archive: the mark that leads to its text once that is unpacked
  bool has_head;
};

// False if there is no such regular file. The mark is that of a file of which nothing has been read.
bool file_search_inspect(const char *path, struct file_sighting *sighting);
// Whether the file begins with the marked text once it is decompressed. Gives `if_short` if it has too little.
bool file_search_may_be_copy(const char *path, const char *mark, bool if_short);
// Whether the file was made after the original, which still begins with all of its text. That is judged by the text's
// first bytes and, unless either is compressed, its last.
bool file_search_is_copy(const char *path, const char *original_path);

// Keeps the listing of the last folder, so that thousands of files which are gone cost one.
struct file_search;

// It lasts as long as the process.
struct file_search *file_search_new(void);
// Has the next search list its folder afresh.
void file_search_forget(struct file_search *search);
// Finds the marked text, which was last seen at the absolute `path` with `size` bytes: in the same file under any name
// in that folder, or else in a copy there, which may be compressed. Gives 0; ENOENT if the text is gone; ENOTDIR if the
// folder is; or another errno if that cannot be told.
int32_t file_search_locate(struct file_search *search, const char *path, const char *mark, double size,
                           struct file_sighting *sighting);
