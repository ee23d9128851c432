// gzip by ISA-L, and zstd. Each library is loaded when it is first used. A decompressor is for one thread at a time.
#pragma once

#include "base/bytes.h"
#include "format/compression_ffi.h"
#include "value/packed.h"

// By the first bytes of a stream. False if more of them are needed.
bool compression_detect(struct span start, bool is_final, enum compression *found);

// Appends the text as one whole member or frame, so a file may be any number of them. False if the library is missing.
bool compression_append(enum compression compression, struct span text, struct bytes *out);

struct decompressor;

struct decompressor *decompressor_new(enum compression compression);
void decompressor_free(struct decompressor *decompressor);
// Whether the input so far ends within a member or frame.
bool decompressor_is_open(const struct decompressor *decompressor);
// Takes from the front of `input`, and appends up to `most` bytes. It stops short of that only when the input is used
// up or damaged. Gives NULL, or what is wrong in words that complete "the input ...".
const char *decompressor_run(struct decompressor *decompressor, struct span *input, bool is_final, size_t most,
                             struct bytes *out);
