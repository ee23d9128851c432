#include "value/shapes.h"

#include <lauxlib.h>
#include <lj_obj.h>

#include "value/keys.h"
#include "value/native.h"
#include "value/skip.h"

enum {
  WAYS = 4,
  MOST_LAYOUT_BYTES = 2048,
  // Making a template costs about what this many uses of it save.
  USES_FOR_TEMPLATE = 8,
  LEAST_KEYS_FOR_SPARE_NODE = 4,
  SLOTS_TO_LAY_OUT = 8,
};

static char mark;

static void push_new_metatable(lua_State *lua, struct span layout) {
  lua_getfield(lua, UPVALUE_HOOKS, "new_shape");
  lua_pushlstring(lua, layout.data, layout.size);
  lua_pushlightuserdata(lua, &mark);
  lua_call(lua, 2, 1);
}

// Gives a reduced shape, which is on top of the stack, its layout.
static void lay_out(lua_State *lua) {
  int shape = lua_gettop(lua);
  struct span layout = {0};
  lua_checkstack(lua, SLOTS_TO_LAY_OUT);
  lua_rawgeti(lua, shape, SHAPE_LOST_FIELD);
  lua_rawgeti(lua, shape, SHAPE_LOSSES_FIELD);
  lua_rawgeti(lua, shape, SHAPE_BASE_FIELD);
  shapes_layout_of(lua, -1, &layout);
  char *start = lua_newuserdata(lua, layout.size);
  char *end = start;
  struct span key;
  for (bool is_null = false; packed_take_key(&layout, &key, &is_null); lua_pop(lua, 1)) {
    lua_pushlstring(lua, key.data, key.size);
    lua_rawget(lua, shape + 1);
    if (lua_isnil(lua, -1) || lua_lessthan(lua, shape + 2, -1)) end = packed_put_key(end, key, is_null);
  }
  lua_pushlstring(lua, start, end - start);
  lua_rawseti(lua, shape, SHAPE_LAYOUT_FIELD);
  lua_settop(lua, shape);
}

bool shapes_layout_of(lua_State *lua, int index, struct span *layout) {
  lua_rawgeti(lua, index, SHAPE_MARK_FIELD);
  bool is_marked = lua_touserdata(lua, -1) == &mark;
  lua_pop(lua, 1);
  if (!is_marked) return false;
  lua_rawgeti(lua, index, SHAPE_LAYOUT_FIELD);
  layout->data = lua_tolstring(lua, -1, &layout->size);
  lua_pop(lua, 1);
  if (layout->data) return true;
  lua_pushvalue(lua, index);
  lay_out(lua);
  lua_pop(lua, 1);
  return shapes_layout_of(lua, index, layout);
}

void shapes_push_keys(lua_State *lua, struct span layout) {
  lua_newtable(lua);
  lua_newtable(lua);
  struct span key;
  bool is_null = false;
  for (int count = 1; packed_take_key(&layout, &key, &is_null); count++) {
    lua_pushlstring(lua, key.data, key.size);
    if (is_null) {
      lua_pushvalue(lua, -1);
      lua_pushboolean(lua, true);
      lua_rawset(lua, -4);
    }
    lua_rawseti(lua, -3, count);
  }
}

// Moves past a value, and pushes its entry in a table of spellings, which may be nil.
static void push_spelling(lua_State *lua, struct span *rest) {
  struct span value = *rest;
  struct span text = {0};
  uint8_t tag = packed_next_tag(&value);
  luaL_checkstack(lua, 2, NULL);
  if (tag != PACKED_ARRAY && tag != PACKED_LIST) {
    packed_skip_value(rest);
    if (tag == PACKED_SPELLED && packed_take_span(&value, sizeof(double), &text) && packed_take_text(&value, &text)) {
      lua_pushlstring(lua, text.data, text.size);
    } else {
      lua_pushnil(lua);
    }
    return;
  }
  lua_newtable(lua);
  for (uint32_t index = 1, count = packed_next_count(&value); index <= count; index++) {
    push_spelling(lua, &value);
    lua_rawseti(lua, -2, (int)index);
  }
  *rest = value;
}

void shapes_add_spellings(lua_State *lua, struct shapes *shapes, struct span packed) {
  struct span layout = {0};
  struct span key;
  shapes->has_spellings = true;
  packed_take_span(&packed, packed_next_count(&packed), &layout);
  lua_getfield(lua, UPVALUE_HOOKS, "add_spellings");
  lua_pushvalue(lua, -2);
  lua_newtable(lua);
  for (bool is_null = false; packed_take_key(&layout, &key, &is_null);) {
    if (is_null) continue;
    push_spelling(lua, &packed);
    if (!lua_isnil(lua, -1)) {
      lua_pushlstring(lua, key.data, key.size);
      lua_pushvalue(lua, -2);
      lua_rawset(lua, -4);
    }
    lua_pop(lua, 1);
  }
  lua_call(lua, 2, 0);
}

