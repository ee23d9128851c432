#include "stream/batch.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "format/compression.h"
#include "format/decoder.h"
#include "format/margins.h"
#include "format/parsing.h"
#include "value/packed_json.h"

enum { MOST_MESSAGE_BYTES = 64 << 20 };
// The processor finds the rest of a longer text by itself.
enum { CACHE_LINE_BYTES = 64, MOST_PREFETCHED_BYTES = 512 };

// The packed events as they were before a selection. Other threads may still be reading them.
struct former {
  struct former *next;
  struct bytes packed;
  uint32_t starts[];
};

struct owned_batch {
  struct batch shared;
  struct batch *text_owner; // set if the text is another batch's
  const struct format *format;
  struct bytes header;
  struct bytes text;
  struct bytes frames;
  uint64_t done_offset;
  struct bytes packed;
  struct bytes events;
  uint64_t selection_id;
  bool was_parsed_in_part;        // so only the text has whole events
  _Atomic(struct former *) whole; // the first that a selection replaced; the later ones follow it
  atomic_int more_references;     // than the first
};

struct batch *batch_cut(struct decoder *decoder) {
  if (decoder_is_done(decoder)) return NULL;
  struct bytes frames = {0};
  struct framer *framer = decoder_frame(decoder, &frames);
  if (frames.size == 0 && !framer->refusal && framer->warnings.size == 0) {
    bytes_free(&frames);
    return NULL;
  }
  struct owned_batch *batch = memory_new(sizeof *batch);
  batch->format = framer->format;
  bytes_append(&batch->header, framer->header.data, framer->header.size);
  batch->text = framer_detach(framer);
  batch->frames = frames;
  batch->done_offset = decoder_done_offset(decoder);
  batch->shared.count = (int32_t)(frames.size / sizeof(struct frame));
  batch->shared.refusal = framer->refusal ? memory_copy_string(framer->refusal) : NULL;
  batch->shared.warnings = framer->warnings.size > 0 ? memory_copy_string(framer->warnings.data) : NULL;
  framer->warnings.size = 0;
  return &batch->shared;
}

static void pack_string(struct bytes *packed, const char *text) {
  char *to = bytes_reserve(packed, 1 + PACKED_MOST_SIZE_BYTES + strlen(text));
  *to = PACKED_STRING;
  packed->size = packed_put_text(to + 1, span_of_string(text)) - packed->data;
}

static struct parsing *begin_parsing(const struct owned_batch *batch) {
  struct parsing *parsing = parsing_of_thread();
  parsing->format = batch->format ? batch->format : format_json();
  parsing->header = (struct span){batch->header.data, batch->header.size};
  parsing->is_utf8 = false;
  return parsing;
}

static bool parse(struct parsing *parsing, struct span text, uint64_t line) {
  parsing->line = line;
  parsing->is_repaired = parsing->is_nonstandard = false;
  return parsing->format->kind->parse(parsing, text);
}

static inline struct batch_event *begin_event(struct owned_batch *batch, const struct frame *frame,
                                              size_t packed_start) {
  struct batch_event *event = (struct batch_event *)bytes_room(&batch->events, 2 * sizeof *event);
  batch->events.size += sizeof *event;
  *event = (struct batch_event){
      .text_start = (uint32_t)frame->start,
      .text_size = (uint32_t)frame->size,
      .packed_start = (uint32_t)packed_start,
      .position = (double)frame->end_offset,
      .line = (double)frame->line,
      .end_offset = (double)frame->end_offset,
  };
  return event;
}

// Adds a JSON event without parsing it, if that can be done.
static inline bool add_scanned(struct owned_batch *batch, struct parsing *parsing, const struct selection *selection,
                               const struct frame *frame) {
  size_t start = batch->packed.size;
  struct span text = {batch->text.data + frame->start, frame->size};
  struct scanned scanned;
  if (frame->fault || !selection_scan(selection, &parsing->selector, text, &batch->packed, &scanned)) return false;
  struct batch_event *event = begin_event(batch, frame, start);
  event->is_json = true;
  event->is_skipped = !scanned.is_wanted;
  event->is_canonical = scanned.is_canonical;
  return true;
}

