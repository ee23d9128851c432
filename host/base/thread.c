#include "base/thread.h"

#include <sched.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include "base/clock.h"
#include "base/log.h"

enum { LOOKS_BETWEEN_YIELDS = 2048 };
static const double LINGER_MS = 0.05;

pthread_t thread_start(const char *name, void *(*run)(void *), void *argument) {
  pthread_t thread = 0;
  int error = pthread_create(&thread, NULL, run, argument);
  if (error) {
    log_say(LOG_ERROR, "cannot start a thread for %s: %s; raise ulimit -v or ulimit -u, or use fewer --threads", name,
            strerror(error));
    thread_exit_process(EXIT_FAILURE);
  }
  pthread_setname_np(thread, name);
  return thread;
}

// glibc exports its list of open files, but no header declares it.
FILE *first_open_file(void) __asm__("_IO_iter_begin");
void lock_open_files(void) __asm__("_IO_list_lock");

// fflush(NULL), exit and fcloseall may wait for each file's lock, which a thread that is blocked in a read holds.
static void flush_open_files(void) {
  lock_open_files();
  for (FILE *file = first_open_file(); file; file = file->_chain) {
    if (__fpending(file)) (void)fflush_unlocked(file);
  }
}

void thread_exit_process(int status) {
  flush_open_files();
#ifdef __SANITIZE_ADDRESS__
  __lsan_do_leak_check();
#endif
  _exit(status);
}

void thread_init_brief_lock(pthread_mutex_t *lock) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ADAPTIVE_NP);
  pthread_mutex_init(lock, &attributes);
  pthread_mutexattr_destroy(&attributes);
}

bool thread_linger(const atomic_int *flag) {
  double until_ms = clock_monotonic_ms() + LINGER_MS;
  do {
    for (int look = 0; look < LOOKS_BETWEEN_YIELDS; look++) {
      if (atomic_load_explicit(flag, memory_order_relaxed)) return true;
    }
    // The thread that would raise the flag may be waiting for this core.
    sched_yield();
  } while (clock_monotonic_ms() < until_ms);
  return false;
}
