#include "net/libssl.h"

static struct libssl ssl;

// Other threads may still be using the library while the process exits.
static void set_up(void) {
  ssl.OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL);
}

const struct libssl *libssl_load(void) {
  static struct library library = {.file = "libssl.so.3",
                                   .package = "libssl3",
                                   .names = LIBSSL_FUNCTIONS(LIBRARY_NAME),
                                   .pointers = &ssl,
                                   .on_load = set_up};
  return library_load(&library) ? NULL : &ssl;
}
