// Lets an app be a libFuzzer target. libFuzzer runs on a thread of its own and hands each input over, so a target runs
// in a real host and may wait.
//
//   libFuzzer ── offer ──> next, in Lua ──> the target ──> next again, which lets libFuzzer go on
#include <errno.h>
#include <lauxlib.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/thread.h"
#include "cell/state.h"
#include "value/packed.h"

enum { LINE_COUNTERS = 8191, MOST_ARGUMENTS = 16, INPUT_LIMIT_S = 60 };

int LLVMFuzzerRunDriver(int *argc, char ***argv, int (*test)(const uint8_t *data, size_t size));

__attribute__((section("__libfuzzer_extra_counters"), aligned(64))) static uint8_t line_counters[LINE_COUNTERS + 1];

static struct {
  sem_t is_offered, is_wanted;
  struct span input;
  int count;
  char *arguments[MOST_ARGUMENTS + 1];
} driver;

// Counts each step from one line of the library to another.
static void count_line(lua_State *lua, lua_Debug *frame) {
  static size_t previous;
  lua_getinfo(lua, "S", frame);
  if (frame->source[0] != '=') return;
  size_t place = ((size_t)frame->lastlinedefined * 131 + frame->linedefined) * 131 + frame->currentline;
  line_counters[(place + previous * 31) % LINE_COUNTERS]++;
  previous = place;
}

// libFuzzer's own limit needs its alarm to reach this thread, which it does not.
static void await_target(void) {
  const struct timespec deadline = {.tv_sec = time(NULL) + INPUT_LIMIT_S};
  while (sem_timedwait(&driver.is_wanted, &deadline) != 0) {
    if (errno != ETIMEDOUT) continue;
    (void)fputs("the target hangs\n", stderr);
    abort();
  }
}

static int offer(const uint8_t *data, size_t size) {
  driver.input = (struct span){(const char *)data, size};
  sem_post(&driver.is_offered);
  await_target();
  return 0;
}

static void *drive(void *arguments) {
  await_target();
  exit(LLVMFuzzerRunDriver(&driver.count, &(char **){arguments}, offer));
}

// (argument...) libFuzzer then ends the process when it is done.
static int start(lua_State *lua) {
  driver.count = lua_gettop(lua);
  luaL_argcheck(lua, driver.count <= MOST_ARGUMENTS, MOST_ARGUMENTS, "too many arguments");
  for (int index = 0; index < driver.count; index++) {
    driver.arguments[index] = strdup(luaL_checkstring(lua, index + 1));
  }
  sem_init(&driver.is_offered, 0, 0);
  sem_init(&driver.is_wanted, 0, 0);
  lua_sethook(lua, count_line, LUA_MASKLINE, 0);
  pthread_detach(thread_start("libfuzzer", drive, driver.arguments));
  return 0;
}

static int next(lua_State *lua) {
  sem_post(&driver.is_wanted);
  while (sem_wait(&driver.is_offered) != 0) {
  }
  lua_pushlstring(lua, driver.input.data, driver.input.size);
  return 1;
}

static int open_module(lua_State *lua) {
  static const luaL_Reg functions[] = {{"start", start}, {"next", next}, {NULL, NULL}};
  luaL_newlib(lua, functions);
  return 1;
}

__attribute__((constructor)) static void add_module(void) {
  state_add_module("driver", open_module);
}
