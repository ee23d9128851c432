#include "value/walk.h"

#include "value/json_text.h"
#include "value/native.h"
#include "value/shapes.h"

enum {
  MOST_KEPT_BYTES = 4 << 20,
  // Enough for one level's own slots, and for a call of a hook.
  SLOTS_PER_LEVEL = 14,
  SLOTS_AT_ONCE = 64,
  // Of the 8,000 that a C function may use. The rest are for the deepest value's way down.
  MOST_SLOTS_FOR_MEMBERS = 2000,
};

void walk_begin(struct walk *walk, lua_State *lua) {
  walk->lua = lua;
  walk->out.size = walk->members.size = walk->tables.size = 0;
  walk->is_of_state = false;
  walk->has_spellings = ((const struct shapes *)lua_touserdata(lua, UPVALUE_SHAPES))->has_spellings;
  walk->spelling = walk->held_count = walk->trail_size = 0;
}

bool walk_is_large(const struct walk *walk) {
  return walk->out.capacity + walk->members.capacity > MOST_KEPT_BYTES;
}

void walk_free(struct walk *walk) {
  bytes_free(&walk->out);
  bytes_free(&walk->members);
  bytes_free(&walk->tables);
  keys_free(&walk->keys);
}

// Only Lua can tell one FFI type from another, and it knows the registered kinds.
static enum kind ask_kind(lua_State *lua, int slot, enum kind otherwise) {
  lua_getfield(lua, UPVALUE_HOOKS, "kind_of");
  lua_pushvalue(lua, slot);
  lua_call(lua, 1, 1);
  const char *answer = lua_tostring(lua, -1);
  enum kind kind = otherwise;
  if (answer && strcmp(answer, "int64") == 0) kind = KIND_INT64;
  if (answer && strcmp(answer, "uint64") == 0) kind = KIND_UINT64;
  if (answer && strcmp(answer, "opaque") == 0) kind = KIND_OPAQUE;
  lua_pop(lua, 1);
  return kind;
}

static enum kind kind_of_table(lua_State *lua, int table, struct span *layout) {
  if (!lua_getmetatable(lua, table)) return KIND_TABLE;
  enum kind kind = KIND_TABLE;
  if (lua_rawequal(lua, -1, UPVALUE_ARRAY)) {
    kind = KIND_ARRAY;
  } else if (shapes_layout_of(lua, -1, layout)) {
    kind = KIND_OBJECT;
  } else if (lua_rawequal(lua, -1, UPVALUE_ERROR)) {
    kind = KIND_ERROR;
  }
  lua_pop(lua, 1);
  return kind == KIND_TABLE ? ask_kind(lua, table, KIND_TABLE) : kind;
}

enum kind walk_rare_kind(struct walk *walk, int slot, int type, struct span *layout) {
  if (type == LUA_TTABLE) return kind_of_table(walk->lua, slot, layout);
  if (type == LUA_TBOOLEAN) return KIND_BOOLEAN;
  if (type == LUA_TNIL) return KIND_NIL;
  if (type == LUA_TLIGHTUSERDATA && !lua_touserdata(walk->lua, slot)) return KIND_NULL;
  if (type == LUA_TFUNCTION || type == LUA_TTHREAD) {
    walk->fault = type == LUA_TFUNCTION ? "is a function" : "is a coroutine";
    return KIND_UNFIT;
  }
  walk->fault = type == LUA_TYPE_CDATA ? "is an FFI object" : "is a userdata";
  return ask_kind(walk->lua, slot, KIND_UNFIT);
}

uint64_t walk_integer(struct walk *walk, int slot) {
  return *(const uint64_t *)lua_topointer(walk->lua, slot);
}

bool walk_descend(struct walk *walk, int depth, int most_depth) {
  if (depth < most_depth && lua_checkstack(walk->lua, SLOTS_PER_LEVEL)) return true;
  return walk_fail(walk,
                   most_depth == JSON_MOST_DEPTH ? "is nested more than 512 deep" : "is nested more than 1000 deep");
}

int walk_sequence_length(struct walk *walk, int table) {
  lua_State *lua = walk->lua;
  int length = (int)lua_objlen(lua, table);
  int count = 0;
  lua_pushnil(lua);
  while (lua_next(lua, table)) {
    lua_Number key = lua_type(lua, -2) == LUA_TNUMBER ? lua_tonumber(lua, -2) : 0;
    if (key < 1 || key > length || key != (int)key) {
      lua_pop(lua, 2);
      return -1;
    }
    lua_pop(lua, 1);
    count++;
  }
  return count == length ? length : -1;
}

static inline struct member *add_member(struct walk *walk) {
  struct bytes *members = &walk->members;
  if (members->size + sizeof(struct member) > members->capacity) bytes_reserve(members, sizeof(struct member));
  members->size += sizeof(struct member);
  return (struct member *)(members->data + members->size) - 1;
}

int walk_hold(struct walk *walk) {
  if (walk->held_count == 0) {
    lua_newtable(walk->lua);
    lua_replace(walk->lua, WALK_HELD);
  }
  lua_rawseti(walk->lua, WALK_HELD, ++walk->held_count);
  return -walk->held_count;
}

