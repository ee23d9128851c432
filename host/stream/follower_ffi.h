// Reads a path whose file grows, is rotated and is truncated, on a thread of its own and a bounded way ahead.
struct follower;

// The status of a notice. Its payload is a `struct followed_piece` to free; that of the last is NULL.
enum follower_news {
  FOLLOWER_OPENED,    // where it goes on, in what is now the current file
  FOLLOWER_READ,      // a batch, which is freed apart
  FOLLOWER_RETIRED,   // the current file has been rotated, and is still watched for late writes
  FOLLOWER_DROPPED,   // a retired file is no longer watched
  FOLLOWER_CAUGHT_UP, // with the end of the current file
  FOLLOWER_FAILED,    // an error; no more is read
  FOLLOWER_CLOSED,    // the last notice
};

enum { FOLLOWER_MARK_BYTES = 96 };

struct followed_piece {
  char mark[FOLLOWER_MARK_BYTES]; // tells the file from others, whatever it is called
  double number;                  // of the file, among those that the path has had
  double offset;
  double line;
  struct batch *batch;
  int32_t error;
  bool is_holding; // caught up, but with text that may become an event once the file has been quiet
};

// `path` must be absolute. It reads up to `batches_ahead` batches before the first follower_advance.
struct follower *follower_new(const char *path, const struct format *format, int32_t batches_ahead, struct cell *cell,
                              double token);
// Adds the place that an earlier follower reached in a file: the retired files first, and the current one last.
void follower_resume(struct follower *follower, const char *mark, double number, double offset, double line);
// With no place to resume from, it starts at the beginning, or if `from_end`, after the last whole line.
void follower_start(struct follower *follower, bool from_end, bool has_given_events);
// Reads only the one file that it was told to resume in, whatever that is called by now, and fails with ENOENT once
// that is gone or truncated.
void follower_start_pinned(struct follower *follower, bool from_end, bool has_given_events);
// Lets it read one more batch.
void follower_advance(struct follower *follower);
// Never waits. The follower frees itself.
void follower_close(struct follower *follower);
