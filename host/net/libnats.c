#include "net/libnats.h"

#define TEXT(major, minor) #major "." #minor
#define VERSION(major, minor) TEXT(major, minor)

const struct libnats *libnats_load(void) {
  static struct libnats nats;
  static struct library library = {.file = "libnats.so." VERSION(NATS_VERSION_MAJOR, NATS_VERSION_MINOR),
                                   .package = "libnats" VERSION(NATS_VERSION_MAJOR, NATS_VERSION_MINOR),
                                   .names = LIBNATS_FUNCTIONS(LIBRARY_NAME),
                                   .pointers = &nats};
  return library_load(&library) ? NULL : &nats;
}
