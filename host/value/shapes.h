// A shape is the metatable of a decoded object. It holds the object's layout, from which the order of its keys and its
// nulls are known again.
//
// Shapes that recur are shared, from a cache of fixed size. One that recurs often also gets a list of its keys, and a
// *template*: a table that has those that are not null, and lists the node of each. Copying the template's nodes is
// quicker than inserting each key.
//
// An object with numbers that keep their spelling has a shape of its own, which also holds its *spellings*: a table
// with the text of each such number by its key, and for an array that holds some, a table of the same kind by index.
#pragma once

#include <lua.h>

#include "value/packed.h"

enum { SHAPES_CACHED = 2048, SHAPES_SIGHTED = 4096, SHAPES_RECENT = 256 };

// As lua/eddy/value/shape.lua makes them.
enum shape_field {
  SHAPE_LAYOUT_FIELD = 1,
  SHAPE_MARK_FIELD,
  SHAPE_KEYS_FIELD,
  SHAPE_BASE_FIELD,
  SHAPE_LOST_FIELD,
  SHAPE_LOSSES_FIELD,
  SHAPE_SPELLINGS_FIELD,
};

struct GCtab;

struct shape {
  struct span layout; // in the Lua string that its metatable holds
  uint32_t hash;
  int anchor; // where its metatable is in UPVALUE_ANCHORS
  uint16_t uses;
  const struct GCtab *template; // NULL while it has none; its metatable keeps it alive
};

// A zeroed one is empty.
struct shapes {
  struct shape cached[SHAPES_CACHED];
  // By the size of its layout. Comparing with this one first is quicker than hashing.
  struct shape *recent[SHAPES_RECENT];
  int used_count;
  bool has_spellings; // some object has had them
  // Hashes of layouts met once. Those that never come again must not displace the rest.
  uint32_t sighted[SHAPES_SIGHTED];
};

// Counts a use. NULL if the layout is not cached. Good until Lua next allocates.
const struct shape *shapes_find(lua_State *lua, struct shapes *shapes, struct span layout);
// `shape` is what shapes_find gave.
void shapes_push_metatable(lua_State *lua, const struct shape *shape, struct span layout);
void shapes_push_mark(lua_State *lua);

// Whether the table at `index` is a shape. The layout lasts as long as that table.
bool shapes_layout_of(lua_State *lua, int index, struct span *layout);
// Gives the object on top of the stack a shape with the spellings of `packed`, the sound bytes that it was built from.
void shapes_add_spellings(lua_State *lua, struct shapes *shapes, struct span packed);
// Pushes the spellings of the object at `index`, if it has any.
bool shapes_push_spellings(lua_State *lua, int index);
// Pushes a list of the keys, and a set of those that are null.
void shapes_push_keys(lua_State *lua, struct span layout);
