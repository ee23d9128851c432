// Reads a file that grows, is rotated and is truncated, on a thread of its own and a bounded way ahead.
struct follower;

// The status of a notice. Its payload is a `struct followed_piece` to free, or NULL.
enum follower_news {
  FOLLOWER_OPENED, // a piece with no batch: where it goes on, in what may be another file
  FOLLOWER_READ,   // a piece with a batch, which is freed apart
  FOLLOWER_CAUGHT_UP,
  FOLLOWER_FAILED, // a piece with an error; no more is read
  FOLLOWER_CLOSED, // the last notice
};

struct followed_piece {
  char file[96]; // says which file it is from
  double offset;
  double line;
  struct batch *batch;
  int32_t error;
};

// Goes on from the place that an earlier follower reached in `file`, after `count` events in all. With NULL for `file`,
// starts at the beginning, or if `from_end`, after the last whole line. `path` must be absolute.
struct follower *follower_start(const char *path, enum input_format format, const char *file, double offset,
                                double line, double count, bool from_end, struct cell *cell, double token);
// Lets it read one more batch.
void follower_advance(struct follower *follower);
// Never waits. The follower frees itself.
void follower_close(struct follower *follower);
