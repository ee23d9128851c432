#include "format/decoder.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "format/charset.h"
#include "format/compression.h"
#include "format/sniff.h"
#include "value/json_text.h"

enum {
  STEP_BYTES = 256 << 10,
  // A few kilobytes can expand without end. An event that is merely too long still fails alone.
  MOST_EXPANSION_WITHOUT_EVENT = 256 << 20,
};

struct decoder {
  struct framer framer;
  uint64_t done_offset;
  struct sniffing sniffing;
  bool is_detected; // whether it is compressed
  bool is_finished;
  bool is_done;
  struct decompressor *decompressor;
  struct charset *charset;
  struct bytes buffer;      // bytes as they arrive, unless they can go straight to the framer
  struct span input;        // those that are not used yet
  struct bytes unconverted; // for the charset
  bool may_have_more;       // text, without more input
  uint64_t last_event_end;
  const char *damage; // becomes the refusal once the events before it are framed
  char message[FORMAT_FAULT_BYTES];
};

struct decoder *decoder_new(const struct format *format, struct decoder_start start) {
  struct decoder *decoder = memory_new(sizeof *decoder);
  framer_init(&decoder->framer, format, start.offset, start.lines + 1);
  decoder->done_offset = start.done_offset;
  decoder->is_detected = decoder->sniffing.is_text = decoder->sniffing.has_newline = start.offset > 0;
  decoder->sniffing.is_in_format = start.offset > 0 || start.is_known;
  if (format->options.encoding && !(decoder->charset = charset_new(format->options.encoding))) {
    decoder->framer.refusal = "is in an encoding whose converter cannot be loaded";
  }
  return decoder;
}

void decoder_free(struct decoder *decoder) {
  if (!decoder) return;
  framer_free(&decoder->framer);
  decompressor_free(decoder->decompressor);
  charset_free(decoder->charset);
  bytes_free(&decoder->buffer);
  bytes_free(&decoder->unconverted);
  free(decoder);
}

static bool keeps_offsets(const struct format *format, struct span start) {
  enum compression compression = COMPRESSION_NONE;
  compression_detect(start, true, &compression);
  return compression == COMPRESSION_NONE && !format->options.encoding;
}

bool decoder_can_resume(const struct format *format, struct span start) {
  return keeps_offsets(format, start) && format->kind->can_resume && format->kind->can_resume(format, start);
}

static bool is_direct(const struct decoder *decoder) {
  return decoder->is_detected && !decoder->decompressor && !decoder->charset;
}

char *decoder_space(struct decoder *decoder, size_t size) {
  if (is_direct(decoder)) {
    bytes_free(&decoder->buffer);
    return framer_compact(&decoder->framer, size);
  }
  if (decoder->input.size > 0) memmove(decoder->buffer.data, decoder->input.data, decoder->input.size);
  decoder->buffer.size = decoder->input.size;
  char *space = bytes_reserve(&decoder->buffer, size);
  decoder->input.data = decoder->buffer.data;
  return space;
}

void decoder_filled(struct decoder *decoder, size_t size) {
  if (size > 0) decoder->framer.is_quiet = false;
  *(is_direct(decoder) ? &decoder->framer.text.size : &decoder->input.size) += size;
}

void decoder_finish(struct decoder *decoder) {
  decoder->is_finished = true;
}

bool decoder_is_holding(const struct decoder *decoder) {
  return !decoder->framer.is_quiet && framer_rest(&decoder->framer).size > 0;
}

void decoder_flush(struct decoder *decoder) {
  decoder->framer.is_quiet = true;
}

bool decoder_has_whole_archive(const struct decoder *decoder) {
  return decoder->decompressor && !decompressor_is_open(decoder->decompressor);
}

bool decoder_is_unfinished(const struct decoder *decoder) {
  return framer_rest(&decoder->framer).size > 0 || (decoder->decompressor && !decoder_has_whole_archive(decoder));
}

