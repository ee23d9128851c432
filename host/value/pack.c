#include "value/pack.h"

#include <lauxlib.h>
#include <stdlib.h>

#include "value/native.h"

static void put_tag(struct bytes *out, enum packed_tag tag, const void *data, size_t size) {
  char *to = bytes_reserve(out, 1 + size);
  *to = (char)tag;
  out->size = packed_put(to + 1, data, size) - out->data;
}

static void put_bare(struct bytes *out, enum packed_tag tag) {
  put_tag(out, tag, "", 0);
}

static void put_counted(struct bytes *out, enum packed_tag tag, size_t count) {
  put_tag(out, tag, &(uint32_t){(uint32_t)count}, sizeof(uint32_t));
}

static void put_string_at(struct walk *walk, int index) {
  struct span text;
  text.data = lua_tolstring(walk->lua, index, &text.size);
  char *end = packed_put_text(bytes_reserve(&walk->out, PACKED_MOST_SIZE_BYTES + text.size), text);
  walk->out.size = end - walk->out.data;
}

static bool pack_array(struct walk *walk, int table, enum packed_tag tag, int length, int spellings, int depth) {
  int slot = lua_gettop(walk->lua) + 1;
  put_counted(&walk->out, tag, length);
  for (int index = 1; index <= length; index++) {
    if (spellings) walk_spell_element(walk, spellings, index);
    lua_rawgeti(walk->lua, table, index);
    if (!pack_value(walk, slot, depth + 1)) return walk_blame_element(walk, table, index);
    lua_pop(walk->lua, 1);
  }
  return true;
}

static bool pack_key(struct walk *walk, const struct member *member, int depth) {
  walk_push_key(walk, member);
  if (!pack_value(walk, lua_gettop(walk->lua), depth + 1)) return false;
  lua_pop(walk->lua, 1);
  return true;
}

static bool pack_member(struct walk *walk, int table, struct listing listing, size_t number, bool with_key, int depth) {
  struct member member = *walk_member(walk, listing, number);
  if (with_key && !pack_key(walk, &member, depth)) return walk_blame_member(walk, table, &member);
  if (!member.value_place) {
    put_bare(&walk->out, PACKED_NIL);
    return true;
  }
  return pack_value(walk, walk_slot(walk, listing, member.value_place), depth + 1) ||
         walk_blame_member(walk, table, &member);
}

// An object keeps its layout as it is, and a table built in Lua gets one of its string keys. Whatever that leaves out
// follows as keys and values.
static bool is_laid_out(const struct member *member, size_t number, size_t laid_out) {
  return number < laid_out && member->key.data;
}

static bool follows(const struct member *member, size_t number, size_t laid_out) {
  return !is_laid_out(member, number, laid_out) || (member->is_null && member->value_place);
}

static void put_layout(struct walk *walk, enum packed_tag tag, struct listing listing, size_t laid_out) {
  struct bytes *out = &walk->out;
  put_counted(out, tag, 0);
  size_t start = out->size;
  for (size_t number = 0; number < laid_out; number++) {
    const struct member *member = walk_member(walk, listing, number);
    if (!is_laid_out(member, number, laid_out)) continue;
    char *to = bytes_reserve(out, PACKED_MOST_SIZE_BYTES + member->key.size);
    out->size = packed_put_key(to, member->key, member->is_null) - out->data;
  }
  packed_put_count(out->data + start - sizeof(uint32_t), out->size - start);
}

static bool pack_members(struct walk *walk, int table, enum packed_tag tag, struct span layout, int spellings,
                         int depth) {
  struct listing listing = walk_list(walk, table);
  size_t laid_out = tag == PACKED_ARRAY ? 0 : listing.count;
  if (tag == PACKED_OBJECT) laid_out = walk_arrange(walk, &listing, layout);
  size_t following = 0;
  for (size_t number = 0; number < listing.count; number++) {
    following += follows(walk_member(walk, listing, number), number, laid_out);
  }
  if (following > 0) put_counted(&walk->out, PACKED_MIXED, following);
  put_layout(walk, tag, listing, laid_out);
  for (size_t number = 0; number < laid_out; number++) {
    const struct member *member = walk_member(walk, listing, number);
    if (!is_laid_out(member, number, laid_out) || member->is_null) continue;
    if (spellings) walk_spell_member(walk, spellings, member->key);
    if (!pack_member(walk, table, listing, number, false, depth)) return false;
  }
  walk->spelling = 0;
  for (size_t number = 0; following > 0 && number < listing.count; number++) {
    if (!follows(walk_member(walk, listing, number), number, laid_out)) continue;
    if (!pack_member(walk, table, listing, number, true, depth)) return false;
  }
  walk_unlist(walk, listing);
  return true;
}

static bool note_class(struct walk *walk, int slot) {
  if (!lua_istable(walk->lua, slot) || !luaL_getmetafield(walk->lua, slot, "__stored_as")) return false;
  lua_pop(walk->lua, 1);
  walk->has_class = true;
  return true;
}