struct listing walk_list(struct walk *walk, int table) {
  lua_State *lua = walk->lua;
  struct listing listing = {.members_before = walk->members.size, .top_before = lua_gettop(lua)};
  listing.first = listing.members_before / sizeof(struct member);
  // One slot for walk_slot, and then the key that lua_next goes on from.
  int key_slot = listing.top_before + 2;
  lua_settop(lua, key_slot);
  for (; lua_next(lua, table); listing.count++) {
    struct member *member = add_member(walk);
    *member = (struct member){.key_place = key_slot, .value_place = key_slot + 1};
    if (lua_type(lua, key_slot) == LUA_TSTRING) {
      member->key.data = lua_tolstring(lua, key_slot, &member->key.size);
    } else {
      listing.has_other_keys = true;
    }
    if (key_slot > MOST_SLOTS_FOR_MEMBERS) member->value_place = walk_hold(walk);
    lua_pushvalue(lua, key_slot);
    if (key_slot > MOST_SLOTS_FOR_MEMBERS) {
      member->key_place = walk_hold(walk);
    } else {
      key_slot += 2;
      if (listing.count % (SLOTS_AT_ONCE / 2) == 0) lua_checkstack(lua, SLOTS_AT_ONCE + SLOTS_PER_LEVEL);
    }
  }
  return listing;
}

size_t walk_arrange(struct walk *walk, struct listing *listing, struct span layout) {
  struct listing loose = *listing;
  keys_reset(&walk->keys, loose.count);
  for (size_t number = 0; number < loose.count; number++) {
    keys_add(&walk->keys, walk_member(walk, loose, number)->key);
  }
  size_t laid_out = 0;
  size_t placed = 0;
  struct span key;
  bool is_null = false;
  for (; packed_take_key(&layout, &key, &is_null); laid_out++) {
    struct member *member = add_member(walk);
    *member = (struct member){.key = key, .is_null = is_null};
    int32_t number = keys_find(&walk->keys, key);
    if (number == KEYS_ABSENT) continue;
    struct member *found = walk_member(walk, loose, number);
    placed += !found->is_placed;
    found->is_placed = true;
    member->value_place = found->value_place;
  }
  listing->first = loose.first + loose.count;
  listing->count = laid_out + loose.count - placed;
  for (size_t number = 0; placed < loose.count; number++) {
    if (walk_member(walk, loose, number)->is_placed) continue;
    struct member *member = add_member(walk);
    *member = *walk_member(walk, loose, number);
    placed++;
  }
  return laid_out;
}

void walk_push_key(struct walk *walk, const struct member *member) {
  if (member->key_place > 0) {
    lua_pushvalue(walk->lua, member->key_place);
  } else if (member->key_place < 0) {
    lua_rawgeti(walk->lua, WALK_HELD, -member->key_place);
  } else {
    lua_pushlstring(walk->lua, member->key.data, member->key.size);
  }
}

void walk_unlist(struct walk *walk, struct listing listing) {
  walk->members.size = listing.members_before;
  lua_settop(walk->lua, listing.top_before);
}

int walk_push_spellings(struct walk *walk, int table, enum kind kind) {
  lua_State *lua = walk->lua;
  int given = walk->spelling;
  walk->spelling = 0;
  if (kind == KIND_OBJECT) {
    if (!shapes_push_spellings(lua, table)) return 0;
  } else {
    if (!given || !lua_istable(lua, given)) return 0;
    lua_pushvalue(lua, given);
  }
  // The slot after them is for the entry of the value in hand.
  lua_pushnil(lua);
  return lua_gettop(lua) - 1;
}

void walk_spell_member(struct walk *walk, int spellings, struct span key) {
  lua_pushlstring(walk->lua, key.data, key.size);
  lua_rawget(walk->lua, spellings);
  lua_replace(walk->lua, walk->spelling = spellings + 1);
}

void walk_spell_element(struct walk *walk, int spellings, int index) {
  lua_rawgeti(walk->lua, spellings, index);
  lua_replace(walk->lua, walk->spelling = spellings + 1);
}

bool walk_spelling_of(struct walk *walk, int slot, struct span *text) {
  if (lua_type(walk->lua, walk->spelling) != LUA_TSTRING || lua_type(walk->lua, slot) != LUA_TNUMBER) return false;
  text->data = lua_tolstring(walk->lua, walk->spelling, &text->size);
  return json_read_double(*text) == lua_tonumber(walk->lua, slot);
}

bool walk_fail(struct walk *walk, const char *fault) {
  walk->fault = fault;
  return false;
}

// Takes the key from the top of the stack.
static bool blame(struct walk *walk, int table) {
  lua_State *lua = walk->lua;
  if (walk->trail_size == 0) {
    lua_newtable(lua);
    lua_replace(lua, WALK_TRAIL);
  }
  lua_rawseti(lua, WALK_TRAIL, ++walk->trail_size);
  lua_pushvalue(lua, table);
  lua_rawseti(lua, WALK_TRAIL, ++walk->trail_size);
  return false;
}

bool walk_blame_element(struct walk *walk, int table, int index) {
  lua_pushinteger(walk->lua, index);
  return blame(walk, table);
}

bool walk_blame_member(struct walk *walk, int table, const struct member *member) {
  walk_push_key(walk, member);
  return blame(walk, table);
}