bool decoder_is_done(const struct decoder *decoder) {
  return decoder->is_done;
}

bool decoder_has_more(const struct decoder *decoder) {
  return decoder->may_have_more && !decoder->is_done;
}

struct decoder_start decoder_place(const struct decoder *decoder) {
  return (struct decoder_start){.offset = decoder->framer.offset + decoder->framer.start,
                                .lines = decoder->framer.line - 1};
}

uint64_t decoder_done_offset(const struct decoder *decoder) {
  return decoder->done_offset;
}

static bool detect(struct decoder *decoder) {
  enum compression compression = COMPRESSION_NONE;
  if (decoder->is_detected) return true;
  decoder->is_detected = compression_detect(decoder->input, decoder->is_finished, &compression);
  if (compression != COMPRESSION_NONE) decoder->decompressor = decompressor_new(compression);
  return decoder->is_detected;
}

// Appends about a step of text to the framer's.
static void pump(struct decoder *decoder) {
  struct bytes *text = &decoder->framer.text;
  struct bytes *to = decoder->charset ? &decoder->unconverted : text;
  size_t before = to->size;
  if (decoder->decompressor) {
    decoder->damage = decompressor_run(decoder->decompressor, &decoder->input, decoder->is_finished, STEP_BYTES, to);
    decoder->may_have_more = !decoder->damage && to->size - before == STEP_BYTES;
  } else {
    bytes_reserve(to, decoder->input.size + JSON_PADDING);
    bytes_append(to, decoder->input.data, decoder->input.size);
    decoder->input.size = 0;
  }
  bool is_final = decoder->is_finished && !decoder->may_have_more && !decoder->damage;
  if (decoder->charset) charset_convert(decoder->charset, to, is_final, text);
  bytes_reserve(text, JSON_PADDING);
  decoder->framer.is_finished = is_final;
  if (decoder->damage) decoder->framer.is_quiet = true;
}

void decoder_take_all(struct decoder *decoder, struct span bytes, size_t most_bytes) {
  decoder->input = bytes;
  decoder->is_finished = true;
  detect(decoder);
  do {
    pump(decoder);
  } while (decoder->may_have_more && decoder->framer.text.size <= most_bytes);
  if (decoder->decompressor && decoder->framer.text.size > most_bytes) {
    (void)snprintf(decoder->message, sizeof decoder->message, "expands to more than the limit of %zu bytes",
                   most_bytes);
    decoder->framer.refusal = decoder->message;
  }
}

static void add_frames(struct decoder *decoder, struct bytes *frames) {
  struct framer *framer = &decoder->framer;
  if (!sniff(&decoder->sniffing, framer, decoder->message)) return;
  for (struct frame *frame = NULL; framer_next(framer, frame = (struct frame *)bytes_room(frames, sizeof *frame));) {
    decoder->last_event_end = frame->end_offset;
    if (frame->end_offset > decoder->done_offset || decoder->done_offset == 0) frames->size += sizeof *frame;
  }
}

struct framer *decoder_frame(struct decoder *decoder, struct bytes *frames) {
  struct framer *framer = &decoder->framer;
  if (!detect(decoder)) return framer;
  do {
    if (!framer->is_finished && !framer->refusal && !decoder->damage) {
      if (decoder->decompressor || decoder->charset) framer_compact(framer, STEP_BYTES);
      pump(decoder);
    }
    add_frames(decoder, frames);
    uint64_t barren = framer->offset + framer->text.size - decoder->last_event_end;
    if (decoder->decompressor && barren > MOST_EXPANSION_WITHOUT_EVENT) {
      decoder->damage = "expands to more than 256 MiB without ending an event, whose limit is 16 MiB";
    }
    if (!framer->refusal) framer->refusal = decoder->damage;
  } while (frames->size == 0 && decoder->may_have_more && !framer->refusal);
  decoder->is_done = framer->is_finished || framer->refusal;
  return framer;
}
