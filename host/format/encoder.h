// An encoder, as a format's `encode` and a file's writer see it.
#pragma once

#include "format/compression.h"
#include "format/format.h"
#include "value/keys.h"

// After the two that it builds on.
#include "format/encoder_ffi.h"

struct encoder {
  const struct format *format;
  enum compression compression;
  bool escapes;
  bool is_header_due; // before the next result, if the format has a header
  struct bytes out;   // a newline is added after each result
  struct bytes padded;
  char fault[FORMAT_FAULT_BYTES];

  // For a format with columns.
  char delimiter;
  struct bytes names; // each with its size, as packed text
  struct keys columns;
  struct bytes cells;
};

// Goes on in a file that begins with these bytes. `is_whole` says that it has no more. False leaves a fault.
bool encoder_resume(struct encoder *encoder, struct span start, bool is_whole);
// Appends whole lines to `out`, up to the first that it refuses, and gives the size of those. They need JSON_PADDING.
size_t encoder_add(struct encoder *encoder, struct span lines);
