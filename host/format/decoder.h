// Turns the bytes of one stream into frames, however they are split as they arrive: it decompresses them, converts
// them to UTF-8, and has the format cut them into events. It reads nothing itself. One thread at a time.
//
//   decoder_space, decoder_filled or decoder_finish ──> batch_cut (stream/batch.h), while decoder_has_more ──> ...
//
// Offsets count the bytes that the format sees, which are the stream's own unless it is compressed or converted.
#pragma once

#include "format/framer.h"

// How long a stream should be silent before decoder_flush.
enum { DECODER_QUIET_MS = 500 };

// A zeroed one is a stream's beginning.
struct decoder_start {
  uint64_t offset;      // of the first byte; past 0 only if decoder_can_resume
  uint64_t lines;       // before it
  uint64_t done_offset; // events that end up to here are passed over
  bool is_known;        // to be in the format, so it is never refused for its first lines
};

struct decoder;

struct decoder *decoder_new(const struct format *format, struct decoder_start start);
void decoder_free(struct decoder *decoder);

// Whether a stream that begins so can be read from the end of any line, with that byte's offset. If not, read it from
// its beginning with a `done_offset`.
bool decoder_can_resume(const struct format *format, struct span start);

// Where to put up to `size` more bytes. Only once all that came before has been cut.
char *decoder_space(struct decoder *decoder, size_t size);
void decoder_filled(struct decoder *decoder, size_t size);
// No more bytes will come.
void decoder_finish(struct decoder *decoder);
// Whether it holds text that decoder_flush might free.
bool decoder_is_holding(const struct decoder *decoder);
// The stream is silent for now. What only waited for more lines can be cut, such as the last record of several lines.
void decoder_flush(struct decoder *decoder);

// Whether the bytes so far are a whole archive.
bool decoder_has_whole_archive(const struct decoder *decoder);
// Whether the bytes so far end within an event or an archive.
bool decoder_is_unfinished(const struct decoder *decoder);

// Whether all has been cut, or the stream is refused.
bool decoder_is_done(const struct decoder *decoder);
// Whether more may be cut without more bytes.
bool decoder_has_more(const struct decoder *decoder);
// The offset and the lines up to the end of what has been cut.
struct decoder_start decoder_place(const struct decoder *decoder);

// The rest is for stream/batch.c.

// Takes the whole of a stream, which must last until it is cut, and refuses it if it expands past `most_bytes`.
void decoder_take_all(struct decoder *decoder, struct span bytes, size_t most_bytes);
// Appends a `struct frame` for each of the next events, as many as are in a bounded amount of text. They point into
// the text of the framer that it returns.
struct framer *decoder_frame(struct decoder *decoder, struct bytes *frames);
uint64_t decoder_done_offset(const struct decoder *decoder);
