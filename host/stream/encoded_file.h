// Appends results to a file in a format other than plain JSON lines. One thread at a time.
//
// Cells and processes may share the file, so each append holds a lock on it, and the first goes by the header that it
// finds. In a compressed file each append is one member, and an empty member after it marks it as whole. What a crash
// leaves after the last mark is removed, since no reader could get past it to the results that follow.
#pragma once

#include "format/encoder.h"

// A zeroed one, but for `encoder`, is ready.
struct encoded_file {
  struct encoder *encoder;
  bool is_examined;      // the encoder knows the header of the open file
  struct bytes refusals; // a `struct writer_refusal` for each line that the last append left out
};

void encoded_file_free(struct encoded_file *file);
// The lines need JSON_PADDING after them. `path` is NULL for a stream, of which nothing can be read back. Gives 0 or an
// errno, which is WRITER_UNFIT_FILE if the encoder has the fault.
int encoded_file_append(struct encoded_file *file, int descriptor, const char *path, struct span lines);
