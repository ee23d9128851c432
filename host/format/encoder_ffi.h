// Turns results, which arrive as lines of JSON, into the bytes of a destination's format. One thread at a time.
struct encoder;

struct encoder_options {
  enum compression compression;
  bool escapes;    // cells that a spreadsheet would run
  bool has_header; // if the format has one
};

struct encoder *encoder_new(const struct format *format, const struct encoder_options *options);
void encoder_free(struct encoder *encoder);

// Goes on in a file that begins with these bytes. `is_whole` says that it has no more. False leaves a fault.
bool encoder_resume(struct encoder *encoder, const char *start, size_t size, bool is_whole);
// Encodes whole lines, up to the first that it refuses, and gives the size of those. They need 64 bytes of room after.
size_t encoder_add(struct encoder *encoder, const char *lines, size_t size);
const char *encoder_fault(const struct encoder *encoder);
// Gives all that was encoded since the last call, which lasts until the next encoder_add. NULL leaves a fault.
const char *encoder_take(struct encoder *encoder, size_t *size);
