#include "base/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static bool find_functions(struct library *library) {
  void *handle = dlopen(library->file, RTLD_LAZY);
  if (!handle) return false;
  void **pointer = (void **)library->pointers;
  for (const char *name = library->names; *name; name += strlen(name) + 1, pointer++) {
    *pointer = dlsym(handle, name);
    if (!*pointer) return false;
  }
  return true;
}

static void load(struct library *library) {
  if (!find_functions(library)) {
    (void)snprintf(library->fault, sizeof library->fault, "%s cannot be loaded; install Debian's package %s (%s)",
                   library->file, library->package, dlerror());
  } else if (library->on_load) {
    library->on_load();
  }
}

const char *library_load(struct library *library) {
  // Recursive, since one library's `on_load` may load another.
  static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
  if (!atomic_load(&library->was_tried)) {
    pthread_mutex_lock(&lock);
    if (!atomic_load(&library->was_tried)) load(library);
    atomic_store(&library->was_tried, true);
    pthread_mutex_unlock(&lock);
  }
  return library->fault[0] ? library->fault : NULL;
}
