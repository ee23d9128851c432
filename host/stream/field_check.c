#include <stdlib.h>

#include "base/memory.h"
#include "stream/batch.h"
#include "value/fields.h"

#include "stream/field_check_ffi.h"

struct field_check {
  struct fields fields;
  int field;
};

struct field_check *field_check_new(const char *dotted_path, size_t size) {
  struct field_check *check = memory_new(sizeof *check);
  check->field = fields_path(&check->fields, FIELD_NONE, (struct span){dotted_path, size});
  return check;
}

void field_check_free(struct field_check *check) {
  fields_free(&check->fields);
  free(check);
}

bool field_check_finds(struct field_check *check, const struct batch *batch, int32_t first, int32_t count) {
  if (check->field == FIELD_NONE) return true;
  for (int32_t index = first; index < first + count; index++) {
    if (fields_peek(&check->fields, check->field, batch_packed(batch, index)).kind != SCALAR_MISSING) return true;
  }
  return false;
}
