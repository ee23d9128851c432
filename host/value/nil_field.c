#include "value/nil_field.h"

#include <lauxlib.h>
#include <lj_obj.h>
#include <string.h>

enum { MOST_NAME_BYTES = 100 };

// The collector does not mark the key of such a field, so the result may point to freed memory.
static const GCobj *find_key(const GCtab *table) {
  const Node *nodes = noderef(table->node);
  for (uint32_t place = 0; place <= table->hmask; place++) {
    if (tvisnil(&nodes[place].val) && tvisstr(&nodes[place].key)) return gcval(&nodes[place].key);
  }
  return NULL;
}

bool nil_field_exists(lua_State *lua, int index) {
  return find_key(lua_topointer(lua, index)) != NULL;
}

static bool is_string_of(const global_State *state, const GCobj *wanted) {
  for (MSize chain = 0; chain <= state->str.mask; chain++) {
    // The lowest bit of a chain's head is a flag.
    const GCobj *string = (GCobj *)(gcrefu(state->str.tab[chain]) & ~(uintptr_t)1);
    for (; string; string = gcnext(string)) {
      if (string == wanted) return true;
    }
  }
  return false;
}

static int exists(lua_State *lua) {
  luaL_checktype(lua, 1, LUA_TTABLE);
  lua_pushboolean(lua, nil_field_exists(lua, 1));
  return 1;
}

bool nil_field_may_end_in_nil(const void *holder) {
  const GCtab *list = tabV(&tvref(((const GCtab *)holder)->array)[1]);
  return list->asize > 1 && tvisnil(&tvref(list->array)[list->asize - 1]);
}

static int address(lua_State *lua) {
  luaL_checktype(lua, 1, LUA_TTABLE);
  lua_pushlightuserdata(lua, (void *)lua_topointer(lua, 1));
  return 1;
}

static int name(lua_State *lua) {
  luaL_checktype(lua, 1, LUA_TTABLE);
  const GCobj *key = find_key(lua_topointer(lua, 1));
  if (!key || !is_string_of(G(lua), key) || key->str.len > MOST_NAME_BYTES) return 0;
  // Pushing may collect the original.
  char copy[MOST_NAME_BYTES];
  size_t size = key->str.len;
  lua_pushlstring(lua, memcpy(copy, strdata(&key->str), size), size);
  return 1;
}

int nil_field_open(lua_State *lua) {
  static const luaL_Reg functions[] = {{"exists", exists}, {"address", address}, {"name", name}, {NULL, NULL}};
  lua_newtable(lua);
  luaL_setfuncs(lua, functions, 0);
  return 1;
}
