#include "cell/state.h"

#include <lauxlib.h>
#include <lualib.h>
#include <stdlib.h>

#include "base/embedded.h"
#include "base/memory.h"
#include "cell/frames.h"
#include "cell/heap.h"
#include "cell/move_call.h"
#include "cell/protected_calls.h"
#include "cell/upvalue.h"
#include "value/native.h"
#include "value/nil_field.h"

// LuaJIT's own limits suit small programs: past them it throws all compiled code away, or gives up on a long path
// such as an event's way through a loop, or on a dispatcher with more than a hundred handlers. And a branch that is
// taken once a batch is not worth compiling until many batches have come.
static void tune_compiler(lua_State *lua) {
  if (luaL_dostring(lua, "jit.opt.start('maxtrace=8000', 'maxmcode=32768', 'maxrecord=16000', "
                         "'maxside=4000', 'loopunroll=60', 'maxirconst=2000', 'maxsnap=2000', "
                         "'hotexit=100')"))
    memory_run_out();
}

static int load_embedded(lua_State *lua) {
  const struct embedded_file *file = embedded_find(luaL_checkstring(lua, 1));
  if (!file) return 0;
  // Tracebacks and the watchdog know the library's code by how its names start.
  const char *chunk_name = lua_pushfstring(lua, "=[eddy]%s", file->name);
  if (luaL_loadbuffer(lua, file->bytes, file->size, chunk_name) != 0) return lua_error(lua);
  return 1;
}

// Second, after package.preload, so that no file of the user's hides a module of eddy's.
static void add_loader(lua_State *lua) {
  lua_getglobal(lua, "table");
  lua_getfield(lua, -1, "insert");
  lua_getglobal(lua, "package");
  lua_getfield(lua, -1, "loaders");
  lua_remove(lua, -2);
  lua_pushinteger(lua, 2);
  lua_pushcfunction(lua, load_embedded);
  lua_call(lua, 3, 0);
  lua_pop(lua, 1);
}

static void preload(lua_State *lua, const char *name, lua_CFunction open) {
  lua_getglobal(lua, "package");
  lua_getfield(lua, -1, "preload");
  lua_pushcfunction(lua, open);
  lua_setfield(lua, -2, name);
  lua_pop(lua, 2);
}

enum { MOST_MODULES = 12 };
static luaL_Reg modules[MOST_MODULES + 1] = {
    {"eddy.base.frames", frames_open},       {"eddy.base.is_constant_upvalue", upvalue_open},
    {"eddy.base.move_call", move_call_open}, {"eddy.base.raise_past_app", protected_calls_open},
    {"eddy.value.native", native_open},      {"eddy.value.nil_field", nil_field_open}};

void state_add_module(const char *name, lua_CFunction open) {
  luaL_Reg *module = modules;
  while (module->name && module->func != open) {
    module++;
  }
  if (module == modules + MOST_MODULES) abort();
  *module = (luaL_Reg){name, open};
}

lua_State *state_new(void) {
  lua_State *lua = memory_checked(lua_newstate(heap_allocate, heap_new()));
  protected_calls_make_own(lua);
  luaL_openlibs(lua);
  tune_compiler(lua);
  add_loader(lua);
  for (const luaL_Reg *module = modules; module->name; module++) {
    preload(lua, module->name, module->func);
  }
  return lua;
}

void state_select(lua_State *lua) {
  void *heap = NULL;
  lua_getallocf(lua, &heap);
  heap_select(heap);
}
