#include "value/build.h"

#include <lj_gc.h>
#include <lj_obj.h>
#include <lj_tab.h>
#include <math.h>

#include "value/native.h"
#include "value/numeral.h"
#include "value/shapes.h"
#include "value/skip.h"

struct build {
  lua_State *lua;
  struct shapes *shapes;
  const void *array_metatable;
  struct span rest;
  // Each element takes a byte at least, so corrupt counts cannot ask for more room than this in all.
  size_t elements_left;
  bool met_spelling; // since the innermost object began
};

static bool push_value(struct build *build, int depth);

static inline GCtab *table_on_top(const lua_State *lua) {
  return tabV(lua->top - 1);
}

// Moves the value on top of the stack into a slot of the table, as lua_rawset would but without a search.
static inline void pop_into(lua_State *lua, GCtab *table, TValue *slot) {
  *slot = *--lua->top;
  if (isblack(obj2gco(table))) lj_gc_barrierback(G(lua), table);
}

static bool push_array(struct build *build, bool is_marked, int depth) {
  lua_State *lua = build->lua;
  uint32_t count = 0;
  if (!packed_take_count(&build->rest, &count) || count > build->elements_left) return false;
  build->elements_left -= count;
  lua_createtable(lua, (int)count, 0);
  GCtab *table = table_on_top(lua);
  if (is_marked) setgcrefp(table->metatable, build->array_metatable);
  for (uint32_t index = 1; index <= count; index++) {
    if (!push_value(build, depth)) return false;
    pop_into(lua, table, arrayslot(table, index));
  }
  return true;
}

// Pushes a table whose nodes have the template's keys, and no values yet.
static inline GCtab *push_keys_of(lua_State *lua, const GCtab *template) {
  lua_createtable(lua, 0, (int)template->hmask + 1);
  GCtab *table = table_on_top(lua);
  const Node *from = noderef(template->node);
  Node *nodes = noderef(table->node);
  for (uint32_t place = 0; place <= template->hmask; place++) {
    const Node *next = nextnode(&from[place]);
    nodes[place].key = from[place].key;
    setmref(nodes[place].next, next ? nodes + (next - from) : NULL);
  }
  setfreetop(table, nodes, nodes + (getfreetop(template, from) - from));
  // A key may be the name of a metamethod.
  table->nomm = 0;
  return table;
}

// Replaces the shape on top of the stack, which keeps the template's keys alive, with the object.
static inline bool push_from_template(struct build *build, const GCtab *template, int depth) {
  lua_State *lua = build->lua;
  GCtab *table = push_keys_of(lua, template);
  Node *nodes = noderef(table->node);
  setgcref(table->metatable, gcV(lua->top - 2));
  lua->top[-2] = lua->top[-1];
  lua->top--;
  for (uint32_t ordinal = 1; ordinal < template->asize; ordinal++) {
    if (!push_value(build, depth)) return false;
    pop_into(lua, table, &nodes[(int32_t)numberVnum(arrayslot(template, ordinal))].val);
  }
  return true;
}

static void push_other_metatable(lua_State *lua, enum packed_tag tag) {
  if (tag == PACKED_ERROR) {
    lua_pushvalue(lua, UPVALUE_ERROR);
  } else {
    lua_pushnil(lua);
  }
}

static bool push_key_by_key(struct build *build, struct span layout, int depth) {
  struct span key;
  bool is_null = false;
  int count = 0;
  struct span unread = layout;
  while (unread.size > 0) {
    if (!packed_take_key(&unread, &key, &is_null)) return false;
    count += !is_null;
  }
  lua_createtable(build->lua, 0, count);
  while (packed_take_key(&layout, &key, &is_null)) {
    if (is_null) continue;
    lua_pushlstring(build->lua, key.data, key.size);
    if (!push_value(build, depth)) return false;
    lua_rawset(build->lua, -3);
  }
  return true;
}

static inline bool push_fields(struct build *build, enum packed_tag tag, int depth) {
  lua_State *lua = build->lua;
  uint32_t size = 0;
  struct span layout;
  if (!packed_take_count(&build->rest, &size) || !packed_take_span(&build->rest, size, &layout)) return false;
  const struct shape *shape = shapes_find(lua, build->shapes, layout);
  if (shape && shape->template) {
    shapes_push_metatable(lua, shape, layout);
    if (!push_from_template(build, shape->template, depth)) return false;
    if (tag == PACKED_OBJECT) return true;
    push_other_metatable(lua, tag);
    lua_setmetatable(lua, -2);
    return true;
  }
  if (tag == PACKED_OBJECT && size > 0) {
    shapes_push_metatable(lua, shape, layout);
  } else {
    push_other_metatable(lua, tag);
  }
  if (!push_key_by_key(build, layout, depth)) return false;
  lua_insert(lua, -2);
  lua_setmetatable(lua, -2);
  return true;
}

static bool push_object(struct build *build, enum packed_tag tag, int depth) {
  struct span packed = build->rest;
  bool outer_met_spelling = build->met_spelling;
  build->met_spelling = false;
  if (!push_fields(build, tag, depth)) return false;
  if (build->met_spelling && tag == PACKED_OBJECT) shapes_add_spellings(build->lua, build->shapes, packed);
  build->met_spelling = outer_met_spelling;
  return true;
}

static inline bool push_table(struct build *build, enum packed_tag tag, int depth) {
  if (depth == PACKED_MOST_DEPTH) return false;
  if (tag == PACKED_OBJECT || tag == PACKED_RECORD || tag == PACKED_ERROR) return push_object(build, tag, depth + 1);
  return (tag == PACKED_ARRAY || tag == PACKED_LIST) && push_array(build, tag == PACKED_ARRAY, depth + 1);
}

