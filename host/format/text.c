// Lines of text. With `starts`, a record runs on to the next line that this expression is found in. With `pattern`, the
// named groups of that expression are a record's fields; without, it has the one field `line`.
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/regex.h"
#include "format/encoder.h"
#include "format/framer.h"
#include "format/margins.h"
#include "format/parsing.h"

struct named_group {
  struct span name;
  int32_t number;
  enum flat_type type;
};

struct expressions {
  struct regex *starts;
  struct regex *pattern;
  int32_t group_count;
  struct bytes named; // a struct named_group each
  bool repeats_names;
};

static bool compile(struct regex **regex, const char *option, const char *source, char *fault) {
  char cause[REGEX_FAULT_SIZE];
  if (!source || (*regex = regex_compile(source, strlen(source), 0, cause))) return true;
  (void)snprintf(fault, FORMAT_FAULT_BYTES, "%s is no regular expression: %s", option, cause);
  return false;
}

static bool has_group(const struct expressions *expressions, struct span name) {
  for (size_t at = 0; at < expressions->named.size; at += sizeof(struct named_group)) {
    if (span_equals(((struct named_group *)(expressions->named.data + at))->name, name)) return true;
  }
  return false;
}

static bool check_text_option(const struct expressions *expressions, const struct format *format, char *fault) {
  struct span name;
  for (const char *list = format->options.text; format_take_name(&list, &name);) {
    if (has_group(expressions, name)) continue;
    (void)snprintf(fault, FORMAT_FAULT_BYTES, "text names \"%.*s\", but pattern has no such group", (int)name.size,
                   name.data);
    return false;
  }
  return true;
}

static bool list_groups(struct expressions *expressions, const struct format *format, char *fault) {
  expressions->group_count = regex_group_count(expressions->pattern);
  for (int32_t number = 1; number <= expressions->group_count; number++) {
    const char *name = regex_group_name(expressions->pattern, number);
    if (!name) continue;
    struct named_group group = {span_of_string(name), number, FLAT_CELL};
    if (format_keeps_as_text(format, group.name)) group.type = FLAT_TEXT;
    expressions->repeats_names |= has_group(expressions, group.name);
    bytes_append(&expressions->named, &group, sizeof group);
  }
  (void)snprintf(fault, FORMAT_FAULT_BYTES, "pattern has no named group, such as (?<level>\\w+)");
  return expressions->named.size > 0 && check_text_option(expressions, format, fault);
}

static bool prepare(struct format *format, char *fault) {
  struct expressions expressions = {0};
  if (compile(&expressions.starts, "starts", format->options.starts, fault) &&
      compile(&expressions.pattern, "pattern", format->options.pattern, fault) &&
      (!expressions.pattern || list_groups(&expressions, format, fault))) {
    format->prepared = memcpy(memory_new(sizeof expressions), &expressions, sizeof expressions);
    return true;
  }
  if (expressions.starts) regex_free(expressions.starts);
  if (expressions.pattern) regex_free(expressions.pattern);
  bytes_free(&expressions.named);
  return false;
}

// The record that is being gathered. Places count from the framer's `start`.
struct record {
  size_t start;
  size_t end;      // of its last line that is not blank
  size_t next;     // where the next line begins; 0 if there is no record yet
  uint64_t lines;  // before that
  bool has_failed; // the expression gave up on a line
};

static enum framing give_record(struct framer *framer, struct frame *frame) {
  struct record record = *(struct record *)framer->state;
  *(struct record *)framer->state = (struct record){0};
  struct span text = {framer_rest(framer).data + record.start, record.end - record.start};
  framer_give(framer, frame, text, record.next, record.lines);
  if (record.has_failed) frame->fault = "the starts expression backtracked past its match limit";
  return FRAMING_FOUND;
}