bool shapes_push_spellings(lua_State *lua, int index) {
  lua_getmetatable(lua, index);
  lua_rawgeti(lua, -1, SHAPE_SPELLINGS_FIELD);
  lua_remove(lua, -2);
  if (lua_istable(lua, -1)) return true;
  lua_pop(lua, 1);
  return false;
}

// Takes the place of the least used of the set. The others' counts decay, so that none stays for its past alone.
static struct shape *admit(lua_State *lua, struct shapes *shapes, struct shape *set, struct span layout,
                           uint32_t hash) {
  push_new_metatable(lua, layout);
  struct shape *shape = set;
  for (int way = 1; way < WAYS; way++) {
    if (set[way].uses < shape->uses) shape = &set[way];
  }
  for (int way = 0; way < WAYS && shape->uses > 0; way++) {
    set[way].uses -= set[way].uses / 8;
  }
  int anchor = shape->anchor ? shape->anchor : ++shapes->used_count;
  *shape = (struct shape){.hash = hash, .uses = 1, .anchor = anchor};
  shapes_layout_of(lua, -1, &shape->layout);
  lua_rawseti(lua, UPVALUE_ANCHORS, shape->anchor);
  return shape;
}

// Pushes a list of the layout's keys, with the template at 0, and gives that.
static const GCtab *push_template(lua_State *lua, struct span layout) {
  struct span key;
  bool is_null = false;
  int count = 0;
  int present = 0;
  for (struct span rest = layout; packed_take_key(&rest, &key, &is_null); count++) {
    present += !is_null;
  }
  lua_createtable(lua, count, 0);
  // Scripts often add a field to an event, and a full table would then have to be rebuilt.
  lua_createtable(lua, present, present + (present >= LEAST_KEYS_FOR_SPARE_NODE));
  int number = 0;
  for (int ordinal = 0; packed_take_key(&layout, &key, &is_null);) {
    lua_pushlstring(lua, key.data, key.size);
    lua_pushvalue(lua, -1);
    lua_rawseti(lua, -4, ++number);
    if (is_null) {
      lua_pop(lua, 1);
      continue;
    }
    lua_pushinteger(lua, ++ordinal);
    lua_rawset(lua, -3);
  }
  const GCtab *template = lua_topointer(lua, -1);
  const Node *nodes = noderef(template->node);
  int listed = 0;
  for (uint32_t place = 0; place <= template->hmask; place++) {
    if (tvisnil(&nodes[place].val)) continue;
    lua_pushinteger(lua, place);
    lua_rawseti(lua, -2, (int)numberVnum(&nodes[place].val));
    listed++;
  }
  lua_rawseti(lua, -2, 0);
  // A corrupt layout may have a key twice.
  return listed == present && present > 0 && template->asize == (uint32_t)present + 1 ? template : NULL;
}

// NULL if a finalizer that decodes has displaced the shape meanwhile.
static const struct shape *add_template(lua_State *lua, struct shape *shape, struct span layout) {
  const GCtab *template = push_template(lua, layout);
  if (!span_equals(shape->layout, layout) || shape->template) {
    lua_pop(lua, 1);
    return NULL;
  }
  lua_rawgeti(lua, UPVALUE_ANCHORS, shape->anchor);
  lua_insert(lua, -2);
  lua_rawseti(lua, -2, SHAPE_KEYS_FIELD);
  lua_pop(lua, 1);
  shape->template = template;
  return shape;
}

const struct shape *shapes_find(lua_State *lua, struct shapes *shapes, struct span layout) {
  if (layout.size == 0 || layout.size > MOST_LAYOUT_BYTES) return NULL;
  struct shape **recent = &shapes->recent[layout.size % SHAPES_RECENT];
  if (*recent && (*recent)->template && span_equals((*recent)->layout, layout)) {
    (*recent)->uses += (*recent)->uses < UINT16_MAX;
    return *recent;
  }
  uint64_t wide_hash = keys_hash(layout);
  uint32_t hash = (uint32_t)(wide_hash >> 32);
  struct shape *set = &shapes->cached[wide_hash % (SHAPES_CACHED / WAYS) * WAYS];
  for (struct shape *shape = set; shape < set + WAYS; shape++) {
    if (shape->hash != hash || !span_equals(shape->layout, layout)) continue;
    *recent = shape;
    if (shape->uses == UINT16_MAX || ++shape->uses != USES_FOR_TEMPLATE || shape->template) return shape;
    return add_template(lua, shape, layout);
  }
  uint32_t *sighted = &shapes->sighted[wide_hash % SHAPES_SIGHTED];
  if (*sighted == hash) return admit(lua, shapes, set, layout, hash);
  *sighted = hash;
  return NULL;
}

void shapes_push_metatable(lua_State *lua, const struct shape *shape, struct span layout) {
  if (shape) {
    lua_rawgeti(lua, UPVALUE_ANCHORS, shape->anchor);
  } else {
    push_new_metatable(lua, layout);
  }
}

void shapes_push_mark(lua_State *lua) {
  lua_pushlightuserdata(lua, &mark);
}
