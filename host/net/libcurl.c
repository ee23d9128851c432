#include "net/libcurl.h"

#include "base/library.h"

#define NAME(name) "curl_" LIBRARY_NAME(name)

static struct libcurl curl;

static void set_up(void) {
  curl.global_init(CURL_GLOBAL_DEFAULT);
}

const struct libcurl *libcurl_load(void) {
  static struct library library = {.file = "libcurl.so.4",
                                   .package = "libcurl4",
                                   .names = LIBCURL_FUNCTIONS(NAME),
                                   .pointers = &curl,
                                   .on_load = set_up};
  return library_load(&library) ? NULL : &curl;
}
