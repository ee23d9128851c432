#include "value/json_write.h"

#include <math.h>

#include "value/json_output.h"
#include "value/readable.h"

enum { INDENT = 2 };

struct writing {
  struct walk *walk;
  struct bytes *out;
  bool is_pretty;
  bool is_lenient;
};

static inline __attribute__((always_inline)) bool write_value(const struct writing *writing, int slot, int depth);

static inline void put_byte(struct bytes *out, char byte) {
  *bytes_room(out, 1) = byte;
  out->size++;
}

static inline void put_text(struct bytes *out, const char *text, size_t size) {
  memcpy(bytes_room(out, size), text, size);
  out->size += size;
}

// False if it is not UTF-8, and may not be repaired.
static bool write_string(const struct writing *writing, struct span text) {
  struct bytes *out = writing->out;
  char *start = bytes_room(out, most_string_bytes(text.size));
  char *end = put_string(start, text);
  if (!end && writing->is_lenient) {
    struct bytes repaired = {0};
    end = put_string(start, readable_repair(&repaired, text));
    bytes_free(&repaired);
  }
  if (end) out->size = end - out->data;
  return end != NULL;
}

static void put_break(const struct writing *writing, int depth) {
  size_t size = (size_t)depth * INDENT;
  put_byte(writing->out, '\n');
  memset(bytes_room(writing->out, size), ' ', size);
  writing->out->size += size;
}

static bool is_number(enum kind kind) {
  return kind == KIND_NUMBER || kind == KIND_INT64 || kind == KIND_UINT64;
}

// Gives the size; 0, with a fault, if JSON has no such number.
static size_t format_number(struct walk *walk, int slot, enum kind kind, char *to) {
  if (kind != KIND_NUMBER) return json_put_integer(to, walk_integer(walk, slot), kind == KIND_INT64) - to;
  double number = lua_tonumber(walk->lua, slot);
  if (isfinite(number)) return json_put_number(to, number) - to;
  return walk_fail(walk, isnan(number) ? "is NaN" : "is infinite");
}

static bool write_array(const struct writing *writing, int table, int length, int spellings, int depth) {
  lua_State *lua = writing->walk->lua;
  int slot = lua_gettop(lua) + 1;
  put_byte(writing->out, '[');
  for (int index = 1; index <= length; index++) {
    if (index > 1) put_byte(writing->out, ',');
    if (writing->is_pretty) put_break(writing, depth + 1);
    if (spellings) walk_spell_element(writing->walk, spellings, index);
    lua_rawgeti(lua, table, index);
    if (!write_value(writing, slot, depth + 1)) return walk_blame_element(writing->walk, table, index);
    lua_pop(lua, 1);
  }
  if (writing->is_pretty && length > 0) put_break(writing, depth);
  put_byte(writing->out, ']');
  return true;
}

// Gives each number key its digits.
static bool name_keys(struct walk *walk, struct listing listing) {
  for (size_t number = 0; number < listing.count; number++) {
    struct member *member = walk_member(walk, listing, number);
    if (member->key.data) continue;
    int slot = walk_slot(walk, listing, member->key_place);
    enum kind kind = walk_kind(walk, slot, &(struct span){0});
    char digits[JSON_MOST_NUMBER_BYTES];
    size_t size = is_number(kind) ? format_number(walk, slot, kind, digits) : 0;
    if (size == 0) return walk_fail(walk, "has a key that is neither a string nor a finite number");
    lua_pushlstring(walk->lua, digits, size);
    member->key = (struct span){lua_tostring(walk->lua, -1), size};
    walk_hold(walk);
  }
  return true;
}

static bool has_equal_keys(struct walk *walk, struct listing listing) {
  keys_reset(&walk->keys, listing.count);
  for (size_t number = 0; number < listing.count; number++) {
    struct span key = walk_member(walk, listing, number)->key;
    if (keys_find(&walk->keys, key) != KEYS_ABSENT) return true;
    keys_add(&walk->keys, key);
  }
  return false;
}

