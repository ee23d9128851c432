#include "value/native.h"

#include <lauxlib.h>

#include "value/build.h"
#include "value/json_fault.h"
#include "value/json_text.h"
#include "value/json_write.h"
#include "value/pack.h"
#include "value/selection.h"
#include "value/shapes.h"

enum { UPVALUE_COUNT = 6, WORKSPACE = 3, CACHE_LINE_BYTES = 64, MOST_PREFETCHED_BYTES = 16 << 10 };

// Memory that a function keeps from call to call. A finalizer or a hook that calls in meanwhile puts a new one in its
// place, as does the call after one that raised.
struct workspace {
  struct walk walk;
  struct json_parser *parser;
  bool is_taken;
};

static int free_workspace(lua_State *lua) {
  struct workspace *workspace = lua_touserdata(lua, 1);
  walk_free(&workspace->walk);
  json_parser_free(workspace->parser);
  workspace->parser = NULL;
  return 0;
}

static void push_new_workspace(lua_State *lua) {
  *(struct workspace *)lua_newuserdata(lua, sizeof(struct workspace)) = (struct workspace){0};
  lua_createtable(lua, 0, 1);
  lua_pushcfunction(lua, free_workspace);
  lua_setfield(lua, -2, "__gc");
  lua_setmetatable(lua, -2);
}

// Keeps two arguments, and sets the stack up for a walk.
static struct workspace *take_workspace(lua_State *lua) {
  lua_settop(lua, WORKSPACE - 1);
  lua_pushvalue(lua, UPVALUE_WORKSPACE);
  struct workspace *workspace = lua_touserdata(lua, WORKSPACE);
  if (!workspace || workspace->is_taken) {
    push_new_workspace(lua);
    lua_copy(lua, -1, UPVALUE_WORKSPACE);
    lua_replace(lua, WORKSPACE);
    workspace = lua_touserdata(lua, WORKSPACE);
  }
  lua_settop(lua, WALK_TRAIL);
  workspace->is_taken = true;
  walk_begin(&workspace->walk, lua);
  return workspace;
}

static void return_workspace(struct workspace *workspace) {
  if (walk_is_large(&workspace->walk)) walk_free(&workspace->walk);
  workspace->is_taken = false;
}

// Returns the output, or nil, the fault and the trail to it.
static int end_walk(lua_State *lua, struct workspace *workspace, bool is_written) {
  struct walk *walk = &workspace->walk;
  if (is_written) {
    lua_pushlstring(lua, walk->out.data, walk->out.size);
  } else {
    lua_settop(lua, WALK_TRAIL);
    lua_pushnil(lua);
    lua_pushstring(lua, walk->fault);
    lua_pushvalue(lua, WALK_TRAIL);
  }
  return_workspace(workspace);
  return is_written ? 1 : 3;
}

// (value, is_pretty, is_lenient)
static int encode(lua_State *lua) {
  enum json_strictness strictness = lua_toboolean(lua, 3) ? JSON_LENIENT : JSON_STRICT;
  struct workspace *workspace = take_workspace(lua);
  return end_walk(lua, workspace, json_write(&workspace->walk, 1, lua_toboolean(lua, 2), strictness));
}

// (value)
static int pack(lua_State *lua) {
  struct workspace *workspace = take_workspace(lua);
  return end_walk(lua, workspace, pack_value(&workspace->walk, 1, 0));
}

// (value) does as `pack`, and after the bytes gives whether they lose something, as pack_state tells.
static int pack_as_state(lua_State *lua) {
  struct workspace *workspace = take_workspace(lua);
  bool is_lossy = false;
  if (!pack_state(&workspace->walk, 1, &is_lossy)) return end_walk(lua, workspace, false);
  end_walk(lua, workspace, true);
  lua_pushboolean(lua, is_lossy);
  return 2;
}

static struct span string_at(lua_State *lua, int index) {
  struct span text;
  text.data = luaL_checklstring(lua, index, &text.size);
  return text;
}

// (text) gives the value, or nil and what is wrong.
static int decode(lua_State *lua) {
  struct span text = json_without_bom(string_at(lua, 1));
  struct workspace *workspace = take_workspace(lua);
  struct walk *walk = &workspace->walk;
  if (!workspace->parser) workspace->parser = json_parser_new();
  char *padded = memcpy(bytes_reserve(&walk->members, text.size + JSON_PADDING), text.data, text.size);
  bool is_sound = json_parse(workspace->parser, (struct span){padded, text.size}, JSON_STRICT) != JSON_BROKEN;
  if (is_sound) json_pack(workspace->parser, NULL, &walk->out);
  json_parser_trim(workspace->parser);
  bool is_built = is_sound && build_value(lua, &(struct span){walk->out.data, walk->out.size});
  return_workspace(workspace);
  if (is_built) return 1;
  char message[JSON_MOST_FAULT_BYTES];
  json_describe_fault(text, JSON_STRICT, 1, message);
  lua_pushnil(lua);
  lua_pushstring(lua, message);
  return 2;
}