// Adds the event that has just been parsed, unless it has a fault.
static inline struct batch_event *add_event(struct owned_batch *batch, struct parsing *parsing,
                                            const struct selection *selection, const struct frame *frame,
                                            const char *fault) {
  struct batch_event *event = begin_event(batch, frame, batch->packed.size);
  if (fault) {
    event->is_broken = true;
    pack_string(&batch->packed, fault);
    return event;
  }
  const struct format_kind *kind = parsing->format->kind;
  event->is_json = kind->is_json && !parsing->is_nonstandard;
  event->is_skipped = !selection_apply(selection, &parsing->selector, kind->access, parsing, &batch->packed);
  if (parsing->is_repaired && batch->shared.repaired_line == 0) batch->shared.repaired_line = event->line;
  return event;
}

// Points the public fields at the buffers.
static void publish(struct owned_batch *batch) {
  struct batch_event *end = (struct batch_event *)bytes_room(&batch->events, sizeof *end);
  *end = (struct batch_event){.packed_start = (uint32_t)batch->packed.size};
  batch->shared.events = (struct batch_event *)batch->events.data;
  batch->shared.count = (int32_t)(end - batch->shared.events);
  batch->shared.text = batch->text.data;
  bytes_room(&batch->packed, PACKED_JSON_PADDING);
  batch->shared.packed = batch->packed.data;
}

// Adds the events that a line which does not parse consists of. False if it is just one broken event.
static bool add_parts(struct owned_batch *batch, struct parsing *parsing, const struct selection *selection,
                      const struct frame *frame) {
  struct span rest = {batch->text.data + frame->start, frame->size};
  if (!batch->format || !batch->format->kind->split || memchr(rest.data, '\n', rest.size)) return false;
  do {
    struct span text = batch->format->kind->split(&rest);
    if (text.size == frame->size) return false;
    struct frame part = {
        .start = text.data - batch->text.data, .size = text.size, .line = frame->line, .end_offset = frame->end_offset};
    if (rest.size > 0) part.end_offset -= frame->start + frame->size - (part.start + part.size) + frame->ending_size;
    if (text.size == 0 || (batch->done_offset > 0 && part.end_offset <= batch->done_offset)) continue;
    add_event(batch, parsing, selection, &part, parse(parsing, text, part.line) ? NULL : parsing->fault);
  } while (rest.size > 0);
  return true;
}

// Checking it all at once is several times as quick as checking each event.
static bool is_all_utf8(const struct owned_batch *batch) {
  if (batch->frames.size == 0) return true;
  const struct frame *last = (const struct frame *)(batch->frames.data + batch->frames.size) - 1;
  return json_is_utf8((struct span){batch->text.data, last->start + last->size});
}

void batch_parse(struct batch *batch, const struct selection *selection) {
  struct owned_batch *owned = (struct owned_batch *)batch;
  struct parsing *parsing = begin_parsing(owned);
  bool is_json = parsing->format->kind->is_json;
  parsing->is_utf8 = is_all_utf8(owned);
  bytes_reserve(&owned->events, (batch->count + 2) * sizeof *batch->events);
  bytes_reserve(&owned->packed, owned->text.size + owned->text.size / 4);
  for (size_t at = 0; at < owned->frames.size; at += sizeof(struct frame)) {
    const struct frame *frame = (const struct frame *)(owned->frames.data + at);
    if (is_json && parsing->is_utf8 && add_scanned(owned, parsing, selection, frame)) continue;
    if (frame->fault || parse(parsing, (struct span){owned->text.data + frame->start, frame->size}, frame->line)) {
      add_event(owned, parsing, selection, frame, frame->fault);
    } else if (!add_parts(owned, parsing, selection, frame)) {
      add_event(owned, parsing, selection, frame, parsing->fault);
    }
  }
  owned->selection_id = selection_id(selection);
  owned->was_parsed_in_part = selection != NULL;
  publish(owned);
  bytes_free(&owned->frames);
  parsing_trim(parsing);
}

