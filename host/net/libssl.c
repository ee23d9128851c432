#include "net/libssl.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>

static struct libssl ssl;
static bool is_loaded;

static void load(void) {
  void *library = dlopen("libssl.so.3", RTLD_LAZY);
  if (!library) return;
#define LOOK_UP(name) ssl.name = dlsym(library, #name);
  LIBSSL_FUNCTIONS(LOOK_UP)
  // Other threads may still be using the library while the process exits.
  is_loaded = ssl.OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL) == 1;
}

const struct libssl *libssl_load(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  return is_loaded ? &ssl : NULL;
}
