#include "stream/batch.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/memory.h"
#include "format/framer.h"
#include "format/sniff.h"
#include "value/json_fault.h"
#include "value/json_text.h"

enum { MOST_BYTES_FOR_KEPT_PARSER = 256 * 1024 };

struct owned_batch {
  struct batch shared;
  enum input_format format;
  struct bytes text;
  struct bytes frames;
  struct bytes packed;
  struct bytes events;
  atomic_int more_references; // than the first
};

struct batch *batch_cut(struct framer *framer) {
  struct bytes frames = {0};
  struct frame frame;
  while (framer_next(framer, &frame)) {
    bytes_append(&frames, &frame, sizeof frame);
  }
  if (frames.size == 0 && !framer->refusal) return NULL;
  struct owned_batch *batch = memory_new(sizeof *batch);
  *batch = (struct owned_batch){
      .format = framer->is_text ? INPUT_TEXT : INPUT_JSON, .text = framer_detach(framer), .frames = frames};
  batch->shared.count = (int32_t)(frames.size / sizeof frame);
  batch->shared.text = batch->text.data;
  batch->shared.refusal = framer->refusal;
  return &batch->shared;
}

static void pack_string(struct bytes *packed, struct span text) {
  char *to = bytes_reserve(packed, 1 + PACKED_MOST_SIZE_BYTES + text.size);
  *to = PACKED_STRING;
  packed->size = packed_put_text(to + 1, text) - packed->data;
}

static void pack_line(struct bytes *packed, struct span line) {
  const struct span key = {"line", 4};
  char head[16] = {PACKED_RECORD};
  char *end = packed_put_key(packed_put_count(head + 1, 1 + key.size), key, false);
  bytes_append(packed, head, end - head);
  pack_string(packed, line);
}

static bool pack_event(struct owned_batch *batch, struct json_parser *parser, const struct frame *frame) {
  struct span text = {batch->text.data + frame->start, frame->size};
  if (frame->fault) {
    pack_string(&batch->packed, (struct span){frame->fault, strlen(frame->fault)});
    return false;
  }
  if (batch->format == INPUT_TEXT) {
    pack_line(&batch->packed, text);
    return true;
  }
  if (json_parse(parser, text, &batch->packed)) return true;
  char message[JSON_MOST_FAULT_BYTES];
  json_describe_fault(text, frame->line, message);
  pack_string(&batch->packed, (struct span){message, strlen(message)});
  return false;
}

void batch_parse(struct batch *batch, struct json_parser *parser) {
  struct owned_batch *owned = (struct owned_batch *)batch;
  const struct frame *frames = (const struct frame *)owned->frames.data;
  batch->events = (struct batch_event *)bytes_reserve(&owned->events, (batch->count + 1) * sizeof *batch->events);
  bytes_reserve(&owned->packed, owned->text.size + owned->text.size / 4);
  for (size_t index = 0; frames && index < owned->frames.size / sizeof *frames; index++) {
    const struct frame *frame = &frames[index];
    batch->events[index] = (struct batch_event){
        .text_start = (uint32_t)frame->start,
        .text_size = (uint32_t)frame->size,
        .packed_start = (uint32_t)owned->packed.size,
        .position = (double)frame->end_offset,
        .line = (double)frame->line,
        .end_offset = (double)frame->end_offset,
    };
    batch->events[index].is_broken = !pack_event(owned, parser, frame);
  }
  batch->events[batch->count] = (struct batch_event){.packed_start = (uint32_t)owned->packed.size};
  batch->packed = owned->packed.data;
  bytes_free(&owned->frames);
}

size_t batch_weight(const struct batch *batch) {
  const struct owned_batch *owned = (const struct owned_batch *)batch;
  return owned->text.capacity + owned->text.size + batch->count * sizeof *batch->events;
}

