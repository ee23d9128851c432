#include "format/encoder.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "format/decoder.h"
#include "format/margins.h"
#include "value/json_text.h"

struct encoder *encoder_new(const struct format *format, enum compression compression, bool escapes) {
  struct encoder *encoder = memory_new(sizeof *encoder);
  encoder->format = format;
  encoder->compression = compression;
  encoder->escapes = escapes;
  encoder->is_header_due = true;
  return encoder;
}

void encoder_free(struct encoder *encoder) {
  bytes_free(&encoder->out);
  bytes_free(&encoder->padded);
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
  encoder->is_header_due = header.size == 0;
  bytes_free(&frames);
  decoder_free(decoder);
  return is_resumed;
}

bool encoder_resume(struct encoder *encoder, struct span start, bool is_whole) {
  return !encoder->format->kind->resume_encoding || resume_format(encoder, start, is_whole);
}

size_t encoder_add(struct encoder *encoder, struct span lines) {
  for (struct span rest = lines; rest.size > 0;) {
    struct span line = take_until(&rest, '\n');
    if (!encoder->format->kind->encode(encoder, line)) return line.data - lines.data;
    bytes_append(&encoder->out, "\n", 1);
    encoder->is_header_due = false;
  }
  return lines.size;
}

const char *encoder_message(struct encoder *encoder, const char *json, size_t json_size, size_t *size) {
  encoder->out.size = encoder->names.size = 0;
  encoder->is_header_due = !encoder->format->options.columns;
  char *padded = memcpy(bytes_room(&encoder->padded, json_size + JSON_PADDING), json, json_size);
  bytes_room(&encoder->out, 1);
  if (!encoder->format->kind->encode(encoder, (struct span){padded, json_size})) return NULL;
  *size = encoder->out.size;
  return encoder->out.data;
}

const char *encoder_fault(const struct encoder *encoder) {
  return encoder->fault;
}
