#include "cell/cell.h"

#include <lauxlib.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "cell/budget.h"
#include "cell/state.h"
#include "cell/timers.h"
#include "cell/watchdog.h"

// A virtual turn is measured in calls of cell_turn_is_over, so that it ends at the same place in every run.
enum { TURN_MS = 2, VIRTUAL_TURN_CHECKS = 8192, LONGEST_SLEEP_MS = 3600000 };

struct cell {
  struct cell_group *group;
  int32_t id;
  bool is_virtual;
  struct cell_home home;
  bool is_service;
  lua_State *lua; // between turns its stack holds only the function that runs one
  struct watch *watch;
  uv_loop_t loop;
  uv_async_t wakeup;
  uv_timer_t alarm;
  struct timers timers;
  struct cell_load load;

  struct bytes notices; // this thread's, and those moved here from the inbox
  size_t notices_taken;
  struct notice taken; // a copy, as a finalizer may post while Lua reads it

  bool runnable; // Lua had more to do when its turn ended
  bool busy;     // counted in the group
  bool polling;
  bool draining;
  double grace_ends_ms;
  double turn_began_ms;
  double turn_ends; // coarse milliseconds, or checks left

  void (*wake)(void *);
  void *waker;
  bool expects_reply; // the last inbox held another cell's notice, so the next may well come soon

  pthread_mutex_t inbox_lock;
  atomic_int inbox_filled;
  atomic_bool lingering; // it is watching `inbox_filled`, and needs no waking
  bool inbox_from_cell;
  struct bytes inbox; // other threads' notices; counted in the group while it has any
};

static _Thread_local struct cell *running;

static void require_success(int status) {
  if (status == 0) return;
  log_say(LOG_ERROR, "cannot make an event loop: %s", uv_strerror(status));
  thread_exit_process(EXIT_FAILURE);
}

static void send_wakeup(void *wakeup) {
  uv_async_send(wakeup);
}

static void raise_busy_count(struct cell_group *group) {
  atomic_fetch_add(&group->busy, 1);
}

static void lower_busy_count(struct cell_group *group) {
  if (atomic_fetch_sub(&group->busy, 1) == 1) cell_post(group->main_cell, TOKEN_QUIET, 0, NULL);
}

struct cell *cell_new(struct cell_group *group, int32_t id) {
  struct cell *cell = memory_new(sizeof *cell);
  cell->group = group;
  cell->id = id;
  cell->home.scheduler = "main";
  cell->is_virtual = group->is_virtual;
  cell->runnable = cell->busy = true;
  raise_busy_count(group);
  thread_init_brief_lock(&cell->inbox_lock);
  cell_set_waker(cell, send_wakeup, &cell->wakeup);
  require_success(uv_loop_init(&cell->loop));
  require_success(uv_async_init(&cell->loop, &cell->wakeup, NULL));
  require_success(uv_timer_init(&cell->loop, &cell->alarm));
  return cell;
}

struct cell *cell_running(void) {
  return running;
}

int32_t cell_id(const struct cell *cell) {
  return cell->id;
}

struct runtime *cell_runtime(const struct cell *cell) {
  return cell->group->runtime;
}

struct cell_load *cell_load(struct cell *cell) {
  return &cell->load;
}

bool cell_is_virtual(const struct cell *cell) {
  return cell->is_virtual;
}

void cell_make_service(struct cell *cell) {
  cell->is_service = true;
}

bool cell_is_service(const struct cell *cell) {
  return cell->is_service;
}

bool cell_may_block(const struct cell *cell) {
  return cell->home.may_block;
}

uv_loop_t *cell_loop(struct cell *cell) {
  return &cell->loop;
}

struct cell_home *cell_home(struct cell *cell) {
  return &cell->home;
}

int cell_descriptor(struct cell *cell) {
  return uv_backend_fd(&cell->loop);
}

void cell_set_waker(struct cell *cell, void (*wake)(void *), void *argument) {
  cell->wake = wake;
  cell->waker = argument;
}

double cell_io_due_in_ms(struct cell *cell) {
  uv_update_time(&cell->loop);
  int due_in_ms = uv_backend_timeout(&cell->loop);
  return due_in_ms < 0 ? (double)INFINITY : due_in_ms;
}

static void become_busy(struct cell *cell) {
  if (!cell->busy) raise_busy_count(cell->group);
  cell->busy = true;
}

void cell_post(struct cell *cell, double token, int64_t status, void *payload) {
  struct notice notice = {token, status, payload};
  if (running == cell || (running && cell->is_virtual)) {
    become_busy(cell);
    bytes_append(&cell->notices, &notice, sizeof notice);
    // Some callbacks run before libuv decides how long to sleep.
    if (cell->polling) uv_stop(&cell->loop);
    return;
  }
  pthread_mutex_lock(&cell->inbox_lock);
  bool first = cell->inbox.size == 0;
  if (first) raise_busy_count(cell->group);
  bytes_append(&cell->inbox, &notice, sizeof notice);
  cell->inbox_from_cell |= running != NULL;
  if (first) cell->inbox_filled = true;
  pthread_mutex_unlock(&cell->inbox_lock);
  if (first && !cell->lingering) cell->wake(cell->waker);
}

const struct notice *cell_take_notice(struct cell *cell) {
  // Listeners run between these calls, outside any handler.
  budget_grant_all(cell->notices_taken < cell->notices.size);
  if (cell->notices_taken == cell->notices.size) {
    cell->notices_taken = cell->notices.size = 0;
    return NULL;
  }
  cell->taken = *(const struct notice *)(cell->notices.data + cell->notices_taken);
  cell->notices_taken += sizeof(struct notice);
  return &cell->taken;
}

