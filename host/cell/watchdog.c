#include "cell/watchdog.h"

#include <math.h>
#include <string.h>
#include <time.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "cell/budget.h"

enum { TICK_MS = 20, PURSUIT_TICK_MS = 4, IDLE_TICKS = 10, UNSTOPPABLE_AFTER_MS = 1000 };

struct kind {
  char *name;
  double limit_ms;
};

struct watch {
  struct heartbeat heartbeat;
  struct watchdog *watchdog;
  struct watch *next;
  struct interrupt *interrupt;
  int32_t cell;
  _Atomic(pthread_t) thread; // 0 between turns
  lua_State *lua;
  atomic_int memory_kb;

  // Guarded by the watchdog's lock.
  struct bytes kinds;
  double default_limit_ms;
  uint32_t seen_beat;
  double seen_at_ms, seen_cpu_ms;
  double allowed_ms; // what it had computed when last seen within its limit, which a cut lowers
  double stuck_ms, busy_ms;
  const char *cut_short; // the name of a kind, for as long as the beat is the next
  uint32_t cut_beat;
  bool reported;
};

struct watchdog {
  pthread_mutex_t lock;
  pthread_cond_t roused;
  struct watch *first;
  double looked_ms;
  atomic_bool asleep;
  bool started;
};

static _Thread_local struct watch *own;

static void review_memory(void) {
  if (own) interrupt_for_memory(own->interrupt);
}

struct watchdog *watchdog_new(void) {
  budget_on_excess(review_memory);
  struct watchdog *watchdog = memory_new(sizeof *watchdog);
  pthread_mutex_init(&watchdog->lock, NULL);
  pthread_cond_init(&watchdog->roused, NULL);
  return watchdog;
}

static int32_t add_kind(struct watch *watch, const char *name, double limit_ms) {
  const struct kind *kinds = (const struct kind *)watch->kinds.data;
  int32_t count = (int32_t)(watch->kinds.size / sizeof *kinds);
  // Each reload declares the same ones again.
  for (int32_t index = 0; index < count; index++) {
    if (kinds[index].limit_ms == limit_ms && strcmp(kinds[index].name, name) == 0) return index;
  }
  struct kind kind = {memory_copy_string(name), limit_ms};
  bytes_append(&watch->kinds, &kind, sizeof kind);
  return count;
}

static double cpu_ms_of(pthread_t thread) {
  clockid_t clock = 0;
  return pthread_getcpuclockid(thread, &clock) == 0 ? clock_read_ms(clock) : 0;
}

static const struct kind *running_kind(const struct watch *watch) {
  return (const struct kind *)watch->kinds.data + __atomic_load_n(&watch->heartbeat.kind, __ATOMIC_RELAXED);
}

// Returns whether it is past its limit.
static bool judge(struct watch *watch, pthread_t thread) {
  double now_ms = clock_monotonic_ms();
  if (watch->seen_at_ms == 0) {
    watch->seen_at_ms = now_ms;
    watch->seen_cpu_ms = cpu_ms_of(thread);
    watch->allowed_ms = 0;
  }
  watch->stuck_ms = now_ms - watch->seen_at_ms;
  const struct kind *kind = running_kind(watch);
  double limit_ms = kind->limit_ms > 0 ? kind->limit_ms : watch->default_limit_ms;
  if (watch->cut_short == kind->name) limit_ms = 0;
  double used_ms = cpu_ms_of(thread) - watch->seen_cpu_ms;
  if (used_ms < limit_ms) watch->allowed_ms = used_ms;
  if (used_ms - watch->allowed_ms >= UNSTOPPABLE_AFTER_MS && !watch->reported) {
    watch->reported = true;
    log_say(LOG_ERROR,
            "runaway: %s is past its time limit and cannot be stopped, so cell %d is stuck; it is in a long C call "
            "(such as a pattern that backtracks), an xpcall handler or a finalizer",
            kind->name, watch->cell);
  }
  if (used_ms >= limit_ms) interrupt_for_runaway(watch->interrupt, watch->seen_beat, limit_ms);
  return interrupt_pursue(watch->interrupt, thread) && !watch->reported;
}

// Returns how soon to look again, or 0 if the cell has not run since the last look.
static int look_at(struct watch *watch) {
  pthread_t thread = watch->thread;
  uint32_t beat = __atomic_load_n(&watch->heartbeat.beat, __ATOMIC_RELAXED);
  if (thread && beat == watch->seen_beat) return judge(watch, thread) ? PURSUIT_TICK_MS : TICK_MS;
  bool ran = beat != watch->seen_beat;
  if (beat != watch->cut_beat) watch->cut_short = NULL;
  watch->seen_beat = beat;
  watch->seen_at_ms = 0;
  watch->stuck_ms = 0;
  watch->reported = false;
  return ran ? TICK_MS : 0;
}