static bool push_mixed(struct build *build, int depth) {
  lua_State *lua = build->lua;
  uint32_t count = 0;
  uint8_t tag = 0;
  if (!packed_take_count(&build->rest, &count) || !packed_take(&build->rest, &tag, 1)) return false;
  if (!push_table(build, tag, depth)) return false;
  for (; count > 0; count--) {
    if (!push_value(build, depth + 1) || lua_isnil(lua, -1)) return false;
    if (lua_type(lua, -1) == LUA_TNUMBER && isnan(lua_tonumber(lua, -1))) return false;
    if (!push_value(build, depth + 1)) return false;
    lua_rawset(lua, -3);
  }
  return true;
}

static bool push_integer(struct build *build, bool is_unsigned) {
  uint64_t bits = 0;
  if (!packed_take(&build->rest, &bits, sizeof bits)) return false;
  lua_getfield(build->lua, UPVALUE_HOOKS, "make_integer");
  lua_pushnumber(build->lua, is_unsigned ? (double)(uint32_t)(bits >> 32) : (double)(int32_t)(bits >> 32));
  lua_pushnumber(build->lua, (uint32_t)bits);
  lua_call(build->lua, 2, 1);
  return true;
}

static inline __attribute__((always_inline)) bool push_string(struct build *build) {
  struct span text;
  if (!packed_take_text(&build->rest, &text)) return false;
  lua_pushlstring(build->lua, text.data, text.size);
  return true;
}

static bool push_opaque(struct build *build) {
  lua_getfield(build->lua, UPVALUE_HOOKS, "from_bytes");
  for (int part = 0; part < 2; part++) {
    if (!push_string(build)) return false;
  }
  lua_call(build->lua, 2, 1);
  return true;
}

static bool push_spelled(struct build *build) {
  double number = 0;
  struct span text;
  if (!packed_take(&build->rest, &number, sizeof number) || !packed_take_text(&build->rest, &text)) return false;
  lua_pushnumber(build->lua, number);
  build->met_spelling = true;
  return text.size > 0 && numeral_size(text) == text.size;
}

static bool push_rare(struct build *build, enum packed_tag tag, int depth) {
  switch (tag) {
  case PACKED_NIL:
    lua_pushnil(build->lua);
    return true;
  case PACKED_FALSE:
  case PACKED_TRUE:
    lua_pushboolean(build->lua, tag == PACKED_TRUE);
    return true;
  case PACKED_NULL:
    lua_pushlightuserdata(build->lua, NULL);
    return true;
  case PACKED_INT64:
  case PACKED_UINT64:
    return push_integer(build, tag == PACKED_UINT64);
  case PACKED_SPELLED:
    return push_spelled(build);
  case PACKED_MIXED:
    return push_mixed(build, depth);
  case PACKED_OPAQUE:
    return push_opaque(build);
  default:
    return push_table(build, tag, depth);
  }
}

// Inlined, so that each caller's branches are predicted apart.
static inline __attribute__((always_inline)) bool push_value(struct build *build, int depth) {
  uint8_t tag = 0;
  if (!packed_take(&build->rest, &tag, 1)) return false;
  if (tag == PACKED_STRING) return push_string(build);
  if (tag == PACKED_OBJECT || tag == PACKED_ARRAY) return push_table(build, tag, depth);
  if (tag != PACKED_NUMBER) return push_rare(build, tag, depth);
  double number = 0;
  if (!packed_take(&build->rest, &number, sizeof number)) return false;
  lua_pushnumber(build->lua, number);
  return true;
}

static struct build begin(lua_State *lua, struct span packed) {
  return (struct build){
      lua, lua_touserdata(lua, UPVALUE_SHAPES), lua_topointer(lua, UPVALUE_ARRAY), packed, packed.size, false};
}

bool build_value(lua_State *lua, struct span *packed) {
  struct build build = begin(lua, *packed);
  bool is_sound = push_value(&build, 0);
  *packed = build.rest;
  return is_sound;
}

static inline bool push_partial(struct build *build, const struct field_names *names) {
  struct span layout = {0};
  packed_take_span(&build->rest, packed_next_count(&build->rest), &layout);
  GCtab *table = push_keys_of(build->lua, names->set);
  struct span key;
  for (bool is_null = false; packed_take_key(&layout, &key, &is_null);) {
    if (is_null) continue;
    int place = field_names_find(names, key);
    if (place < 0) {
      packed_skip_value(&build->rest);
      continue;
    }
    if (!push_value(build, 1)) return false;
    pop_into(build->lua, table, &noderef(table->node)[place].val);
  }
  return true;
}

static inline bool push_event(struct build *build, const struct field_names *names) {
  if (!names->set || *build->rest.data != PACKED_OBJECT) return push_value(build, 0);
  struct span packed = build->rest;
  build->rest = span_from(packed, 1);
  build->met_spelling = false;
  if (!push_partial(build, names)) return false;
  if (!build->met_spelling) return true;
  // Only a shape can hold a number's spelling.
  lua_pop(build->lua, 1);
  build->rest = packed;
  build->elements_left = packed.size;
  return push_value(build, 0);
}

bool build_all(lua_State *lua, struct span packed, int list, const struct field_names *names) {
  struct build build = begin(lua, packed);
  GCtab *table = (GCtab *)lua_topointer(lua, list);
  for (uint32_t index = 1; build.rest.size > 0; index++) {
    if (!push_event(&build, names)) return false;
    if (index < table->asize) {
      pop_into(lua, table, arrayslot(table, index));
    } else {
      lua_rawseti(lua, list, (int)index);
    }
  }
  return true;
}
