#include "cell/upvalue.h"

#include <lj_obj.h>

static int is_constant(lua_State *lua) {
  const GCupval *upvalue = lua_upvalueid(lua, 1, (int)lua_tointeger(lua, 2));
  lua_pushboolean(lua, upvalue->immutable);
  return 1;
}

int upvalue_open(lua_State *lua) {
  lua_pushcfunction(lua, is_constant);
  return 1;
}