static bool note_table(struct walk *walk, int table, enum kind kind) {
  if (kind == KIND_TABLE && !note_class(walk, table) && lua_getmetatable(walk->lua, table)) {
    lua_pop(walk->lua, 1);
    return walk_fail(walk, "has a metatable, which would not come back; keep plain data");
  }
  bytes_append(&walk->tables, &(uintptr_t){(uintptr_t)lua_topointer(walk->lua, table)}, sizeof(uintptr_t));
  return true;
}

static bool pack_contents(struct walk *walk, int table, enum kind kind, struct span layout, int spellings, int depth) {
  if (kind == KIND_OBJECT) return pack_members(walk, table, PACKED_OBJECT, layout, spellings, depth);
  if (kind == KIND_ERROR) return pack_members(walk, table, PACKED_ERROR, layout, spellings, depth);
  int length = walk_sequence_length(walk, table);
  if (length >= 0)
    return pack_array(walk, table, kind == KIND_ARRAY ? PACKED_ARRAY : PACKED_LIST, length, spellings, depth);
  return pack_members(walk, table, kind == KIND_ARRAY ? PACKED_ARRAY : PACKED_RECORD, layout, spellings, depth);
}

static bool pack_table(struct walk *walk, int table, enum kind kind, struct span layout, int depth) {
  if (!walk_descend(walk, depth, PACKED_MOST_DEPTH)) return false;
  if (walk->is_of_state && !note_table(walk, table, kind)) return false;
  int spellings = walk_open_spellings(walk, table, kind);
  bool is_packed = pack_contents(walk, table, kind, layout, spellings, depth);
  walk_close_spellings(walk, spellings);
  return is_packed;
}

static void pack_number(struct walk *walk, int slot) {
  bool is_spelled = walk->spelling && walk_spelling_of(walk, slot, &(struct span){0});
  put_tag(&walk->out, is_spelled ? PACKED_SPELLED : PACKED_NUMBER, &(double){lua_tonumber(walk->lua, slot)},
          sizeof(double));
  if (is_spelled) put_string_at(walk, walk->spelling);
}

static bool pack_opaque(struct walk *walk, int slot) {
  lua_State *lua = walk->lua;
  lua_getfield(lua, UPVALUE_HOOKS, "to_bytes");
  lua_pushvalue(lua, slot);
  lua_call(lua, 1, 2);
  if (!lua_isstring(lua, -1)) return walk_fail(walk, "is a reference that cannot leave this cell");
  put_bare(&walk->out, PACKED_OPAQUE);
  put_string_at(walk, -2);
  put_string_at(walk, -1);
  lua_pop(lua, 2);
  return true;
}

bool pack_value(struct walk *walk, int slot, int depth) {
  struct span layout = {0};
  uint64_t bits = 0;
  enum kind kind = walk_kind(walk, slot, &layout);
  switch (kind) {
  case KIND_NIL:
  case KIND_NULL:
    put_bare(&walk->out, kind == KIND_NIL ? PACKED_NIL : PACKED_NULL);
    break;
  case KIND_BOOLEAN:
    put_bare(&walk->out, lua_toboolean(walk->lua, slot) ? PACKED_TRUE : PACKED_FALSE);
    break;
  case KIND_NUMBER:
    pack_number(walk, slot);
    break;
  case KIND_STRING:
    put_bare(&walk->out, PACKED_STRING);
    put_string_at(walk, slot);
    break;
  case KIND_INT64:
  case KIND_UINT64:
    bits = walk_integer(walk, slot);
    put_tag(&walk->out, kind == KIND_UINT64 && bits > INT64_MAX ? PACKED_UINT64 : PACKED_INT64, &bits, sizeof bits);
    break;
  case KIND_OPAQUE:
    if (walk->is_of_state) note_class(walk, slot);
    return pack_opaque(walk, slot);
  case KIND_UNFIT:
    return false;
  default:
    return pack_table(walk, slot, kind, layout, depth);
  }
  return true;
}

static int compare_addresses(const void *one, const void *other) {
  return (*(const uintptr_t *)one > *(const uintptr_t *)other) - (*(const uintptr_t *)one < *(const uintptr_t *)other);
}

bool pack_state(struct walk *walk, int slot, bool *is_lossy) {
  walk->is_of_state = true;
  walk->has_class = false;
  if (!pack_value(walk, slot, 0)) return false;
  uintptr_t *tables = (uintptr_t *)walk->tables.data;
  size_t count = walk->tables.size / sizeof *tables;
  if (count > 1) qsort(tables, count, sizeof *tables, compare_addresses);
  *is_lossy = walk->has_class;
  for (size_t number = 1; number < count; number++) {
    *is_lossy |= tables[number] == tables[number - 1];
  }
  return true;
}
