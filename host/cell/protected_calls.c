#include "cell/protected_calls.h"

#include <lj_frame.h>
#include <lj_obj.h>
#include <lualib.h>

static const char OWN[] = "eddy.protected_calls";
static const char *const NAMES[] = {"pcall", "xpcall"};
enum { NAME_COUNT = sizeof NAMES / sizeof *NAMES };

// Each opening of the base library makes new functions, which the compiler treats alike.
void protected_calls_make_own(lua_State *lua) {
  lua_pushcfunction(lua, luaopen_base);
  lua_call(lua, 0, 0);
  lua_newtable(lua);
  for (int index = 0; index < NAME_COUNT; index++) {
    lua_getglobal(lua, NAMES[index]);
    lua_setfield(lua, -2, NAMES[index]);
  }
  lua_setfield(lua, LUA_REGISTRYINDEX, OWN);
}

int protected_calls_raise_past(lua_State *lua) {
  const void *own[NAME_COUNT];
  lua_getfield(lua, LUA_REGISTRYINDEX, OWN);
  for (int index = 0; index < NAME_COUNT; index++) {
    lua_getfield(lua, -1, NAMES[index]);
    own[index] = lua_topointer(lua, -1);
    lua_pop(lua, 1);
  }
  lua_pop(lua, 1);

  // The walk ends at the first frame that is to catch the error, since the calls around that one may still return.
  const TValue *bottom = tvref(lua->stack) + LJ_FR2;
  for (TValue *frame = lua->base - 1; frame > bottom && frame_typep(frame) != FRAME_CP; frame = frame_prev(frame)) {
    if (!frame_ispcall(frame)) continue;
    const GCfunc *protector = frame_func(frame_prevd(frame));
    if (protector == own[0] || protector == own[1]) break;
    // This rewrites the frame as that of a function with `...`, which has the same layout and catches nothing.
    setframe_ftsz(frame, frame_sized(frame) + FRAME_VARG);
  }
  return lua_error(lua);
}

int protected_calls_open(lua_State *lua) {
  lua_pushcfunction(lua, protected_calls_raise_past);
  return 1;
}
