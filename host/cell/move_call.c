// A frame finds its caller by a distance, so frames can be copied. Only open upvalues point into a stack; LuaJIT relies
// on the same when it resizes one.
#include "cell/move_call.h"

#include <lauxlib.h>
#include <lj_bc.h>
#include <lj_frame.h>
#include <lj_obj.h>
#include <lj_state.h>
#include <string.h>

enum { FROM = 1, TO = 2, CALLEE = 3 };

_Static_assert(LJ_FR2, "a frame's function has a slot of its own, two below its base");

// The slots of a call and of all that it has called.
struct call {
  TValue *base; // NULL if there is no such call
  TValue *end;  // of those that its functions may yet use
};

static struct call find_call(const lua_State *thread, const GCfunc *callee) {
  TValue *end = thread->top;
  for (TValue *frame = thread->base - 1; frame > tvref(thread->stack) + 1; frame = frame_prev(frame)) {
    const GCfunc *function = frame_func(frame);
    TValue *own_end = frame + 1 + (isluafunc(function) ? funcproto(function)->framesize : 0);
    if (own_end > end) end = own_end;
    if (function == callee) return (struct call){frame + 1, end};
  }
  return (struct call){0};
}

// A coroutine lists its open upvalues from the top of its stack down.
static void move_upvalues(lua_State *from, const TValue *base, lua_State *to) {
  GCRef *link = &to->openupval;
  while (gcref(from->openupval) && uvval(&gcref(from->openupval)->uv) >= base) {
    GCupval *upvalue = &gcref(from->openupval)->uv;
    setmref(upvalue->v, to->base + (uvval(upvalue) - base));
    setgcrefr(from->openupval, upvalue->nextgc);
    setgcrefr(upvalue->nextgc, *link);
    setgcref(*link, obj2gco(upvalue));
    link = &upvalue->nextgc;
  }
}

static lua_State *check_suspended(lua_State *lua, int index) {
  lua_State *thread = lua_tothread(lua, index);
  luaL_argcheck(lua, thread && lua_status(thread) == LUA_YIELD, index, "a suspended coroutine expected");
  return thread;
}

// The collector traverses every live coroutine again at the end of its marking, so no write barrier is needed.
static int move_call(lua_State *lua) {
  lua_State *from = check_suspended(lua, FROM);
  lua_State *to = check_suspended(lua, TO);
  struct call call = find_call(from, lua_topointer(lua, CALLEE));
  if (!call.base) return luaL_argerror(lua, CALLEE, "it is not being called");
  ptrdiff_t shortage = (call.end - call.base) - (tvref(to->maxstack) - to->base);
  if (shortage >= 0) lj_state_growstack(to, (MSize)shortage + 1);

  move_upvalues(from, call.base, to);
  memcpy(to->base, call.base, (size_t)(from->top - call.base) * sizeof(TValue));
  TValue yield = to->base[-2];
  to->base[-2] = call.base[-2];
  call.base[-2] = yield;
  to->top = to->base + (from->top - call.base);
  to->base += from->base - call.base;
  from->base = from->top = call.base;
  return 0;
}

int move_call_open(lua_State *lua) {
  lua_pushcfunction(lua, move_call);
  return 1;
}
