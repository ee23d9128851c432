#include "cell/pool.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"

enum { RETIRE_AFTER_MS = 60000, EVENTS_AT_ONCE = 32 };
// While no thread sleeps, the busy ones look for I/O and timers this often.
static const double POLL_EVERY_MS = 0.25;

enum slot_state { PARKED, QUEUED, RUNNING };

struct slot {
  struct pool *pool;
  struct cell *cell;
  struct slot *next;
  enum slot_state state;
  int home; // the worker that ran it last
  bool woken;
  bool has_io;
  double deadline_ms;
};

struct worker {
  struct pool *pool;
  struct slot *first, *last;
  bool alive;
};

struct pool {
  pthread_mutex_t lock; // guards all below; never held during a turn
  int epoll, wakeup, alarm;
  double alarm_ms, polled_ms;
  bool retires;
  atomic_int queued;
  int sleeping;
  int searching; // threads that will look at the queues without being told
  int worker_count, slot_count;
  struct worker *workers;
  struct slot *slots;
};

static int checked(int result) {
  if (result >= 0) return result;
  log_say(LOG_ERROR, "cannot run a scheduler: %s", strerror(errno));
  thread_exit_process(EXIT_FAILURE);
}

static void watch(struct pool *pool, int operation, int descriptor, uint32_t mode, void *about) {
  checked(epoll_ctl(pool->epoll, operation, descriptor, &(struct epoll_event){EPOLLIN | mode, {.ptr = about}}));
}

struct pool *pool_new(int threads, int most_cells, bool retires) {
  struct pool *pool = memory_new(sizeof *pool);
  thread_init_brief_lock(&pool->lock);
  pool->epoll = checked(epoll_create1(EPOLL_CLOEXEC));
  pool->wakeup = checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  pool->alarm = checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
  // Edge-triggered, so that each wakes one thread and neither has to be read.
  watch(pool, EPOLL_CTL_ADD, pool->wakeup, EPOLLET, &pool->wakeup);
  watch(pool, EPOLL_CTL_ADD, pool->alarm, EPOLLET, &pool->alarm);
  pool->alarm_ms = INFINITY;
  pool->retires = retires;
  pool->worker_count = threads;
  pool->workers = memory_new((size_t)threads * sizeof *pool->workers);
  pool->slots = memory_new((size_t)most_cells * sizeof *pool->slots);
  return pool;
}

static void enqueue(struct slot *slot) {
  struct worker *worker = &slot->pool->workers[slot->home];
  slot->state = QUEUED;
  slot->next = NULL;
  *(worker->first ? &worker->last->next : &worker->first) = slot;
  worker->last = slot;
  slot->pool->queued++;
}

static struct slot *take_or_steal(struct pool *pool, int own) {
  for (int offset = 0; offset < pool->worker_count && pool->queued > 0; offset++) {
    struct worker *worker = &pool->workers[(own + offset) % pool->worker_count];
    struct slot *slot = worker->first;
    if (!slot) continue;
    worker->first = slot->next;
    pool->queued--;
    slot->home = own;
    return slot;
  }
  return NULL;
}

static void *work(void *argument);

// Wakes or starts a thread to look at the queues, unless one is looking already. That thread wakes another if it
// leaves cells queued.
static void wake_thread(struct pool *pool) {
  if (pool->searching > 0) return;
  if (pool->sleeping > 0) {
    eventfd_write(pool->wakeup, 1);
    return;
  }
  for (struct worker *worker = pool->workers; worker < pool->workers + pool->worker_count; worker++) {
    if (worker->alive) continue;
    worker->pool = pool;
    worker->alive = true;
    pool->searching++;
    pthread_detach(thread_start("eddy-worker", work, worker));
    return;
  }
}

static void make_ready(struct slot *slot) {
  if (slot->state == PARKED) {
    enqueue(slot);
  } else {
    slot->woken = true;
  }
}

static void wake_slot(void *argument) {
  struct slot *slot = argument;
  pthread_mutex_lock(&slot->pool->lock);
  bool was_parked = slot->state == PARKED;
  make_ready(slot);
  if (was_parked) wake_thread(slot->pool);
  pthread_mutex_unlock(&slot->pool->lock);
}

void pool_adopt(struct pool *pool, struct cell *cell) {
  pthread_mutex_lock(&pool->lock);
  struct slot *slot = &pool->slots[pool->slot_count];
  *slot = (struct slot){.pool = pool, .cell = cell, .home = pool->slot_count++ % pool->worker_count};
  slot->deadline_ms = INFINITY;
  cell_set_waker(cell, wake_slot, slot);
  watch(pool, EPOLL_CTL_ADD, cell_descriptor(cell), EPOLLONESHOT, slot);
  pthread_mutex_unlock(&pool->lock);
}

