// Turns results, which arrive as lines of JSON, into the bytes of a destination's format. One thread at a time.
struct encoder;

// `escapes` is for cells that a spreadsheet would run.
struct encoder *encoder_new(const struct format *format, enum compression compression, bool escapes);
void encoder_free(struct encoder *encoder);

// Encodes one result alone, with no line break after it. It has a header unless the `columns` option stands for that.
// The bytes last until the next call. NULL leaves a fault.
const char *encoder_message(struct encoder *encoder, const char *json, size_t json_size, size_t *size);
const char *encoder_fault(const struct encoder *encoder);
