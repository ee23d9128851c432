#include "base/regex.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/bytes.h"
#include "base/library.h"
#include "base/memory.h"

// A search gives up after this many steps from one starting place, which takes some tens of milliseconds.
enum { MATCH_LIMIT = 10 * 1000 * 1000 };
// The JIT's stack is address space that is touched only as it is needed. A repeated group takes some for each repeat.
enum { FIRST_STACK_BYTES = 32 << 10, MOST_STACK_BYTES = 64 << 20 };
enum { MOST_REPLACED_BYTES = 1 << 30, MOST_KEPT_BYTES = 1 << 20 };

#define PCRE_FUNCTIONS(EACH)                                                                                           \
  EACH(compile)                                                                                                        \
  EACH(jit_compile)                                                                                                    \
  EACH(code_free)                                                                                                      \
  EACH(pattern_info)                                                                                                   \
  EACH(get_error_message)                                                                                              \
  EACH(match)                                                                                                          \
  EACH(jit_match)                                                                                                      \
  EACH(match_data_create)                                                                                              \
  EACH(match_data_free)                                                                                                \
  EACH(get_ovector_pointer)                                                                                            \
  EACH(match_context_create)                                                                                           \
  EACH(match_context_free)                                                                                             \
  EACH(set_match_limit)                                                                                                \
  EACH(set_heap_limit)                                                                                                 \
  EACH(jit_stack_create)                                                                                               \
  EACH(jit_stack_assign)                                                                                               \
  EACH(jit_stack_free)
#define PCRE_POINTER(name) __typeof__(pcre2_##name)(*(name));
#define PCRE_NAME(name) "pcre2_" #name "_8\0"

static struct { PCRE_FUNCTIONS(PCRE_POINTER) } pcre;

struct regex {
  pcre2_code *code;
  __typeof__(pcre2_match) *match;
  uint32_t group_count;
};

// What one thread needs in order to search.
struct workspace {
  pcre2_match_context *context;
  pcre2_jit_stack *stack;
  pcre2_match_data *data;
  const PCRE2_SIZE *offsets;
  uint32_t span_capacity;
  struct bytes replaced;
};

static _Thread_local struct workspace workspace;
static pthread_key_t workspace_key;

static void free_workspace(void *pointer) {
  struct workspace *ended = pointer;
  pcre.match_data_free(ended->data);
  pcre.match_context_free(ended->context);
  pcre.jit_stack_free(ended->stack);
  bytes_free(&ended->replaced);
  *ended = (struct workspace){0};
}

static void set_up(void) {
  pthread_key_create(&workspace_key, free_workspace);
}

struct regex *regex_compile(const char *pattern, size_t size, int options, char *fault) {
  static struct library library = {.file = "libpcre2-8.so.0",
                                   .package = "libpcre2-8-0",
                                   .names = PCRE_FUNCTIONS(PCRE_NAME),
                                   .pointers = &pcre,
                                   .on_load = set_up};
  const char *missing = library_load(&library);
  if (missing) {
    (void)snprintf(fault, REGEX_FAULT_SIZE, "%s", missing);
    return NULL;
  }
  // \C could end a match inside a character.
  uint32_t flags = PCRE2_UTF | PCRE2_MATCH_INVALID_UTF | PCRE2_NEVER_BACKSLASH_C;
  if (options & REGEX_IGNORE_CASE) flags |= PCRE2_CASELESS;
  int error;
  PCRE2_SIZE error_offset;
  pcre2_code *code = pcre.compile((PCRE2_SPTR)pattern, size, flags, &error, &error_offset, NULL);
  if (!code) {
    PCRE2_UCHAR reason[REGEX_FAULT_SIZE - 40];
    pcre.get_error_message(error, reason, sizeof reason);
    (void)snprintf(fault, REGEX_FAULT_SIZE, "%s at offset %zu", (const char *)reason, error_offset);
    return NULL;
  }
  struct regex *regex = memory_new(sizeof *regex);
  regex->code = code;
  pcre.pattern_info(code, PCRE2_INFO_CAPTURECOUNT, &regex->group_count);
  // A pattern can turn the JIT off, and a system can forbid it.
  size_t jit_size = 0;
  pcre.jit_compile(code, PCRE2_JIT_COMPLETE);
  pcre.pattern_info(code, PCRE2_INFO_JITSIZE, &jit_size);
  regex->match = jit_size > 0 ? pcre.jit_match : pcre.match;
  return regex;
}

void regex_free(struct regex *regex) {
  if (!regex) return;
  pcre.code_free(regex->code);
  free(regex);
}

