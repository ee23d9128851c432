struct writer;
struct encoder;

// In place of an errno: the file cannot be continued in the writer's format, and its encoder has the fault.
enum { WRITER_UNFIT_FILE = 10000 };

// A line that the writer's format cannot hold.
struct writer_refusal {
  size_t offset; // in what was written together
  size_t size;
  char *fault;
};

// The file is opened, and made if need be, along with the first write, and again if it has been moved away.
struct writer *writer_open(const char *path);
// A writer of standard output, apart from the one that `print` uses.
struct writer *writer_open_stdout(void);
// Has the lines encoded as they are written. The encoder must outlive the writer, and one caller at a time may append.
void writer_set_encoder(struct writer *writer, struct encoder *encoder);
// The lines that the last write left out. They last until the next append.
const struct writer_refusal *writer_refusals(const struct writer *writer, size_t *count);
// Blocks until what was appended is written, and frees the writer. Returns 0 or the errno that it failed with.
int writer_close(struct writer *writer);

// Copies the bytes, and returns how many are now waiting to be written. Never blocks: the caller keeps that bounded.
size_t writer_append(struct writer *writer, const char *data, size_t size);
// Has what was appended written in the background.
void writer_start(struct writer *writer);
// The same, and then posts 0 or an errno to the cell. With `sync`, not before the bytes are on the disk.
void writer_notify(struct writer *writer, bool sync, struct cell *cell, double token);
// Writes what was appended on this thread. Returns 0 or an errno.
int writer_drain(struct writer *writer, bool sync);
// 0, or the errno of the first failure. From then on nothing more is written.
int writer_error(struct writer *writer);

// Whether log records go to the same place, so that the reader sees the order of the two.
bool writer_shares_log(const struct writer *writer);
// Whether both paths name one regular file.
bool writer_same_file(const char *one, const char *other);
