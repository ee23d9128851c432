#include "connectors/libpq.h"

#include <stdint.h>

#include "cell/cell.h"

#include "connectors/postgres_ffi.h"

struct libpq libpq;

const char *postgres_load(void) {
  static struct library library = {
      .file = "libpq.so.5", .package = "libpq5", .names = LIBPQ_FUNCTIONS(LIBRARY_NAME), .pointers = &libpq};
  return library_load(&library);
}
