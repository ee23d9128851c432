#include "cell/runtime.h"

#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/bytes.h"
#include "base/memory.h"
#include "cell/watchdog.h"

// A virtual run that never waits for I/O still looks for signals and connections this often.
enum { ROUNDS_BETWEEN_POLLS = 256 };

struct runtime {
  struct cell_group group;
  bool finished;
  double idle_token;
  void *owner;

  pthread_mutex_t adding; // guards the next two, and the writing of the rest
  struct scheduler *schedulers;
  uint32_t phases;
  atomic_int cell_count;
  struct cell *cells[RUNTIME_MOST_CELLS];
};

struct runtime *runtime_new(bool is_virtual, const char *boot_module, void *owner) {
  struct runtime *runtime = memory_new(sizeof *runtime);
  runtime->group.runtime = runtime;
  runtime->group.is_virtual = is_virtual;
  runtime->group.boot_module = boot_module;
  runtime->owner = owner;
  runtime->group.watchdog = watchdog_new();
  pthread_mutex_init(&runtime->adding, NULL);
  runtime->group.main_cell = runtime->cells[0] = cell_new(&runtime->group, 0);
  runtime->cell_count = 1;
  return runtime;
}

struct cell *runtime_add_cell(struct runtime *runtime, void (*adopt)(struct cell *, void *), void *argument) {
  struct cell *cell = NULL;
  pthread_mutex_lock(&runtime->adding);
  int id = atomic_load(&runtime->cell_count);
  if (id < RUNTIME_MOST_CELLS) {
    cell = runtime->cells[id] = cell_new(&runtime->group, id);
    adopt(cell, argument);
    atomic_store(&runtime->cell_count, id + 1);
    cell_post(cell, TOKEN_START, 0, NULL);
    for (unsigned phase = 0; runtime->phases >> phase; phase++) {
      if (runtime->phases >> phase & 1U) cell_post(cell, TOKEN_PHASE, phase, NULL);
    }
  }
  pthread_mutex_unlock(&runtime->adding);
  return cell;
}

void runtime_announce(struct runtime *runtime, int phase) {
  pthread_mutex_lock(&runtime->adding);
  runtime->phases |= 1U << (unsigned)phase;
  for (int id = 1; id < runtime->cell_count; id++)
    cell_post(runtime->cells[id], TOKEN_PHASE, phase, NULL);
  pthread_mutex_unlock(&runtime->adding);
}

struct scheduler **runtime_lock_schedulers(struct runtime *runtime) {
  pthread_mutex_lock(&runtime->adding);
  return &runtime->schedulers;
}

void runtime_unlock_schedulers(struct runtime *runtime) {
  pthread_mutex_unlock(&runtime->adding);
}

struct cell *runtime_cell(struct runtime *runtime, int32_t id) {
  return id < atomic_load(&runtime->cell_count) ? runtime->cells[id] : NULL;
}

void runtime_finish(struct runtime *runtime) {
  runtime->finished = true;
}

void *runtime_owner(const struct runtime *runtime) {
  return runtime->owner;
}

bool runtime_is_virtual(const struct runtime *runtime) {
  return runtime->group.is_virtual;
}

struct watchdog *runtime_watchdog(const struct runtime *runtime) {
  return runtime->group.watchdog;
}

// Gives a turn to each cell that can use one, and tells whether any is left with more to do.
static bool run_round(struct runtime *runtime, enum cell_poll poll) {
  for (int id = 0; id < runtime->cell_count && !runtime->finished; id++) {
    if (poll != CELL_POLL_NOTHING || cell_is_runnable(runtime->cells[id])) cell_turn(runtime->cells[id], poll);
  }
  for (int id = 0; id < runtime->cell_count; id++) {
    if (cell_is_runnable(runtime->cells[id])) return true;
  }
  return runtime->finished;
}

static bool awaits_io(struct runtime *runtime) {
  for (int id = 0; id < runtime->cell_count; id++) {
    if (cell_load(runtime->cells[id])->io > 0) return true;
  }
  return false;
}

void runtime_notify_idle(struct runtime *runtime, double token) {
  runtime->idle_token = token;
}

// Infinity while real I/O is pending.
static double next_virtual_ms(struct runtime *runtime) {
  double next_ms = INFINITY;
  if (awaits_io(runtime)) return next_ms;
  for (int id = 0; id < runtime->cell_count; id++) {
    next_ms = fmin(next_ms, cell_next_timer_ms(runtime->cells[id]));
  }
  return next_ms;
}

static void sleep_until_io(struct runtime *runtime) {
  struct bytes watched = {0};
  double timeout_ms = INFINITY;
  for (int id = 0; id < runtime->cell_count; id++) {
    struct pollfd watch = {cell_descriptor(runtime->cells[id]), POLLIN, 0};
    bytes_append(&watched, &watch, sizeof watch);
    // Libraries keep real timers of their own on the loop.
    timeout_ms = fmin(timeout_ms, cell_io_due_in_ms(runtime->cells[id]));
  }
  poll((struct pollfd *)watched.data, watched.size / sizeof(struct pollfd), isinf(timeout_ms) ? -1 : (int)timeout_ms);
  bytes_free(&watched);
}

static void run_virtually(struct runtime *runtime) {
  for (unsigned round = 1; !runtime->finished; round++) {
    if (run_round(runtime, round % ROUNDS_BETWEEN_POLLS ? CELL_POLL_NOTHING : CELL_POLL_READY)) continue;
    if (isinf(next_virtual_ms(runtime)) && run_round(runtime, CELL_POLL_READY)) continue;
    double next_ms = next_virtual_ms(runtime);
    if (runtime->idle_token != 0 && !awaits_io(runtime)) {
      cell_post(runtime->cells[0], runtime->idle_token, 0, NULL);
      runtime->idle_token = 0;
      run_round(runtime, CELL_POLL_INBOX);
    } else if (isinf(next_ms)) {
      sleep_until_io(runtime);
    } else {
      runtime->group.virtual_ms = next_ms;
    }
  }
}

void runtime_run(struct runtime *runtime) {
  if (runtime->group.is_virtual) run_virtually(runtime);
  while (!runtime->finished)
    cell_turn(runtime->cells[0], CELL_POLL_WAIT);
}
