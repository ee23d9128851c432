// A shared library that is loaded when first used, so that the binary starts quickly, and starts without it.
//
//   #define LIBFOO_FUNCTIONS(EACH) EACH(foo_open) EACH(foo_close)
//   struct libfoo { LIBFOO_FUNCTIONS(LIBRARY_POINTER) };
//
//   static struct libfoo foo;
//   static struct library library = {.file = "libfoo.so.1", .package = "libfoo1",
//                                    .names = LIBFOO_FUNCTIONS(LIBRARY_NAME), .pointers = &foo};
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#define LIBRARY_POINTER(name) __typeof__(name)(*(name));
#define LIBRARY_NAME(name) #name "\0"

enum { LIBRARY_FAULT_BYTES = 512 };

struct library {
  const char *file;
  const char *package;   // Debian's
  const char *names;     // of its functions, each ended by a zero byte, and then an empty one
  void *pointers;        // a struct with a pointer for each name, in the same order
  void (*on_load)(void); // may be NULL; called once, before any library_load succeeds
  atomic_bool was_tried;
  char fault[LIBRARY_FAULT_BYTES];
};

// Any thread. Gives NULL once the pointers are set, or else a message that names the package to install.
const char *library_load(struct library *library);