static struct batch *parsed(struct batch *batch, struct json_parser **kept) {
  struct json_parser *parser = kept && *kept ? *kept : json_parser_new();
  batch_parse(batch, parser);
  if (kept) {
    *kept = parser;
  } else {
    json_parser_free(parser);
  }
  return batch;
}

struct batch *batch_of_text(const char *text, size_t size, enum input_format format, struct json_parser **kept) {
  struct framer framer;
  framer_init(&framer, format == INPUT_TEXT, 0, 1);
  memcpy(framer_space(&framer, size), text, size);
  framer_filled(&framer, size);
  framer_finish(&framer);
  struct batch *batch = batch_cut(&framer);
  framer_free(&framer);
  // A parser holds on to the memory that its largest text needed.
  return parsed(batch ? batch : memory_new(sizeof(struct owned_batch)),
                size <= MOST_BYTES_FOR_KEPT_PARSER ? kept : NULL);
}

struct batch *batch_of_lines(const char *text, size_t size) {
  struct owned_batch *batch = memory_new(sizeof *batch);
  bytes_reserve(&batch->text, size + JSON_PADDING);
  bytes_append(&batch->text, text, size);
  batch->shared.text = batch->text.data;
  for (const char *line = text, *end = NULL; (end = memchr(line, '\n', text + size - line)); line = end + 1) {
    struct frame frame = {.start = line - text, .size = end - line, .line = 1};
    bytes_append(&batch->frames, &frame, sizeof frame);
    batch->shared.count++;
  }
  return parsed(&batch->shared, NULL);
}

int32_t batch_copy_texts(const struct batch *batch, int32_t first, void *to, size_t *size) {
  char *line = to;
  int32_t index = first;
  for (; index < batch->count && !batch->events[index].is_broken; index++) {
    struct span text =
        without_margins((struct span){batch->text + batch->events[index].text_start, batch->events[index].text_size});
    char *end = mempcpy(line, text.data, text.size);
    // In valid JSON a line break can only be white space.
    for (const char *line_break = "\r\n"; *line_break; line_break++) {
      for (char *found = line; (found = memchr(found, *line_break, end - found));)
        *found = ' ';
    }
    *end = '\n';
    line = end + 1;
  }
  *size = line - (char *)to;
  return index - first;
}

int32_t batch_first_broken(const struct batch *batch) {
  for (int32_t index = 0; index < batch->count; index++) {
    if (batch->events[index].is_broken) return index;
  }
  return -1;
}

struct batch *batch_new(void) {
  return memory_new(sizeof(struct owned_batch));
}

struct batch_event *batch_append(struct batch *batch, const char *text, size_t text_size, const char *packed,
                                 size_t packed_size) {
  struct owned_batch *owned = (struct owned_batch *)batch;
  struct batch_event *event = (struct batch_event *)bytes_reserve(&owned->events, 2 * sizeof *event);
  event[0] = (struct batch_event){
      .text_start = (uint32_t)owned->text.size,
      .text_size = (uint32_t)text_size,
      .packed_start = (uint32_t)owned->packed.size,
  };
  bytes_append(&owned->text, text, text_size);
  bytes_append(&owned->packed, packed, packed_size);
  event[1] = (struct batch_event){.packed_start = (uint32_t)owned->packed.size};
  owned->events.size += sizeof *event;
  batch->events = (struct batch_event *)owned->events.data;
  batch->text = owned->text.data;
  batch->packed = owned->packed.data;
  batch->count++;
  return event;
}

void batch_retain(struct batch *batch) {
  atomic_fetch_add(&((struct owned_batch *)batch)->more_references, 1);
}

void batch_release(struct batch *batch) {
  struct owned_batch *owned = (struct owned_batch *)batch;
  if (atomic_fetch_sub(&owned->more_references, 1) > 0) return;
  bytes_free(&owned->text);
  bytes_free(&owned->frames);
  bytes_free(&owned->packed);
  bytes_free(&owned->events);
  free(owned);
}
