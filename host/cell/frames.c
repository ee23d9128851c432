#include "cell/frames.h"

#include <lauxlib.h>
#include <lj_obj.h>
#include <string.h>

enum { THREAD = 1, LEVEL = 2, LANDMARK = 3, MOST_LEVELS = 200 };

bool frames_have_room(uintptr_t thread) {
  return ((const lua_State *)thread)->stacksize < LUAI_MAXSTACK / 2; // NOLINT(performance-no-int-to-ptr)
}

static bool is_own(const char *source) {
  static const char prefix[] = "=[eddy]";
  return strncmp(source, prefix, sizeof prefix - 1) == 0;
}

bool frames_runs_for_eddy(lua_State *lua, lua_Debug *frame) {
  static const char builtin[] = "[builtin:";
  lua_getinfo(lua, "S", frame);
  if (strncmp(frame->short_src, builtin, sizeof builtin - 1) != 0) return is_own(frame->source);
  lua_Debug caller;
  return lua_getstack(lua, 1, &caller) && lua_getinfo(lua, "S", &caller) && is_own(caller.source);
}

static const GCfunc *function_of(lua_State *thread, lua_Debug *frame) {
  lua_getinfo(thread, "f", frame);
  const GCfunc *function = lua_topointer(thread, -1);
  lua_pop(thread, 1);
  return function;
}

// Most frames are eddy's, and `lua_getinfo` would format the source of each.
static bool is_own_lua(const GCfunc *function) {
  return isluafunc(function) && is_own(proto_chunknamestr(funcproto(function)));
}

// A function that eddy called would be named after a variable of eddy's.
static const char *name_of(lua_State *thread, lua_Debug *frame, int level) {
  lua_Debug caller;
  if (!lua_getstack(thread, level + 1, &caller) || is_own_lua(function_of(thread, &caller))) return NULL;
  lua_getinfo(thread, "n", frame);
  return frame->name;
}

// (thread or nil, level, function) gives the level of the first frame from there on that is the user's, with its place
// and its name if it has one. For a call of the function it gives the level alone, and if there is neither, nothing.
static int next_frame(lua_State *lua) {
  lua_State *thread = lua_isthread(lua, THREAD) ? lua_tothread(lua, THREAD) : lua;
  const void *landmark = lua_topointer(lua, LANDMARK);
  lua_Debug frame;
  for (int level = luaL_checkint(lua, LEVEL); level <= MOST_LEVELS && lua_getstack(thread, level, &frame); level++) {
    const GCfunc *function = function_of(thread, &frame);
    bool is_users = isluafunc(function) && !is_own_lua(function);
    if (!is_users && function != landmark) continue;
    lua_pushinteger(lua, level);
    if (!is_users) return 1;
    lua_getinfo(thread, "Sl", &frame);
    lua_pushfstring(lua, "%s:%d", *frame.source == '@' ? frame.source + 1 : frame.short_src, frame.currentline);
    lua_pushstring(lua, name_of(thread, &frame, level));
    return 3;
  }
  return 0;
}

int frames_open(lua_State *lua) {
  lua_pushcfunction(lua, next_frame);
  return 1;
}