static void ring_by(struct pool *pool, double deadline_ms) {
  if (deadline_ms >= pool->alarm_ms) return;
  pool->alarm_ms = fmin(deadline_ms, clock_monotonic_ms() + RETIRE_AFTER_MS);
  struct itimerspec when = {.it_value = {(time_t)(pool->alarm_ms / 1e3), (long)(fmod(pool->alarm_ms, 1e3) * 1e6)}};
  checked(timerfd_settime(pool->alarm, TFD_TIMER_ABSTIME, &when, NULL));
}

static void enqueue_due(struct pool *pool) {
  double now_ms = clock_monotonic_ms();
  double next_ms = INFINITY;
  for (struct slot *slot = pool->slots; slot < pool->slots + pool->slot_count; slot++) {
    if (slot->state != PARKED) continue;
    if (slot->deadline_ms <= now_ms) {
      enqueue(slot);
    } else {
      next_ms = fmin(next_ms, slot->deadline_ms);
    }
  }
  pool->alarm_ms = INFINITY;
  ring_by(pool, next_ms);
}

// Lets go of the lock while it waits. Returns whether anything came.
static bool poll_slots(struct pool *pool, int timeout_ms) {
  struct epoll_event events[EVENTS_AT_ONCE];
  pool->sleeping += timeout_ms != 0;
  pthread_mutex_unlock(&pool->lock);
  int count = epoll_wait(pool->epoll, events, EVENTS_AT_ONCE, timeout_ms);
  pthread_mutex_lock(&pool->lock);
  pool->sleeping -= timeout_ms != 0;
  pool->polled_ms = clock_monotonic_ms();
  for (int index = 0; index < count; index++) {
    void *about = events[index].data.ptr;
    if (about == &pool->alarm) {
      enqueue_due(pool);
    } else if (about != &pool->wakeup) {
      ((struct slot *)about)->has_io = true;
      make_ready(about);
    }
  }
  return count != 0;
}

static void run_turn(struct pool *pool, struct slot *slot) {
  bool has_io = slot->has_io;
  slot->state = RUNNING;
  slot->woken = slot->has_io = false;
  // A turn may be long, and meanwhile somebody has to watch the other cells' I/O and timers.
  if (pool->queued > 0 || (pool->sleeping == 0 && pool->slot_count > 1)) wake_thread(pool);
  pthread_mutex_unlock(&pool->lock);

  struct cell *cell = slot->cell;
  cell_turn(cell, has_io || cell_io_due_in_ms(cell) == 0 ? CELL_POLL_READY : CELL_POLL_INBOX);
  if (has_io) watch(pool, EPOLL_CTL_MOD, cell_descriptor(cell), EPOLLONESHOT, slot);
  double io_ms = cell_io_due_in_ms(cell);
  bool runnable = io_ms == 0 || cell_is_runnable(cell);
  double deadline_ms = fmin(cell_next_timer_ms(cell), isinf(io_ms) ? io_ms : clock_monotonic_ms() + io_ms);

  pthread_mutex_lock(&pool->lock);
  if (runnable || slot->woken) {
    enqueue(slot);
  } else {
    slot->state = PARKED;
    slot->deadline_ms = deadline_ms;
    ring_by(pool, deadline_ms);
  }
}

static bool expects_nothing(const struct pool *pool) {
  for (const struct slot *slot = pool->slots; slot < pool->slots + pool->slot_count; slot++) {
    if (slot->state != PARKED || isfinite(slot->deadline_ms) || cell_is_busy(slot->cell)) return false;
  }
  return true;
}

// Returns false if the thread should end.
static bool await_work(struct pool *pool) {
  if (pool->searching == 0) {
    pool->searching++;
    pthread_mutex_unlock(&pool->lock);
    thread_linger(&pool->queued);
    pthread_mutex_lock(&pool->lock);
    pool->searching--;
  }
  if (pool->queued > 0) return true;
  return poll_slots(pool, pool->retires ? RETIRE_AFTER_MS : -1) || !expects_nothing(pool);
}

static void *work(void *argument) {
  struct worker *worker = argument;
  struct pool *pool = worker->pool;
  pthread_mutex_lock(&pool->lock);
  pool->searching--;
  while (worker->alive) {
    if (pool->sleeping == 0 && clock_monotonic_ms() >= pool->polled_ms + POLL_EVERY_MS) poll_slots(pool, 0);
    struct slot *slot = take_or_steal(pool, (int)(worker - pool->workers));
    if (slot) {
      run_turn(pool, slot);
    } else {
      worker->alive = await_work(pool);
    }
  }
  pthread_mutex_unlock(&pool->lock);
  return NULL;
}
