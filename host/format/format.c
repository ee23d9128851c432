#include "format/format.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "format/charset.h"

const struct format_kind *const FORMAT_KINDS[] = {
    &FORMAT_JSON, &FORMAT_ACCESS, &FORMAT_SYSLOG, &FORMAT_LOGFMT, &FORMAT_CSV, &FORMAT_TSV, &FORMAT_TEXT, NULL,
};

enum { OPTION_COUNT = sizeof(struct format_options) / sizeof(const char *) };

union option_list {
  struct format_options named;
  const char *all[OPTION_COUNT];
};

static bool are_equal(union option_list one, union option_list other) {
  for (size_t index = 0; index < OPTION_COUNT; index++) {
    const char *text = one.all[index];
    if (text && other.all[index] ? strcmp(text, other.all[index]) != 0 : text != other.all[index]) return false;
  }
  return true;
}

static const struct format_kind *kind_of(const struct format_options *options) {
  if (options->each) return &FORMAT_JSON_EACH;
  const struct format_kind *const *kind = FORMAT_KINDS;
  while (*kind && strcmp((*kind)->name, options->kind) != 0) {
    kind++;
  }
  return *kind;
}

static struct format *new_format(union option_list options, char *fault) {
  struct format format = {.kind = kind_of(&options.named), .options = options.named};
  if (!format.kind) {
    (void)snprintf(fault, FORMAT_FAULT_BYTES, "there is no format \"%s\"", options.named.kind);
    return NULL;
  }
  if (options.named.encoding && !charset_exists(options.named.encoding)) {
    (void)snprintf(fault, FORMAT_FAULT_BYTES, "unknown encoding \"%s\"; iconv -l lists them", options.named.encoding);
    return NULL;
  }
  if (format.kind->prepare && !format.kind->prepare(&format, fault)) return NULL;
  for (size_t index = 0; index < OPTION_COUNT; index++) {
    if (options.all[index]) options.all[index] = memory_copy_string(options.all[index]);
  }
  format.options = options.named;
  return memcpy(memory_new(sizeof format), &format, sizeof format);
}

const struct format *format_find(const struct format_options *options, char *fault) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static struct format *known;
  union option_list wanted = {*options};
  pthread_mutex_lock(&lock);
  struct format *format = known;
  while (format && !are_equal((union option_list){format->options}, wanted)) {
    format = format->next;
  }
  if (!format && (format = new_format(wanted, fault))) {
    format->next = known;
    known = format;
  }
  pthread_mutex_unlock(&lock);
  return format;
}

const struct format *format_json(void) {
  static const struct format json = {.kind = &FORMAT_JSON};
  return &json;
}
