#include "format/encoder.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "format/decoder.h"
#include "format/margins.h"

struct encoder *encoder_new(const struct format *format, const struct encoder_options *options) {
  struct encoder *encoder = memory_new(sizeof *encoder);
  encoder->format = format;
  encoder->options = *options;
  return encoder;
}

void encoder_free(struct encoder *encoder) {
  bytes_free(&encoder->out);
  bytes_free(&encoder->compressed);
  bytes_free(&encoder->names);
  keys_free(&encoder->columns);
  bytes_free(&encoder->cells);
  free(encoder);
}

// The header is that of the file, so `columns` must not stand in for it.
static bool resume_format(struct encoder *encoder, struct span start, bool is_whole) {
  struct format format = *encoder->format;
  format.options.columns = NULL;
  struct decoder *decoder = decoder_new(&format, (struct decoder_start){0});
  memcpy(decoder_space(decoder, start.size), start.data, start.size);
  decoder_filled(decoder, start.size);
  if (is_whole) decoder_finish(decoder);
  decoder_flush(decoder);
  struct bytes frames = {0};
  const struct framer *framer = decoder_frame(decoder, &frames);
  (void)snprintf(encoder->fault, sizeof encoder->fault, "it %s", framer->refusal ? framer->refusal : "has no header");
  struct span header = {framer->header.data, framer->header.size};
  bool is_resumed = header.size > 0 ? format.kind->resume_encoding(encoder, header) : is_whole && !framer->refusal;
  bytes_free(&frames);
  decoder_free(decoder);
  return is_resumed;
}

bool encoder_resume(struct encoder *encoder, const char *start, size_t size, bool is_whole) {
  enum compression found = COMPRESSION_NONE;
  if (size == 0) return true;
  compression_detect((struct span){start, size}, true, &found);
  if (found != encoder->options.compression) {
    (void)snprintf(encoder->fault, sizeof encoder->fault, "what it holds is not compressed as its name says");
    return false;
  }
  return !encoder->format->kind->resume_encoding || resume_format(encoder, (struct span){start, size}, is_whole);
}

size_t encoder_add(struct encoder *encoder, const char *lines, size_t size) {
  for (struct span rest = {lines, size}; rest.size > 0;) {
    struct span line = take_until(&rest, '\n');
    if (!encoder->format->kind->encode(encoder, line)) return line.data - lines;
    bytes_append(&encoder->out, "\n", 1);
  }
  return size;
}

const char *encoder_fault(const struct encoder *encoder) {
  return encoder->fault;
}

const char *encoder_take(struct encoder *encoder, size_t *size) {
  struct span text = {encoder->out.size > 0 ? encoder->out.data : "", encoder->out.size};
  encoder->out.size = encoder->compressed.size = 0;
  *size = text.size;
  if (encoder->options.compression == COMPRESSION_NONE || text.size == 0) return text.data;
  if (!compression_append(encoder->options.compression, text, &encoder->compressed)) {
    (void)snprintf(encoder->fault, sizeof encoder->fault, "compressing needs libisal2 for gzip, or libzstd1 for zstd");
    return NULL;
  }
  *size = encoder->compressed.size;
  return encoder->compressed.data;
}
