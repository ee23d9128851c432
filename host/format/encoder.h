// An encoder, as a format's `encode` sees it.
#pragma once

#include "format/compression.h"
#include "format/format.h"
#include "value/keys.h"

// After the two that it builds on.
#include "format/encoder_ffi.h"

struct encoder {
  const struct format *format;
  struct encoder_options options;
  struct bytes out; // a newline is added after each result
  struct bytes compressed;
  char fault[FORMAT_FAULT_BYTES];

  // For a format with columns.
  char delimiter;
  struct bytes names; // each with its size, as packed text
  struct keys columns;
  struct bytes cells;
};