static enum framing frame_text(struct framer *framer, struct frame *frame) {
  const struct regex *starts = ((const struct expressions *)framer->format->prepared)->starts;
  if (!starts) return framer_frame_line(framer, frame);
  struct record *record = framer->state;
  struct line line = framer_line(framer, record->next);
  bool is_blank = without_margins(line.text).size == 0;
  if (record->next == 0 && (!line.is_whole || is_blank || line.text.size > FRAMER_MOST_EVENT_BYTES)) {
    return framer_give_line(framer, frame, line);
  }
  // The framer can drop the excess only of the line that a record starts with.
  bool is_too_long = record->next > FRAMER_MOST_EVENT_BYTES || line.text.size > FRAMER_MOST_EVENT_BYTES;
  if (is_too_long) return give_record(framer, frame);
  if (!line.is_whole) return framer->is_finished || framer->is_quiet ? give_record(framer, frame) : FRAMING_STARVED;
  enum regex_status found = regex_find(starts, line.text.data, line.text.size, 0, NULL);
  if (record->next > 0 && found != REGEX_NOT_FOUND) return give_record(framer, frame);
  size_t start = line.text.data - framer_rest(framer).data;
  if (record->next == 0) *record = (struct record){.start = start, .has_failed = found == REGEX_GAVE_UP};
  if (!is_blank) record->end = start + line.text.size;
  record->next = line.end;
  record->lines++;
  return FRAMING_AGAIN;
}

static bool parse_groups(struct parsing *parsing, const struct expressions *expressions, struct span text) {
  parsing->scratch.size = 0;
  size_t room = (expressions->group_count + 1) * sizeof(struct regex_span);
  struct regex_span *spans = (struct regex_span *)bytes_room(&parsing->scratch, room);
  enum regex_status found = regex_find(expressions->pattern, text.data, text.size, 0, spans);
  if (found == REGEX_GAVE_UP) return parsing_fail(parsing, "the pattern backtracked past its match limit");
  if (found == REGEX_NOT_FOUND) return parsing_fail(parsing, "the line does not fit the pattern");
  const struct named_group *groups = (const struct named_group *)expressions->named.data;
  size_t count = expressions->named.size / sizeof *groups;
  // Of groups with one name, the one that took part must come last, but the first gives the place.
  for (int pass = 0; pass <= expressions->repeats_names; pass++) {
    for (const struct named_group *group = groups; group < groups + count; group++) {
      struct regex_span span = spans[group->number];
      struct span value = {text.data + (span.start < 0 ? 0 : span.start), span.end - span.start};
      if (pass == 0 || value.size > 0)
        flat_add(&parsing->flat, group->name, value, value.size > 0 ? group->type : FLAT_NULL);
    }
  }
  if (expressions->repeats_names) flat_merge_repeats(&parsing->flat);
  return true;
}

static bool parse(struct parsing *parsing, struct span text) {
  const struct expressions *expressions = parsing->format->prepared;
  if (expressions->pattern) {
    text = parsing_begin_flat(parsing, text);
  } else {
    flat_begin(&parsing->flat, expressions->starts ? text.size : 0);
  }
  if (expressions->starts) text = flat_plain_newlines(&parsing->flat, text);
  if (expressions->pattern) return parse_groups(parsing, expressions, text);
  parsing->flat.tag = PACKED_RECORD;
  flat_add(&parsing->flat, span_of_string("line"), text, FLAT_TEXT);
  return true;
}

// A string is written as it is, and so is the `line` of an event that has no other field. All else stays JSON.
static bool encode(struct encoder *encoder, struct span json) {
  static const char line_start[] = "{\"line\":";
  bool is_line = span_starts_with(json, line_start);
  struct span string = is_line ? span_from(json, sizeof line_start - 1) : json;
  struct span rest = string;
  struct span text = json;
  if (take_quoted(&rest, &(struct span){0}) && rest.size == is_line) {
    text = parsing_read_string(parsing_of_thread(), span_between(string.data, rest.data));
  }
  bytes_append(&encoder->out, text.data, text.size);
  return true;
}

const struct format_kind FORMAT_TEXT = {
    .name = "text",
    .prepare = prepare,
    .framing_state_size = sizeof(struct record),
    .frame = frame_text,
    .can_resume = framer_always_resumes,
    .parse = parse,
    .access = &FLAT_ACCESS,
    .encode = encode,
};
