#include "cell/interrupt.h"

#include <dlfcn.h>
#include <errno.h>
#include <lauxlib.h>
#include <luajit.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/time.h>

#include "base/memory.h"
#include "cell/budget.h"
#include "cell/frames.h"
#include "cell/protected_calls.h"

enum { NO_BEAT = -1 };
// A hook at every instruction makes eddy's own long loops crawl, so past so many it samples. The interval is a prime.
enum { MOST_SINGLE_STEPS = 4096, STEPS_A_SAMPLE = 251 };
// After a miss the next try comes before the loop that allocates is compiled again, and each at another point of it.
enum { MOST_MISSES = 32, BYTES_A_MISS = 41 };
// The profiler's own timer is never wanted, so it is set to over half an hour of CPU time.
static const char NO_SAMPLES[] = "i2000000";

struct interrupt {
  lua_State *lua;
  const struct heartbeat *heartbeat;
  _Atomic(int64_t) runaway_beat;
  _Atomic(double) limit_ms;
  atomic_bool for_memory;
  bool has_collected; // and that was not enough
  bool is_owed;       // a turn has ended after such a collection, before any of the user's code could be failed
  int misses;         // how often in a row
  unsigned own_steps; // hooks that found eddy's code since then

  atomic_bool hooked;
  atomic_bool hook_ran;
  atomic_bool trips;         // the next signal trips the profiler
  atomic_uintptr_t found_at; // where the last signal found the thread
};

static pthread_mutex_t profiler_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(struct interrupt *) profiler_holder;
static _Thread_local struct interrupt *volatile own;

static void ignore_sample(void *data, lua_State *lua, int samples, int state) {
  (void)data, (void)lua, (void)samples, (void)state;
}

// While another cell holds the profiler, asking for it only switches the checks on. Stopping it would switch them off.
static void compile_checks(lua_State *lua) {
  static lua_State *bystander;
  if (!bystander) bystander = memory_checked(luaL_newstate());
  luaJIT_profile_start(bystander, NO_SAMPLES, ignore_sample, NULL);
  luaJIT_profile_start(lua, "l", ignore_sample, NULL);
  luaJIT_profile_stop(bystander);
}

void interrupt_prepare(struct interrupt *interrupt) {
  pthread_mutex_lock(&profiler_lock);
  compile_checks(interrupt->lua);
  pthread_mutex_unlock(&profiler_lock);
}

static void return_profiler(struct interrupt *interrupt, lua_State *lua) {
  if (profiler_holder != interrupt) return;
  pthread_mutex_lock(&profiler_lock);
  luaJIT_profile_stop(lua);
  compile_checks(lua);
  profiler_holder = NULL;
  pthread_mutex_unlock(&profiler_lock);
}

static void trip_profiler(struct interrupt *interrupt) {
  if (pthread_mutex_trylock(&profiler_lock) != 0) return;
  struct itimerval timer;
  // A running timer with no holder is the user's own `jit.p`.
  if (!profiler_holder && getitimer(ITIMER_PROF, &timer) == 0 && !timerisset(&timer.it_interval)) {
    profiler_holder = interrupt;
    luaJIT_profile_start(interrupt->lua, NO_SAMPLES, ignore_sample, NULL);
  }
  if (profiler_holder == interrupt) (void)raise(SIGPROF);
  pthread_mutex_unlock(&profiler_lock);
}

static bool is_runaway(const struct interrupt *interrupt) {
  return interrupt->runaway_beat == __atomic_load_n(&interrupt->heartbeat->beat, __ATOMIC_RELAXED);
}

static void unhook(struct interrupt *interrupt, lua_State *lua) {
  interrupt->hooked = false;
  lua_sethook(lua, NULL, 0, 0);
}

// Leaves the answer on the stack, and tells whether it is true.
static bool consult(lua_State *lua, enum interruption cause, double limit_ms) {
  lua_getfield(lua, LUA_REGISTRYINDEX, "eddy.interrupt");
  // The cell has only just begun to load its library.
  if (lua_isnil(lua, -1)) return false;
  lua_pushinteger(lua, cause);
  lua_pushnumber(lua, limit_ms);
  lua_call(lua, 2, 1);
  return lua_toboolean(lua, -1);
}

// A hook cuts off the trace that was being recorded, but LuaJIT tidies that up only when Lua next runs. It would crash
// then if the traces had been flushed meanwhile.
static void end_recording(lua_State *lua) {
  consult(lua, INTERRUPT_NONE, 0);
  lua_pop(lua, 1);
}

