#include "base/memory.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

void memory_run_out(void) {
  struct rlimit addresses = {RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_AS, &addresses);
  const char *message = addresses.rlim_cur == RLIM_INFINITY
                            ? "eddy: out of memory; lower --memory-limit, or give the process more\n"
                            : "eddy: out of memory: the address space that ulimit -v allows is used up; raise it, or "
                              "use fewer --threads\n";
  (void)fputs(message, stderr);
  _exit(EXIT_FAILURE);
}

void *memory_checked(void *block) {
  if (!block) memory_run_out();
  return block;
}

void *memory_new(size_t size) {
  return memory_checked(calloc(1, size));
}

void *memory_try_resize(void *block, size_t size) {
  block = realloc(block, size);
  // Faulting such a block in by small pages takes longer than filling it.
  if (size >= MEMORY_HUGE && block) madvise((char *)block - (uintptr_t)block % getpagesize(), size, MADV_HUGEPAGE);
  return block;
}

void *memory_resize(void *block, size_t size) {
  return memory_checked(memory_try_resize(block, size));
}

char *memory_copy_text(const char *text, size_t size) {
  char *copy = memory_resize(NULL, size + 1);
  memcpy(copy, text, size);
  copy[size] = '\0';
  return copy;
}

char *memory_copy_string(const char *text) {
  return memory_copy_text(text, strlen(text));
}
