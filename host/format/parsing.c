#include "format/parsing.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "value/readable.h"

enum { MOST_KEPT_BYTES = 1 << 20 };

static pthread_key_t key;

static void free_buffers(struct parsing *parsing) {
  flat_free(&parsing->flat);
  bytes_free(&parsing->repaired);
  bytes_free(&parsing->scratch);
  bytes_free(&parsing->original);
  selector_free(&parsing->selector);
}

static void free_parsing(void *argument) {
  struct parsing *parsing = argument;
  free_buffers(parsing);
  json_parser_free(parsing->json);
  free(parsing);
}

__attribute__((constructor)) static void make_key(void) {
  pthread_key_create(&key, free_parsing);
}

struct parsing *parsing_of_thread(void) {
  struct parsing *parsing = pthread_getspecific(key);
  if (parsing) return parsing;
  parsing = memory_new(sizeof *parsing);
  parsing->json = json_parser_new();
  pthread_setspecific(key, parsing);
  return parsing;
}

void parsing_trim(struct parsing *parsing) {
  json_parser_trim(parsing->json);
  size_t size = parsing->flat.texts.capacity + parsing->flat.fields.capacity + parsing->repaired.capacity +
                parsing->scratch.capacity + parsing->original.capacity + parsing->selector.tested.capacity;
  if (size > MOST_KEPT_BYTES) free_buffers(parsing);
}

bool parsing_fail(struct parsing *parsing, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(parsing->fault, sizeof parsing->fault, format, arguments);
  va_end(arguments);
  return false;
}

struct span parsing_begin_flat(struct parsing *parsing, struct span text) {
  if (!parsing->is_utf8 && !json_is_utf8(text)) {
    parsing->is_repaired = true;
    text = readable_repair(&parsing->repaired, text);
  }
  flat_begin(&parsing->flat, text.size);
  return text;
}

static void pack_flat(void *parsing, const struct projection *projection, struct bytes *out) {
  flat_pack(&((struct parsing *)parsing)->flat, projection, out);
}

static bool read_flat(void *parsing, struct span name, struct scalar *value) {
  return flat_read(&((struct parsing *)parsing)->flat, name, value);
}

const struct event_access FLAT_ACCESS = {pack_flat, read_flat};

struct span parsing_read_string(struct parsing *parsing, struct span quoted) {
  if (!memchr(quoted.data, '\\', quoted.size)) return (struct span){quoted.data + 1, quoted.size - 2};
  if (json_parse(parsing->json, quoted, JSON_LENIENT) == JSON_BROKEN) return (struct span){0};
  parsing->scratch.size = 0;
  json_pack(parsing->json, NULL, &parsing->scratch);
  return scalar_of_packed((struct span){parsing->scratch.data, parsing->scratch.size}).text;
}
