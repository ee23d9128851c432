enum input_format {
  INPUT_JSON,
  INPUT_TEXT, // each line becomes { line = ... }
};

struct batch_event {
  uint32_t text_start;
  uint32_t text_size;
  uint32_t packed_start; // a broken one is packed as the string that says what is wrong
  bool is_broken;
  bool is_skipped;   // the loop's `where` has ruled it out
  double position;   // rises through its input, and is the same when the event is delivered again
  double line;       // where it starts, from 1
  double end_offset; // in the stream; that of a line is after its newline
};

// Events that were read together, as text and in the packed form of value/packed.h. Any thread, one at a time.
struct batch {
  int32_t count;
  struct batch_event *events; // and one more, whose `packed_start` ends the last
  const char *text;
  const char *packed;
  const char *refusal; // set if the whole input is refused; completes "the input ..."
};

struct json_parser;

// Frames and parses all of a text of under 512 MiB. `kept` is where it keeps a parser between calls, at first NULL.
struct batch *batch_of_text(const char *text, size_t size, enum input_format format, struct json_parser **kept);
// The same for whole lines that are each one JSON value, also if that is an array.
struct batch *batch_of_lines(const char *text, size_t size);
// Copies the texts of the events from `first` up to the next broken one, each as a line. Gives their count.
int32_t batch_copy_texts(const struct batch *batch, int32_t first, void *to, size_t *size);
// -1 if no event is.
int32_t batch_first_broken(const struct batch *batch);

// An empty batch, for a connector that gets its events one by one.
struct batch *batch_new(void);
// Appends an event that is already packed, and gives it for the caller to set its line and position. The pointer is
// good until the next call.
struct batch_event *batch_append(struct batch *batch, const char *text, size_t text_size, const char *packed,
                                 size_t packed_size);

// A batch begins with one reference, and is freed when the last is released. Any thread may call these.
void batch_retain(struct batch *batch);
void batch_release(struct batch *batch);
