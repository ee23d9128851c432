#include "store/lease_table.h"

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
  _Atomic int64_t expires_ms; // monotonic, which means something only while the slot is locked
};

struct shared {
  _Atomic uint32_t changes;
  uint32_t unused[3];
  struct entry entries[MOST_CONSUMERS];
};

struct lease_table {
  char *path;
  int descriptor; // holds no slot's lock, so it can also test this process's slots
  struct shared *shared;
};

struct lease_table *lease_table_open(const char *folder) {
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
  struct lease_table *leases = memory_new(sizeof *leases);
  *leases = (struct lease_table){path, descriptor, shared};
  return leases;
}

static struct flock lock_of(int64_t number) {
  return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = number, .l_len = 1};
}

int lease_table_join(struct lease_table *leases, struct slot *slot) {
  int descriptor = open(leases->path, O_RDWR | O_CLOEXEC);
  if (descriptor < 0) return errno;
  int error = EAGAIN;
  for (int32_t number = 1; number <= MOST_CONSUMERS && error == EAGAIN; number++) {
    struct flock lock = lock_of(number);
    if (fcntl(descriptor, F_OFD_SETLK, &lock) == 0) {
      *slot = (struct slot){number, descriptor};
      return 0;
    }
    error = errno;
  }
  close(descriptor);
  return error == EAGAIN ? EUSERS : error;
}

void lease_table_leave(struct slot *slot) {
  if (slot->number) close(slot->descriptor);
  slot->number = 0;
}

void lease_table_renew(struct lease_table *leases, int32_t number, double lease_ms) {
  atomic_store(&leases->shared->entries[number - 1].expires_ms, (int64_t)(clock_monotonic_ms() + lease_ms));
}

static bool is_slot(int64_t number) {
  return number >= 1 && number <= MOST_CONSUMERS;
}

bool lease_table_is_alive(struct lease_table *leases, int64_t number) {
  if (!is_slot(number)) return false;
  struct flock lock = lock_of(number);
  if (fcntl(leases->descriptor, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK) return false;
  return (double)atomic_load(&leases->shared->entries[number - 1].expires_ms) > clock_monotonic_ms();
}

void lease_table_set_turn(struct lease_table *leases, int32_t number, enum turn_mark mark, int64_t turn) {
  atomic_store_explicit(&leases->shared->entries[number - 1].turns[mark], turn, memory_order_relaxed);
}

int64_t lease_table_turn(struct lease_table *leases, int64_t number, enum turn_mark mark) {
  return is_slot(number) ? atomic_load(&leases->shared->entries[number - 1].turns[mark]) : 0;
}

int lease_table_claim(struct lease_table *leases, const char *name) {
  struct flock lock = lock_of(MOST_CONSUMERS + 1 + (int64_t)(hash_bytes(name, strlen(name)) >> 2U));
  return fcntl(leases->descriptor, F_OFD_SETLK, &lock) == 0 ? 0 : errno;
}

void lease_table_announce(struct lease_table *leases) {
  atomic_fetch_add(&leases->shared->changes, 1);
  syscall(SYS_futex, &leases->shared->changes, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

uint32_t lease_table_changes(struct lease_table *leases) {
  return atomic_load(&leases->shared->changes);
}

void lease_table_await_change(struct lease_table *leases, uint32_t seen, double timeout_ms) {
  long nanoseconds = (long)(timeout_ms * 1e6);
  struct timespec timeout = {nanoseconds / 1000000000, nanoseconds % 1000000000};
  syscall(SYS_futex, &leases->shared->changes, FUTEX_WAIT, seen, &timeout, NULL, 0);
}