static void hook(lua_State *lua, lua_Debug *frame) {
  struct interrupt *interrupt = own;
  interrupt->hook_ran = true;
  if (profiler_holder == interrupt) end_recording(lua);
  return_profiler(interrupt, lua);
  bool runaway = is_runaway(interrupt);
  if (!runaway && !interrupt->for_memory) {
    unhook(interrupt, lua);
    return;
  }
  if (runaway) lua_sethook(lua, hook, LUA_MASKCOUNT, 1);
  int top = lua_gettop(lua);
  if (!frames_runs_for_eddy(lua, frame)) {
    bool fails = consult(lua, runaway ? INTERRUPT_RUNAWAY : INTERRUPT_MEMORY, interrupt->limit_ms);
    interrupt->has_collected = interrupt->is_owed = false;
    interrupt->for_memory = false;
    if (fails && runaway) protected_calls_raise_past(lua);
    if (fails) lua_error(lua);
  } else if (interrupt->for_memory && !interrupt->has_collected) {
    // A collection uses the turn up, so a second would again leave no time to come to the user's code.
    if (interrupt->is_owed) {
      end_recording(lua);
      interrupt->has_collected = true;
    } else {
      interrupt->misses = 0;
      interrupt->has_collected = consult(lua, INTERRUPT_MEMORY, 0);
    }
    interrupt->is_owed = false;
    interrupt->for_memory = interrupt->has_collected;
    interrupt->own_steps = 0;
    // Otherwise a handler that often waits might run none of its own code where the hook can see it.
    if (interrupt->has_collected) luaJIT_setmode(lua, 0, LUAJIT_MODE_ENGINE | LUAJIT_MODE_FLUSH);
  } else if (!runaway && ++interrupt->own_steps >= MOST_SINGLE_STEPS) {
    lua_sethook(lua, hook, LUA_MASKCOUNT, STEPS_A_SAMPLE);
  }
  lua_settop(lua, top);
}

// LuaJIT allows this in a signal handler.
static void set_hook(struct interrupt *interrupt) {
  interrupt->hooked = true;
  lua_sethook(interrupt->lua, hook, LUA_MASKCOUNT, 1);
}

static uintptr_t program_counter(const ucontext_t *context) {
#ifdef __aarch64__
  return context->uc_mcontext.pc;
#else
  return (uintptr_t)context->uc_mcontext.gregs[REG_RIP];
#endif
}

static void take_signal(int number, siginfo_t *info, void *context) {
  (void)number, (void)info;
  struct interrupt *interrupt = own;
  if (!interrupt || (!is_runaway(interrupt) && !interrupt->for_memory)) return;
  int saved_errno = errno;
  set_hook(interrupt);
  if (interrupt->trips) trip_profiler(interrupt);
  interrupt->found_at = program_counter(context);
  errno = saved_errno;
}

static const void *file_at(uintptr_t address) {
  Dl_info found;
  return dladdr((const void *)address, &found) ? found.dli_fbase : NULL; // NOLINT(performance-no-int-to-ptr)
}

static void listen_for_signals(void) {
  sigaction(SIGURG, &(struct sigaction){.sa_sigaction = take_signal, .sa_flags = SA_RESTART | SA_SIGINFO}, NULL);
}

bool interrupt_pursue(struct interrupt *interrupt, pthread_t thread) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (!is_runaway(interrupt) && !interrupt->for_memory) return false;
  pthread_once(&once, listen_for_signals);
  uintptr_t found_at = atomic_exchange(&interrupt->found_at, 0);
  bool ignores_hook = !atomic_exchange(&interrupt->hook_ran, false) && interrupt->hooked;
  interrupt->trips = ignores_hook && found_at && file_at(found_at) != file_at((uintptr_t)lua_sethook);
  pthread_kill(thread, SIGURG);
  return true;
}

void interrupt_for_runaway(struct interrupt *interrupt, uint32_t beat, double limit_ms) {
  interrupt->limit_ms = limit_ms;
  interrupt->runaway_beat = beat;
}

void interrupt_for_memory(struct interrupt *interrupt) {
  interrupt->for_memory = true;
  set_hook(interrupt);
}

struct interrupt *interrupt_new(lua_State *lua, const struct heartbeat *heartbeat) {
  struct interrupt *interrupt = memory_new(sizeof *interrupt);
  interrupt->lua = lua;
  interrupt->heartbeat = heartbeat;
  interrupt->runaway_beat = NO_BEAT;
  return interrupt;
}

void interrupt_enter(struct interrupt *interrupt) {
  own = interrupt;
}

void interrupt_leave(struct interrupt *interrupt) {
  own = NULL;
  if (!interrupt->hooked) return;
  if (interrupt->has_collected && interrupt->misses < MOST_MISSES) {
    interrupt->is_owed = true;
    budget_review_after(++interrupt->misses * BYTES_A_MISS);
  }
  interrupt->runaway_beat = NO_BEAT;
  interrupt->for_memory = false;
  interrupt->has_collected = false;
  return_profiler(interrupt, interrupt->lua);
  unhook(interrupt, interrupt->lua);
}
