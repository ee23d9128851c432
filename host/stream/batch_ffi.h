struct format;
struct selection;

struct batch_event {
  uint32_t text_start;
  uint32_t text_size;
  uint32_t packed_start; // a broken one is packed as the string that says what is wrong
  bool is_broken;
  bool is_skipped;      // the loop's `where` has ruled it out, and it is packed as nil
  bool is_json;         // its text is standard JSON
  uint8_t is_canonical; // 1 if its text is exactly what its packed form would be written as
  double position;      // rises through its input, and is the same when the event is delivered again
  double line;          // where it starts, from 1
  double end_offset;    // in the stream; that of a line is after its newline
};

// Events that were read together, as text and in the packed form of value/packed.h. Any thread may read it.
struct batch {
  int32_t count;
  struct batch_event *events; // and one more, whose `packed_start` ends the last
  const char *text;
  const char *packed;   // with the padding of value/packed_json.h
  const char *refusal;  // set if the input is refused after these events; completes "the input ..."
  double repaired_line; // the first in which U+FFFD stands for something, or 0
  const char *warnings; // of rows that may be misread, or NULL; a line of text for each, such as "7 is a total"
};

// Reads all of a text of under 512 MiB as a file would be read. Decompressed, it may have up to `most_bytes`.
struct batch *batch_of_text(const char *text, size_t size, const struct format *format, size_t most_bytes);
// Reads whole lines that are each one JSON value, also if that is an array.
struct batch *batch_of_lines(const char *text, size_t size);
// Copies the texts of the events from `first` up to the next that is not `is_json`, each as a line. Gives their count.
int32_t batch_copy_texts(const struct batch *batch, int32_t first, void *to, size_t *size);
// The first event from `first` on that is not skipped, or `last` if all before that are.
int32_t batch_next_wanted(const struct batch *batch, int32_t first, int32_t last);
// Brings into the cache the texts that may be copied as results. Another thread has read them.
void batch_prefetch_texts(const struct batch *batch, int32_t first, int32_t end);
// -1 if no event is.
int32_t batch_first_broken(const struct batch *batch);

// An empty batch, for a connector that gets its events one by one.
struct batch *batch_new(void);
// Appends an event that is already packed, and gives it for the caller to set its line and position. The pointer is
// good until the next call.
struct batch_event *batch_append(struct batch *batch, const char *text, size_t text_size, const char *packed,
                                 size_t packed_size);
// The same for the text of one JSON value, which may be broken.
struct batch_event *batch_append_json(struct batch *batch, const char *text, size_t size);
// Appends the events of a broker's message, and gives their count. In plain JSON that is always one, also for an array.
// Any other message is read as a file would be. All messages of a batch need the same format and selection.
int32_t batch_append_message(struct batch *batch, const char *text, size_t size, const struct format *format,
                             const struct selection *selection);

// A batch of the events `first + picked[0]` and so on, only to be read. It shares their text, and keeps `batch` alive.
struct batch *batch_pick(struct batch *batch, int32_t first, const int32_t *picked, int32_t count);

// Packs the events from `first` on as the selection wants them, unless that has been done. NULL wants them whole.
// Other threads may go on reading the earlier events meanwhile.
void batch_select(struct batch *batch, const struct selection *selection, int32_t first);
// The packed form of a whole event, whatever has been selected. It lasts until this thread next calls this.
const char *batch_original(const struct batch *batch, int32_t index, size_t *size);

// A batch begins with one reference, and is freed when the last is released. Any thread may call these.
void batch_retain(struct batch *batch);
void batch_release(struct batch *batch);