// The first two arguments are an FFI pointer and a size.
static struct span memory_arguments(lua_State *lua) {
  luaL_checktype(lua, 1, LUA_TYPE_CDATA);
  return (struct span){*(const char *const *)lua_topointer(lua, 1), (size_t)luaL_checkinteger(lua, 2)};
}

// (pointer, size) gives the first value and how many bytes it took, or nothing if they are corrupt.
static int unpack(lua_State *lua) {
  struct span packed = memory_arguments(lua);
  size_t size = packed.size;
  if (!build_value(lua, &packed)) return 0;
  lua_pushinteger(lua, (lua_Integer)(size - packed.size));
  return 2;
}

// (pointer, size, list, names) does as build_all. The set of names is optional.
static int unpack_all(lua_State *lua) {
  struct span packed = memory_arguments(lua);
  luaL_checktype(lua, 3, LUA_TTABLE);
  struct field_names names = lua_istable(lua, 4) ? field_names_of(lua_topointer(lua, 4)) : (struct field_names){0};
  // Another core wrote these bytes. Asking for them all at once overlaps the waits. They are read once, so
  // they should not push the heap out of the cache.
  for (size_t at = 0; at < packed.size && at < MOST_PREFETCHED_BYTES; at += CACHE_LINE_BYTES) {
    __builtin_prefetch(packed.data + at, 0, 0);
  }
  return build_all(lua, packed, 3, &names) ? 0 : luaL_error(lua, "packed values are corrupt");
}

// (metatable) gives a shape's keys and the set of its nulls, or nothing if it is not a shape.
static int keys_of(lua_State *lua) {
  struct span layout;
  if (!lua_istable(lua, 1) || !shapes_layout_of(lua, 1, &layout)) return 0;
  shapes_push_keys(lua, layout);
  return 2;
}

// (shape, key) gives the shape that lacks the key.
static int shape_without(lua_State *lua) {
  struct span layout = {0};
  luaL_argcheck(lua, lua_istable(lua, 1) && shapes_layout_of(lua, 1, &layout), 1, "not a shape");
  struct span unwanted = string_at(lua, 2);
  struct workspace *workspace = take_workspace(lua);
  char *start = bytes_reserve(&workspace->walk.out, layout.size);
  char *end = start;
  struct span key;
  bool is_null = false;
  while (packed_take_key(&layout, &key, &is_null)) {
    if (!span_equals(key, unwanted)) end = packed_put_key(end, key, is_null);
  }
  layout = (struct span){start, end - start};
  shapes_push_metatable(lua, shapes_find(lua, lua_touserdata(lua, UPVALUE_SHAPES), layout), layout);
  return_workspace(workspace);
  return 1;
}

// (table) gives its address, which is good for as long as the table is, and the mark of shapes.
static int locate(lua_State *lua) {
  lua_pushlightuserdata(lua, (void *)lua_topointer(lua, 1));
  shapes_push_mark(lua);
  return 2;
}

// (array_metatable, error_metatable, hooks)
static int bind(lua_State *lua) {
  static const luaL_Reg functions[] = {
      {"encode", encode},
      {"decode", decode},
      {"pack", pack},
      {"unpack", unpack},
      {"keys_of", keys_of},
      {"shape_without", shape_without},
      {"unpack_all", unpack_all},
      {"pack_state", pack_as_state},
      {"compile_selection", selection_compile},
      {"locate", locate},
      {"project", selection_project},
      {NULL, NULL},
  };
  lua_settop(lua, 3);
  lua_newtable(lua);
  memset(lua_newuserdata(lua, sizeof(struct shapes)), 0, sizeof(struct shapes));
  lua_newtable(lua);
  for (int argument = 1; argument <= 3; argument++) {
    lua_pushvalue(lua, argument);
  }
  lua_pushnil(lua);
  luaL_setfuncs(lua, functions, UPVALUE_COUNT);
  return 1;
}

int native_open(lua_State *lua) {
  lua_pushcfunction(lua, bind);
  return 1;
}