size_t batch_weight(const struct batch *batch) {
  const struct owned_batch *owned = (const struct owned_batch *)batch;
  return owned->text.capacity + owned->text.size + batch->count * sizeof *batch->events;
}

struct batch *batch_of_text(const char *text, size_t size, const struct format *format, size_t most_bytes) {
  struct decoder *decoder = decoder_new(format, (struct decoder_start){0});
  decoder_take_all(decoder, (struct span){text, size}, most_bytes);
  struct batch *batch = batch_cut(decoder);
  decoder_free(decoder);
  if (!batch) batch = batch_new();
  batch_parse(batch, NULL);
  return batch;
}

static void append_text(struct owned_batch *batch, const char *text, size_t size) {
  bytes_reserve(&batch->text, size + JSON_PADDING);
  bytes_append(&batch->text, text, size);
}

struct batch *batch_of_lines(const char *text, size_t size) {
  struct owned_batch *batch = memory_new(sizeof *batch);
  append_text(batch, text, size);
  for (const char *line = text, *end = NULL; (end = memchr(line, '\n', text + size - line)); line = end + 1) {
    struct frame frame = {.start = line - text, .size = end - line, .line = 1};
    bytes_append(&batch->frames, &frame, sizeof frame);
    batch->shared.count++;
  }
  batch_parse(&batch->shared, NULL);
  return &batch->shared;
}

