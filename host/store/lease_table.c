#include "store/roster.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/memory.h"

enum { MOST_CONSUMERS = 1023 };

struct entry {
  _Atomic int64_t turns[TURN_MARKS];
  _Atomic int64_t expires_ms; // monotonic, which means something only while the place is locked
};

struct shared {
  _Atomic uint32_t changes;
  uint32_t unused[3];
  struct entry entries[MOST_CONSUMERS];
};

struct roster {
  char *path;
  int descriptor; // locks no place, so it sees this process's as it sees any other's
  struct shared *shared;
};

struct roster *roster_open(const char *folder) {
  char *path = files_join(folder, "eddy.consumers");
  int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  // A hole in the file would turn a full disk into SIGBUS.
  int error = descriptor < 0 ? errno : posix_fallocate(descriptor, 0, sizeof(struct shared));
  void *shared =
      error ? MAP_FAILED : mmap(NULL, sizeof(struct shared), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (shared == MAP_FAILED) {
    error = error ? error : errno;
    if (descriptor >= 0) close(descriptor);
    free(path);
    errno = error;
    return NULL;
  }
  struct roster *roster = memory_new(sizeof *roster);
  *roster = (struct roster){path, descriptor, shared};
  return roster;
}

static struct flock lock_of(int64_t number) {
  return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = number, .l_len = 1};
}

int roster_join(struct roster *roster, struct place *place) {
  int descriptor = open(roster->path, O_RDWR | O_CLOEXEC);
  if (descriptor < 0) return errno;
  int error = EAGAIN;
  for (int32_t number = 1; number <= MOST_CONSUMERS && error == EAGAIN; number++) {
    struct flock lock = lock_of(number);
    if (fcntl(descriptor, F_OFD_SETLK, &lock) == 0) {
      *place = (struct place){number, descriptor};
      return 0;
    }
    error = errno;
  }
  close(descriptor);
  return error == EAGAIN ? EUSERS : error;
}

void roster_leave(struct place *place) {
  if (place->number) close(place->descriptor);
  place->number = 0;
}

void roster_renew(struct roster *roster, int32_t number, double lease_ms) {
  atomic_store(&roster->shared->entries[number - 1].expires_ms, (int64_t)(clock_monotonic_ms() + lease_ms));
}

static bool is_place(int64_t number) {
  return number >= 1 && number <= MOST_CONSUMERS;
}

bool roster_is_alive(struct roster *roster, int64_t number) {
  if (!is_place(number)) return false;
  struct flock lock = lock_of(number);
  if (fcntl(roster->descriptor, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK) return false;
  return (double)atomic_load(&roster->shared->entries[number - 1].expires_ms) > clock_monotonic_ms();
}

void roster_set_turn(struct roster *roster, int32_t number, enum turn_mark mark, int64_t turn) {
  atomic_store_explicit(&roster->shared->entries[number - 1].turns[mark], turn, memory_order_relaxed);
}

int64_t roster_turn(struct roster *roster, int64_t number, enum turn_mark mark) {
  return is_place(number) ? atomic_load(&roster->shared->entries[number - 1].turns[mark]) : 0;
}

int roster_claim(struct roster *roster, const char *name) {
  struct flock lock = lock_of(MOST_CONSUMERS + 1 + (int64_t)(hash_bytes(name, strlen(name)) >> 2U));
  return fcntl(roster->descriptor, F_OFD_SETLK, &lock) == 0 ? 0 : errno;
}

void roster_announce(struct roster *roster) {
  atomic_fetch_add(&roster->shared->changes, 1);
  syscall(SYS_futex, &roster->shared->changes, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

uint32_t roster_changes(struct roster *roster) {
  return atomic_load(&roster->shared->changes);
}

void roster_await_change(struct roster *roster, uint32_t seen, double timeout_ms) {
  long nanoseconds = (long)(timeout_ms * 1e6);
  struct timespec timeout = {nanoseconds / 1000000000, nanoseconds % 1000000000};
  syscall(SYS_futex, &roster->shared->changes, FUTEX_WAIT, seen, &timeout, NULL, 0);
}