static void empty_inbox(struct cell *cell) {
  cell->expects_reply = false;
  if (!cell->inbox_filled) return;
  pthread_mutex_lock(&cell->inbox_lock);
  cell->expects_reply = cell->inbox_from_cell;
  cell->inbox_from_cell = false;
  cell->inbox_filled = false;
  bytes_append(&cell->notices, cell->inbox.data, cell->inbox.size);
  cell->inbox.size = 0;
  pthread_mutex_unlock(&cell->inbox_lock);
  become_busy(cell);
  lower_busy_count(cell->group);
}

double cell_time_ms(const struct cell *cell) {
  return cell->is_virtual ? cell->group->virtual_ms : clock_monotonic_ms();
}

int32_t cell_add_timer(struct cell *cell, double deadline_ms, bool strong) {
  return timers_add(&cell->timers, deadline_ms, strong);
}

void cell_remove_timer(struct cell *cell, int32_t slot) {
  timers_remove(&cell->timers, slot);
}

int32_t cell_take_due_timer(struct cell *cell) {
  return timers_take_due(&cell->timers, cell->turn_began_ms);
}

double cell_next_timer_ms(const struct cell *cell) {
  return timers_next_ms(&cell->timers);
}

bool cell_turn_is_over(struct cell *cell) {
  return cell->is_virtual ? --cell->turn_ends < 0 : clock_coarse_ms() >= cell->turn_ends;
}

void cell_drain(struct cell *cell, double grace_ms) {
  cell->draining = true;
  cell->grace_ends_ms = cell_time_ms(cell) + grace_ms;
}

static bool has_more_to_run(const struct cell *cell) {
  return cell->runnable || cell->notices.size > cell->notices_taken;
}

bool cell_is_runnable(const struct cell *cell) {
  if (has_more_to_run(cell) || (cell->load.spinning > 0 && !cell->is_virtual)) return true;
  return cell_next_timer_ms(cell) <= cell_time_ms(cell);
}

bool cell_is_busy(const struct cell *cell) {
  return cell->busy;
}

static bool expects_more(const struct cell *cell) {
  if (has_more_to_run(cell) || cell->load.io > 0) return true;
  if (!cell->draining) return cell->load.service > 0 || cell->timers.strong > 0;
  return cell->timers.strong > 0 && (cell->load.work > 0 || cell_next_timer_ms(cell) <= cell->grace_ends_ms);
}

bool cell_all_is_quiet(const struct cell *cell) {
  return !expects_more(cell) && atomic_load(&cell->group->busy) == 1;
}

static void stop_sleeping(uv_timer_t *alarm) {
  uv_stop(alarm->loop);
}

static void poll_io(struct cell *cell, bool may_sleep) {
  bool sleeps = may_sleep && !cell_is_runnable(cell);
  if (sleeps && cell->expects_reply) {
    cell->lingering = true;
    thread_linger(&cell->inbox_filled);
    cell->lingering = false;
    sleeps = !cell->inbox_filled;
  }
  if (sleeps && isfinite(cell_next_timer_ms(cell))) {
    double sleep_ms = ceil(cell_next_timer_ms(cell) - cell_time_ms(cell));
    uv_update_time(&cell->loop);
    uv_timer_start(&cell->alarm, stop_sleeping, (uint64_t)fmin(fmax(sleep_ms, 0), LONGEST_SLEEP_MS), 0);
  }
  cell->polling = true;
  uv_run(&cell->loop, sleeps ? UV_RUN_ONCE : UV_RUN_NOWAIT);
  cell->polling = false;
  uv_timer_stop(&cell->alarm);
}

// Users' errors are caught in their own handlers, so an error that arrives here is a fault of eddy's.
static void call_lua(lua_State *lua, int arguments) {
  int status = lua_pcall(lua, arguments, 1, 0);
  if (status == 0) return;
  if (status == LUA_ERRMEM) memory_run_out();
  log_say(LOG_ERROR, "internal error: %s", lua_isstring(lua, -1) ? lua_tostring(lua, -1) : "no message");
  thread_exit_process(EXIT_FAILURE);
}

static void run_lua(struct cell *cell) {
  bool is_first = !cell->lua;
  if (is_first) {
    cell->lua = state_new();
    cell->watch = watchdog_watch(cell->group->watchdog, cell->lua, cell->id);
  }
  state_select(cell->lua);
  watch_enter(cell->watch);
  if (is_first) {
    budget_grant_all(false);
    lua_getglobal(cell->lua, "require");
    lua_pushstring(cell->lua, cell->group->boot_module);
    call_lua(cell->lua, 1);
  }
  cell->turn_began_ms = cell_time_ms(cell);
  cell->turn_ends = cell->is_virtual ? VIRTUAL_TURN_CHECKS : clock_coarse_ms() + TURN_MS;
  cell->runnable = false;
  lua_pushvalue(cell->lua, -1);
  call_lua(cell->lua, 0);
  cell->runnable = lua_toboolean(cell->lua, -1);
  lua_pop(cell->lua, 1);
  watch_leave(cell->watch);
}

void cell_turn(struct cell *cell, enum cell_poll poll) {
  running = cell;
  if (poll >= CELL_POLL_READY) poll_io(cell, poll == CELL_POLL_WAIT);
  if (poll >= CELL_POLL_INBOX) empty_inbox(cell);
  if (cell_is_runnable(cell)) {
    become_busy(cell);
    run_lua(cell);
  }
  if (expects_more(cell)) {
    become_busy(cell);
  } else if (cell->busy) {
    cell->busy = false;
    lower_busy_count(cell->group);
  }
  running = NULL;
}