static bool list_in_order(struct walk *walk, int table, struct span layout, struct listing *listing) {
  *listing = walk_list(walk, table);
  if (listing->has_other_keys && !name_keys(walk, *listing)) return false;
  if (listing->has_other_keys && has_equal_keys(walk, *listing)) {
    return walk_fail(walk, "has a number key and another key with the same digits");
  }
  size_t laid_out = layout.size > 0 ? walk_arrange(walk, listing, layout) : 0;
  if (listing->count > laid_out + 1)
    json_sort_members(walk_member(walk, *listing, laid_out), listing->count - laid_out);
  return true;
}

static bool write_object(const struct writing *writing, int table, struct span layout, int spellings, int depth) {
  struct walk *walk = writing->walk;
  struct listing listing;
  if (!list_in_order(walk, table, layout, &listing)) return false;
  char mark = '{';
  for (size_t number = 0; number < listing.count; number++) {
    const struct member *member = walk_member(walk, listing, number);
    if (!member->value_place && !member->is_null) continue;
    put_byte(writing->out, mark);
    mark = ',';
    if (writing->is_pretty) put_break(writing, depth + 1);
    if (!write_string(writing, member->key)) return walk_fail(walk, "has a key that is not valid UTF-8");
    put_byte(writing->out, ':');
    if (writing->is_pretty) put_byte(writing->out, ' ');
    if (spellings) walk_spell_member(walk, spellings, member->key);
    if (!member->value_place) {
      put_text(writing->out, "null", 4);
    } else if (!write_value(writing, walk_slot(walk, listing, member->value_place), depth + 1)) {
      return walk_blame_member(walk, table, walk_member(walk, listing, number));
    }
  }
  if (mark == '{') put_byte(writing->out, mark);
  if (mark == ',' && writing->is_pretty) put_break(writing, depth);
  put_byte(writing->out, '}');
  walk_unlist(walk, listing);
  return true;
}

static bool write_table(const struct writing *writing, int table, enum kind kind, struct span layout, int depth) {
  if (!walk_descend(writing->walk, depth, JSON_MOST_DEPTH)) return false;
  int length = kind == KIND_OBJECT ? -1 : walk_sequence_length(writing->walk, table);
  int spellings = walk_open_spellings(writing->walk, table, kind);
  bool is_array = length > 0 || (length == 0 && kind == KIND_ARRAY);
  bool is_written = is_array ? write_array(writing, table, length, spellings, depth)
                             : write_object(writing, table, layout, spellings, depth);
  walk_close_spellings(writing->walk, spellings);
  return is_written;
}

static bool write_other(const struct writing *writing, int slot, enum kind kind, struct span layout, int depth) {
  switch (kind) {
  case KIND_BOOLEAN:
    if (lua_toboolean(writing->walk->lua, slot)) {
      put_text(writing->out, "true", 4);
    } else {
      put_text(writing->out, "false", 5);
    }
    return true;
  case KIND_NIL:
  case KIND_NULL:
    put_text(writing->out, "null", 4);
    return true;
  case KIND_OPAQUE:
    return walk_fail(writing->walk, "is a reference");
  case KIND_UNFIT:
    return false;
  default:
    return write_table(writing, slot, kind, layout, depth);
  }
}

// Inlined, so that each caller's branches are predicted apart.
static inline bool write_value(const struct writing *writing, int slot, int depth) {
  struct walk *walk = writing->walk;
  struct span text = {0};
  enum kind kind = walk_kind(walk, slot, &text);
  if (kind == KIND_STRING) {
    text.data = lua_tolstring(walk->lua, slot, &text.size);
    return write_string(writing, text) || walk_fail(walk, "is not valid UTF-8");
  }
  if (!is_number(kind)) return write_other(writing, slot, kind, text, depth);
  if (walk->spelling && walk_spelling_of(walk, slot, &text)) {
    put_text(writing->out, text.data, text.size);
    return true;
  }
  size_t size = format_number(walk, slot, kind, bytes_room(writing->out, JSON_MOST_NUMBER_BYTES));
  writing->out->size += size;
  return size > 0;
}

bool json_write(struct walk *walk, int slot, bool is_pretty, enum json_strictness strictness) {
  return write_value(&(struct writing){walk, &walk->out, is_pretty, strictness == JSON_LENIENT}, slot, 0);
}