static int look_at_all(struct watchdog *watchdog) {
  int soonest_ms = 0;
  double now_ms = clock_monotonic_ms();
  double slept_ms = fmin(now_ms - watchdog->looked_ms, 2 * TICK_MS);
  watchdog->looked_ms = now_ms;
  for (struct watch *watch = watchdog->first; watch; watch = watch->next) {
    if (watch->thread) watch->busy_ms += slept_ms;
    int again_ms = look_at(watch);
    if (again_ms && (!soonest_ms || again_ms < soonest_ms)) soonest_ms = again_ms;
  }
  return soonest_ms;
}

static void *keep_watch(void *argument) {
  struct watchdog *watchdog = argument;
  for (int idle_ticks = 0;;) {
    pthread_mutex_lock(&watchdog->lock);
    // Raised before the last look, so that a turn which begins after that look sees it.
    watchdog->asleep = idle_ticks >= IDLE_TICKS;
    int again_ms = look_at_all(watchdog);
    idle_ticks = again_ms ? 0 : idle_ticks + 1;
    if (again_ms) watchdog->asleep = false;
    while (watchdog->asleep)
      pthread_cond_wait(&watchdog->roused, &watchdog->lock);
    pthread_mutex_unlock(&watchdog->lock);
    nanosleep(&(struct timespec){0, (again_ms ? again_ms : TICK_MS) * 1000000L}, NULL);
  }
  return NULL;
}

struct watch *watchdog_watch(struct watchdog *watchdog, lua_State *lua, int32_t cell) {
  struct watch *watch = memory_new(sizeof *watch);
  watch->watchdog = watchdog;
  watch->cell = cell;
  watch->lua = lua;
  watch->interrupt = interrupt_new(lua, &watch->heartbeat);
  watch->default_limit_ms = INFINITY;
  add_kind(watch, "a handler", 0);
  pthread_mutex_lock(&watchdog->lock);
  watch->next = watchdog->first;
  watchdog->first = watch;
  if (!watchdog->started) pthread_detach(thread_start("eddy-watchdog", keep_watch, watchdog));
  watchdog->started = true;
  pthread_mutex_unlock(&watchdog->lock);
  return watch;
}

static void watch_beat(struct watch *watch) {
  __atomic_store_n(&watch->heartbeat.beat, watch->heartbeat.beat + 1, __ATOMIC_RELAXED);
}

void watch_enter(struct watch *watch) {
  own = watch;
  watch_beat(watch);
  interrupt_enter(watch->interrupt);
  watch->thread = pthread_self();
  if (!watch->watchdog->asleep) return;
  pthread_mutex_lock(&watch->watchdog->lock);
  watch->watchdog->asleep = false;
  pthread_cond_signal(&watch->watchdog->roused);
  pthread_mutex_unlock(&watch->watchdog->lock);
}

void watch_leave(struct watch *watch) {
  atomic_store_explicit(&watch->thread, 0, memory_order_release);
  watch_beat(watch);
  interrupt_leave(watch->interrupt);
  atomic_store_explicit(&watch->memory_kb, lua_gc(watch->lua, LUA_GCCOUNT, 0), memory_order_relaxed);
  own = NULL;
}

void watchdog_report(struct watchdog *watchdog, void (*visit)(const struct watch_report *, void *), void *argument) {
  pthread_mutex_lock(&watchdog->lock);
  for (const struct watch *watch = watchdog->first; watch; watch = watch->next) {
    visit(&(struct watch_report){watch->cell, watch->stuck_ms, running_kind(watch)->name, watch->reported,
                                 watch->busy_ms, 1024.0 * watch->memory_kb},
          argument);
  }
  pthread_mutex_unlock(&watchdog->lock);
}

uint32_t watchdog_beats(struct watchdog *watchdog) {
  uint32_t beats = 0;
  pthread_mutex_lock(&watchdog->lock);
  for (const struct watch *watch = watchdog->first; watch; watch = watch->next) {
    beats += __atomic_load_n(&watch->heartbeat.beat, __ATOMIC_RELAXED);
  }
  pthread_mutex_unlock(&watchdog->lock);
  return beats;
}

void watchdog_cut_short(struct watchdog *watchdog, const char *kind) {
  pthread_mutex_lock(&watchdog->lock);
  for (struct watch *watch = watchdog->first; watch; watch = watch->next) {
    if (!watch->thread || strcmp(running_kind(watch)->name, kind) != 0) continue;
    watch->cut_short = running_kind(watch)->name;
    watch->cut_beat = __atomic_load_n(&watch->heartbeat.beat, __ATOMIC_RELAXED);
  }
  pthread_mutex_unlock(&watchdog->lock);
}

struct heartbeat *heartbeat_own(void) {
  return &own->heartbeat;
}

int32_t heartbeat_add_kind(const char *name, double limit_ms) {
  pthread_mutex_lock(&own->watchdog->lock);
  int32_t kind = add_kind(own, name, limit_ms);
  pthread_mutex_unlock(&own->watchdog->lock);
  return kind;
}

void heartbeat_enforce(double limit_ms) {
  interrupt_prepare(own->interrupt);
  pthread_mutex_lock(&own->watchdog->lock);
  own->default_limit_ms = limit_ms;
  pthread_mutex_unlock(&own->watchdog->lock);
}

void heartbeat_end_runaway(void) {
  watch_beat(own);
}
