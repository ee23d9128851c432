#include "value/key_reader.h"

#include <stdlib.h>

#include "base/memory.h"
#include "value/fields.h"

struct key_reader {
  struct fields fields;
  int field;
};

struct key_reader *key_reader_new(const char **paths, int32_t count, bool keeps_digits) {
  struct key_reader *reader = memory_new(sizeof *reader);
  int parts[FIELDS_MOST_KEY_PARTS] = {FIELD_NONE};
  bool fits = true;
  for (int32_t number = 0; number < count; number++) {
    parts[number] = fields_path(&reader->fields, FIELD_NONE, (struct span){paths[number], strlen(paths[number])});
    if (keeps_digits) parts[number] = fields_as_key(&reader->fields, parts[number]);
    fits &= parts[number] != FIELD_NONE;
  }
  reader->field = count > 1 && fits ? fields_key(&reader->fields, parts, count) : parts[0];
  return reader;
}

void key_reader_free(struct key_reader *reader) {
  fields_free(&reader->fields);
  free(reader);
}

const struct scalar *key_reader_read(struct key_reader *reader, struct span event) {
  static const struct scalar MISSING = {.kind = SCALAR_MISSING};
  if (reader->field == FIELD_NONE) return &MISSING;
  fields_look_at(&reader->fields, event);
  return fields_value(&reader->fields, reader->field);
}