int32_t regex_group_count(const struct regex *regex) {
  return (int32_t)regex->group_count;
}

const char *regex_group_name(const struct regex *regex, int32_t group) {
  uint32_t count, entry_size;
  PCRE2_SPTR entry;
  pcre.pattern_info(regex->code, PCRE2_INFO_NAMECOUNT, &count);
  pcre.pattern_info(regex->code, PCRE2_INFO_NAMEENTRYSIZE, &entry_size);
  pcre.pattern_info(regex->code, PCRE2_INFO_NAMETABLE, &entry);
  // An entry is the group's number in two bytes, high first, and then its name.
  for (uint32_t index = 0; index < count; index++, entry += entry_size) {
    if ((entry[0] << 8 | entry[1]) == group) return (const char *)entry + 2;
  }
  return NULL;
}

static void grow_workspace(struct workspace *own, uint32_t span_count) {
  if (!own->context) {
    own->context = memory_checked(pcre.match_context_create(NULL));
    own->stack = pcre.jit_stack_create(FIRST_STACK_BYTES, MOST_STACK_BYTES, NULL);
    pcre.set_match_limit(own->context, MATCH_LIMIT);
    pcre.set_heap_limit(own->context, MOST_STACK_BYTES >> 10);
    pcre.jit_stack_assign(own->context, NULL, own->stack);
    pthread_setspecific(workspace_key, own);
  }
  pcre.match_data_free(own->data);
  own->data = memory_checked(pcre.match_data_create(span_count, NULL));
  own->offsets = pcre.get_ovector_pointer(own->data);
  own->span_capacity = span_count;
}

static enum regex_status search(const struct regex *regex, const char *subject, size_t size, size_t start,
                                uint32_t flags, struct regex_span *spans) {
  struct workspace *own = &workspace;
  if (own->span_capacity <= regex->group_count) grow_workspace(own, regex->group_count + 1);
  int set_count = regex->match(regex->code, (PCRE2_SPTR)subject, size, start, flags, own->data, own->context);
  if (set_count < 0) return set_count == PCRE2_ERROR_NOMATCH ? REGEX_NOT_FOUND : REGEX_GAVE_UP;
  for (size_t group = 0; spans && group <= regex->group_count; group++) {
    bool is_set = group < (size_t)set_count && own->offsets[2 * group] != PCRE2_UNSET;
    spans[group].start = is_set ? (int32_t)own->offsets[2 * group] : -1;
    spans[group].end = is_set ? (int32_t)own->offsets[2 * group + 1] : -1;
  }
  return REGEX_FOUND;
}

enum regex_status regex_find(const struct regex *regex, const char *subject, size_t size, size_t start,
                             struct regex_span *spans) {
  return search(regex, subject, size, start, 0, spans);
}

enum regex_status regex_find_next(const struct regex *regex, const char *subject, size_t size,
                                  struct regex_span *spans) {
  uint32_t flags = spans[0].start == spans[0].end ? PCRE2_NOTEMPTY_ATSTART : 0;
  return search(regex, subject, size, (size_t)spans[0].end, flags, spans);
}

static void append_span(struct bytes *to, const char *text, struct regex_span span) {
  if (span.end > span.start) bytes_append(to, text + span.start, (size_t)(span.end - span.start));
}

enum regex_status regex_replace(const struct regex *regex, const char *subject, size_t size, double limit,
                                struct regex_span *spans, struct regex_replacement *replacement) {
  enum regex_status status = regex_find(regex, subject, size, 0, spans);
  if (status != REGEX_FOUND) return status;
  struct bytes *made = &workspace.replaced;
  if (made->capacity > MOST_KEPT_BYTES) bytes_free(made);
  made->size = 0;
  int32_t copied = 0;
  for (size_t count = 1; status == REGEX_FOUND; count++) {
    append_span(made, subject, (struct regex_span){copied, spans[0].start});
    for (int32_t number = 0; number < replacement->piece_count; number++) {
      const struct regex_piece *piece = &replacement->pieces[number];
      append_span(made, piece->group < 0 ? replacement->text : subject,
                  piece->group < 0 ? piece->span : spans[piece->group]);
      if (made->size > MOST_REPLACED_BYTES) return REGEX_GAVE_UP;
    }
    copied = spans[0].end;
    status = (double)count < limit ? regex_find_next(regex, subject, size, spans) : REGEX_NOT_FOUND;
  }
  append_span(made, subject, (struct regex_span){copied, (int32_t)size});
  replacement->made = made->size > 0 ? made->data : "";
  replacement->made_size = made->size;
  return status == REGEX_GAVE_UP ? status : REGEX_FOUND;
}
