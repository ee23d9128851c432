#include "value/key.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>

#include "value/json_output.h"

// UTF-8 is never written with these escapes, so no other string has the same text.
static char *put_bytes(char *to, struct span bytes) {
  *to++ = '"';
  for (size_t at = 0; at < bytes.size; at++) {
    to += sprintf(to, "\\u%04x", (uint8_t)bytes.data[at]);
  }
  *to++ = '"';
  return to;
}

static char *put_number(char *to, const struct scalar *value) {
  double number = value->number;
  bool is_wide = number == floor(number) && number >= -0x1p63 && (number < 0x1p64 || value->residue < 0);
  if (!is_wide) return json_put_number(to, number);
  uint64_t nearest = number < 0 ? (uint64_t)(int64_t)number : number < 0x1p64 ? (uint64_t)number : 0;
  return json_put_integer(to, nearest + (uint64_t)(int64_t)value->residue, number < 0);
}

bool key_add_part(struct bytes *key, const struct scalar *part) {
  struct scalar integer;
  part = scalar_canonical(part, &integer);
  if (part->kind <= SCALAR_OTHER || (part->kind == SCALAR_NUMBER && !isfinite(part->number))) return false;
  size_t most = part->kind == SCALAR_STRING ? most_string_bytes(part->text.size) : JSON_MOST_NUMBER_BYTES;
  char *to = bytes_room(key, most + sizeof "[]");
  if (key->size == 0) {
    *to++ = '[';
  } else {
    to[-1] = ',';
  }
  if (part->kind == SCALAR_STRING) {
    char *end = put_string(to, part->text);
    to = end ? end : put_bytes(to, part->text);
  } else {
    to = part->kind == SCALAR_NUMBER ? put_number(to, part) : stpcpy(to, part->kind == SCALAR_TRUE ? "true" : "false");
  }
  *to++ = ']';
  key->size = to - key->data;
  return true;
}

static pthread_key_t thread_end;

static void free_key(void *key) {
  bytes_free(key);
}

static void watch_threads(void) {
  pthread_key_create(&thread_end, free_key);
}

const char *key_of_packed_list(const char *packed, size_t packed_size, size_t *size) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  static _Thread_local struct bytes key;
  if (!key.data) {
    pthread_once(&once, watch_threads);
    pthread_setspecific(thread_end, &key);
  }
  struct span rest = {packed, packed_size};
  packed_next_tag(&rest);
  key.size = 0;
  for (uint32_t left = packed_next_count(&rest); left > 0; left--, packed_skip_value(&rest)) {
    struct scalar part = scalar_of_packed(rest);
    if (!key_add_part(&key, &part)) return NULL;
  }
  *size = key.size;
  return key.data;
}
