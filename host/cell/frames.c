#include "cell/frames.h"

#include <lauxlib.h>
#include <lj_frame.h>
#include <lj_obj.h>
#include <string.h>

enum { THREAD = 1, LEVEL = 2, LANDMARK = 3, OUTERMOST = 4, MOST_LEVELS = 200 };

bool frames_have_room(uintptr_t thread) {
  return ((const lua_State *)thread)->stacksize < LUAI_MAXSTACK / 16; // NOLINT(performance-no-int-to-ptr)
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

// Gives the first level, from that one on, whose function is the user's or the landmark, or -1. It numbers frames as
// `lua_getstack` does, which would start again from the top for each level.
static int find_level(lua_State *thread, int from, const void *landmark, const void *outermost) {
  const TValue *bottom = tvref(thread->stack) + LJ_FR2;
  bool is_repeat = false; // a function with `...` has two frames
  int level = 0;
  for (const TValue *frame = thread->base - 1; frame > bottom && level <= MOST_LEVELS;) {
    if (!is_repeat && frame_gc(frame) != obj2gco(thread)) {
      const GCfunc *function = frame_func(frame);
      if (function == outermost) break;
      if (level >= from && (function == landmark || (isluafunc(function) && !is_own_lua(function)))) return level;
      level++;
    }
    is_repeat = frame_isvarg(frame);
    frame = frame_islua(frame) ? frame_prevl(frame) : frame_prevd(frame);
  }
  return -1;
}

// (thread or nil, level, landmark, outermost) gives the level of the first frame from there on that is the user's, with
// its place and its name if it has one. For a call of the function `landmark` it gives the level alone. It gives
// nothing if there is neither before a call of the function `outermost`.
static int next_frame(lua_State *lua) {
  lua_State *thread = lua_isthread(lua, THREAD) ? lua_tothread(lua, THREAD) : lua;
  const void *landmark = lua_topointer(lua, LANDMARK);
  const void *outermost = lua_topointer(lua, OUTERMOST);
  lua_Debug frame;
  int level = find_level(thread, luaL_checkint(lua, LEVEL), landmark, outermost);
  if (level < 0 || !lua_getstack(thread, level, &frame)) return 0;
  lua_pushinteger(lua, level);
  if (function_of(thread, &frame) == landmark) return 1;
  lua_getinfo(thread, "Sl", &frame);
  lua_pushfstring(lua, "%s:%d", *frame.source == '@' ? frame.source + 1 : frame.short_src, frame.currentline);
  lua_pushstring(lua, name_of(thread, &frame, level));
  return 3;
}

int frames_open(lua_State *lua) {
  lua_pushcfunction(lua, next_frame);
  return 1;
}
