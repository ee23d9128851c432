// Reads a file, a pipe or a terminal as batches of parsed events, a bounded way ahead of the cell that takes them.
// Threads take turns to read and frame, and parse side by side; batches keep their order. Call from one cell.
struct reader;

// NULL stands for standard input, whose blocking mode is left alone. Never waits, not for a FIFO's writer either.
// Gives NULL and sets errno on failure.
struct reader *reader_open(const char *path, const struct format *format);
// The bytes left in a regular file when it was opened; -1 for anything else.
double reader_size(const struct reader *reader);
// Batches that are parsed from now on have this selection, which may be NULL.
void reader_select(struct reader *reader, struct selection *selection);
// Starts one thread, and more, up to `most_threads`, while the cell has to wait for parsing. 0 stands for a number that
// suits the machine. Without this, reader_take reads for itself and may block, and a regular file has no descriptor
// between its calls.
void reader_start(struct reader *reader, int32_t most_threads, struct cell *cell, double token);

// The caller frees the batch. After NULL, either reader_end tells that no more will come, or the token will be posted.
struct batch *reader_take(struct reader *reader);
// -1 while more may come, then 0 or an errno. ESTALE says that another file has taken the place of this one.
int32_t reader_end(const struct reader *reader);
// How many of the stream's own bytes the batches that have been taken came from.
double reader_progress(const struct reader *reader);

// Ends the threads, even while they wait on a silent pipe.
void reader_close(struct reader *reader);