int32_t batch_copy_texts(const struct batch *batch, int32_t first, void *to, size_t *size) {
  char *line = to;
  int32_t index = first;
  for (; index < batch->count && batch->events[index].is_json; index++) {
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

int32_t batch_next_wanted(const struct batch *batch, int32_t first, int32_t last) {
  while (first < last && batch->events[first].is_skipped) {
    first++;
  }
  return first;
}

void batch_prefetch_texts(const struct batch *batch, int32_t first, int32_t end) {
  for (const struct batch_event *event = batch->events + first; event < batch->events + end; event++) {
    uint32_t size = event->is_skipped || !event->is_canonical ? 0 : event->text_size + CACHE_LINE_BYTES - 1;
    for (uint32_t at = 0; at < size && at < MOST_PREFETCHED_BYTES; at += CACHE_LINE_BYTES) {
      __builtin_prefetch(batch->text + event->text_start + at);
    }
  }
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
  struct batch_event *event = (struct batch_event *)bytes_room(&owned->events, 2 * sizeof *event);
  owned->events.size += sizeof *event;
  *event = (struct batch_event){
      .text_start = (uint32_t)owned->text.size,
      .text_size = (uint32_t)text_size,
      .packed_start = (uint32_t)owned->packed.size,
  };
  bytes_append(&owned->text, text, text_size);
  bytes_append(&owned->packed, packed, packed_size);
  publish(owned);
  return event;
}

static struct batch_event *append_json(struct owned_batch *owned, const char *text, size_t size,
                                       const struct selection *selection) {
  struct parsing *parsing = begin_parsing(owned);
  size_t mark = size - json_without_bom((struct span){text, size}).size;
  struct frame frame = {.start = owned->text.size + mark, .size = size - mark, .line = 1};
  append_text(owned, text, size);
  struct span copy = {owned->text.data + frame.start, frame.size};
  if (!json_is_utf8(copy) || !add_scanned(owned, parsing, selection, &frame)) {
    add_event(owned, parsing, selection, &frame, parse(parsing, copy, 1) ? NULL : parsing->fault);
  }
  publish(owned);
  parsing_trim(parsing);
  return &owned->shared.events[owned->shared.count - 1];
}

struct batch_event *batch_append_json(struct batch *batch, const char *text, size_t size) {
  return append_json((struct owned_batch *)batch, text, size, NULL);
}

static struct span packed_between(const char *packed, uint32_t start, uint32_t end) {
  return (struct span){packed + start, end - start};
}

static struct owned_batch *copy_picked(const struct batch *batch, int32_t first, const int32_t *picked, int32_t count) {
  struct owned_batch *copy = memory_new(sizeof *copy);
  const struct batch_event *events = batch->events + first;
  struct batch_event *copies = (struct batch_event *)bytes_reserve(&copy->events, (count + 1) * sizeof *events);
  uint32_t size = 0;
  for (int32_t number = 0; number < count; number++) {
    copies[number] = events[picked[number]];
    copies[number].packed_start = size;
    size += events[picked[number] + 1].packed_start - events[picked[number]].packed_start;
  }
  copy->events.size = count * sizeof *events;
  bytes_reserve(&copy->packed, size + PACKED_JSON_PADDING);
  // Neighbours are copied together.
  for (int32_t start = 0, end = 1; start < count; end++) {
    if (end < count && picked[end] == picked[end - 1] + 1) continue;
    uint32_t from = events[picked[start]].packed_start;
    bytes_append(&copy->packed, batch->packed + from, events[picked[end - 1] + 1].packed_start - from);
    start = end;
  }
  publish(copy);
  return copy;
}

struct batch *batch_copy_values(const struct batch *batch, int32_t first, const int32_t *picked, int32_t count) {
  return &copy_picked(batch, first, picked, count)->shared;
}

struct batch *batch_pick(struct batch *batch, int32_t first, const int32_t *picked, int32_t count) {
  struct owned_batch *copy = copy_picked(batch, first, picked, count);
  batch_retain(batch);
  copy->text_owner = batch;
  copy->shared.text = batch->text;
  return &copy->shared;
}

// A message that is refused, in whole or in part, ends with a broken event that has all of its bytes.
static void append_decoded(struct owned_batch *batch, struct span message, const struct format *format,
                           const struct selection *selection) {
  struct batch *decoded = batch_of_text(message.data, message.size, format, MOST_MESSAGE_BYTES);
  batch_select(decoded, selection, 0);
  for (const struct batch_event *from = decoded->events; from < decoded->events + decoded->count; from++) {
    struct span packed = packed_between(decoded->packed, from->packed_start, from[1].packed_start);
    struct batch_event *event =
        batch_append(&batch->shared, decoded->text + from->text_start, from->text_size, packed.data, packed.size);
    event->is_broken = from->is_broken;
    event->is_skipped = from->is_skipped;
    event->is_json = from->is_json;
  }
  if (decoded->repaired_line > 0) batch->shared.repaired_line = 1;
  if (decoded->warnings && !batch->shared.warnings) batch->shared.warnings = memory_copy_string(decoded->warnings);
  if (decoded->refusal) {
    char fault[2 * FORMAT_FAULT_BYTES];
    struct bytes packed = {0};
    (void)snprintf(fault, sizeof fault, "the message %s", decoded->refusal);
    pack_string(&packed, fault);
    batch_append(&batch->shared, message.data, message.size, packed.data, packed.size)->is_broken = true;
    bytes_free(&packed);
  }
  bytes_reserve(&batch->text, JSON_PADDING);
  publish(batch);
  batch_release(decoded);
}

int32_t batch_append_message(struct batch *batch, const char *text, size_t size, const struct format *format,
                             const struct selection *selection) {
  struct owned_batch *owned = (struct owned_batch *)batch;
  int32_t before = batch->count;
  // Only JSON can be parsed again from an event's text alone, as another selection would need.
  if (!format->kind->is_json) selection = NULL;
  owned->selection_id = selection_id(selection);
  owned->was_parsed_in_part = selection != NULL;
  enum compression compression = COMPRESSION_NONE;
  compression_detect((struct span){text, size}, true, &compression);
  if (format->kind == &FORMAT_JSON && !format->options.encoding && compression == COMPRESSION_NONE) {
    append_json(owned, text, size, selection);
  } else {
    append_decoded(owned, (struct span){text, size}, format, selection);
  }
  return batch->count - before;
}

// Appends a sound event to `out` as the selection wants it, and gives whether it is wanted at all.
static bool pack_again(const struct owned_batch *batch, int32_t index, const struct selection *selection,
                       struct bytes *out) {
  const struct batch_event *event = &batch->shared.events[index];
  struct parsing *parsing = begin_parsing(batch);
  if (batch->was_parsed_in_part) {
    parse(parsing, (struct span){batch->text.data + event->text_start, event->text_size}, 1);
    return selection_apply(selection, &parsing->selector, parsing->format->kind->access, parsing, out);
  }
  const struct former *whole = atomic_load(&batch->whole);
  struct span packed = packed_between(whole->packed.data, whole->starts[index], whole->starts[index + 1]);
  return selection_apply(selection, &parsing->selector, &PACKED_ACCESS, &packed, out);
}

static const struct former *set_packed_aside(struct owned_batch *batch) {
  struct former *former = memory_new(sizeof *former + (batch->shared.count + 1) * sizeof(uint32_t));
  for (int32_t index = 0; index <= batch->shared.count; index++) {
    former->starts[index] = batch->shared.events[index].packed_start;
  }
  bytes_swap(&former->packed, &batch->packed);
  struct former *whole = atomic_load(&batch->whole);
  if (whole) {
    former->next = whole->next;
    whole->next = former;
  } else {
    atomic_store(&batch->whole, former);
  }
  return former;
}

void batch_select(struct batch *batch, const struct selection *selection, int32_t first) {
  struct owned_batch *owned = (struct owned_batch *)batch;
  if (owned->selection_id == selection_id(selection) || first >= batch->count) return;
  owned->selection_id = selection_id(selection);
  const struct former *former = set_packed_aside(owned);
  bytes_reserve(&owned->packed, former->packed.size);
  bytes_append(&owned->packed, former->packed.data, former->starts[first]);
  for (int32_t index = first; index < batch->count; index++) {
    struct batch_event *event = &batch->events[index];
    if (event->is_broken) {
      struct span fault = packed_between(former->packed.data, former->starts[index], former->starts[index + 1]);
      bytes_append(&owned->packed, fault.data, fault.size);
    } else {
      event->is_canonical = false;
      event->is_skipped = !pack_again(owned, index, selection, &owned->packed);
    }
    event[1].packed_start = (uint32_t)owned->packed.size;
  }
  bytes_room(&owned->packed, PACKED_JSON_PADDING);
  // Whichever of the two a reader of earlier events finds, their bytes are the same.
  __atomic_store_n(&batch->packed, owned->packed.data, __ATOMIC_RELEASE);
  parsing_trim(parsing_of_thread());
}

const char *batch_original(const struct batch *batch, int32_t index, size_t *size) {
  const struct owned_batch *owned = (const struct owned_batch *)batch;
  const struct batch_event *event = &batch->events[index];
  if (event->is_broken || !(owned->was_parsed_in_part || atomic_load(&owned->whole))) {
    *size = event[1].packed_start - event->packed_start;
    return batch->packed + event->packed_start;
  }
  struct bytes *original = &parsing_of_thread()->original;
  original->size = 0;
  pack_again(owned, index, NULL, original);
  *size = original->size;
  return original->data;
}

void batch_retain(struct batch *batch) {
  atomic_fetch_add(&((struct owned_batch *)batch)->more_references, 1);
}

void batch_release(struct batch *batch) {
  struct owned_batch *owned = (struct owned_batch *)batch;
  if (atomic_fetch_sub(&owned->more_references, 1) > 0) return;
  for (struct former *former = atomic_load(&owned->whole), *next = NULL; former; former = next) {
    next = former->next;
    bytes_free(&former->packed);
    free(former);
  }
  if (owned->text_owner) batch_release(owned->text_owner);
  free((void *)batch->refusal);
  free((void *)batch->warnings);
  bytes_free(&owned->header);
  bytes_free(&owned->text);
  bytes_free(&owned->frames);
  bytes_free(&owned->packed);
  bytes_free(&owned->events);
  free(owned);
}
