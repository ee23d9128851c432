// What writing JSON and packing share: telling what a Lua value is, listing a table's members in order, and recording
// the way to a value that cannot be written. For the functions of native.h.
#pragma once

#include <lua.h>

#include "base/bytes.h"
#include "value/keys.h"
#include "value/member.h"

// Slots of the Lua stack during a walk.
enum {
  WALK_HELD = 4,  // a table for the members that the stack has no room for; nil until then
  WALK_TRAIL = 5, // after a fault: key, table, key, table and so on, from the fault out to the root
};

// A zeroed one is ready for walk_begin, and its memory serves one walk after another.
struct walk {
  lua_State *lua;
  struct bytes out;
  struct bytes members; // of each table from the root to the current one
  struct keys keys;
  bool is_of_state;    // see pack_state
  struct bytes tables; // then, the address of each that has been packed
  bool has_class;      // and whether one had `__stored_as`
  bool has_spellings;  // some object of this Lua state has had them
  int spelling;        // the slot of what is known of how the value in hand was spelled, or 0
  int held_count;
  int trail_size;
  const char *fault; // completes "the value ..."
};

enum kind {
  KIND_NIL,
  KIND_BOOLEAN,
  KIND_NULL,
  KIND_NUMBER,
  KIND_STRING,
  KIND_TABLE,  // one with no metatable, or with the user's
  KIND_ARRAY,  // marked as a JSON array
  KIND_OBJECT, // one with a shape
  KIND_ERROR,
  KIND_INT64,
  KIND_UINT64,
  KIND_OPAQUE,
  KIND_UNFIT, // `fault` is set
};

// A run of the walk's members, whose places are slots of the stack, or below 0 fields of the WALK_HELD table.
// They move as nested tables are listed, so they are known by number.
struct listing {
  size_t first;
  size_t count;
  size_t members_before;
  int top_before;
  bool has_other_keys; // than strings
};

void walk_begin(struct walk *walk, lua_State *lua);
// Whether it has grown too large to keep.
bool walk_is_large(const struct walk *walk);
void walk_free(struct walk *walk);

enum kind walk_rare_kind(struct walk *walk, int slot, int type, struct span *layout);

// Sets `layout` for KIND_OBJECT.
static inline enum kind walk_kind(struct walk *walk, int slot, struct span *layout) {
  int type = lua_type(walk->lua, slot);
  if (type == LUA_TSTRING) return KIND_STRING;
  return type == LUA_TNUMBER ? KIND_NUMBER : walk_rare_kind(walk, slot, type, layout);
}

// The bits of a KIND_INT64 or a KIND_UINT64.
uint64_t walk_integer(struct walk *walk, int slot);
// To be called before going into a table. False, with a fault, if it is too deep.
bool walk_descend(struct walk *walk, int depth, int most_depth);

// n if the table's keys are exactly 1 to n, else -1.
int walk_sequence_length(struct walk *walk, int table);
// Lists the table's members, in no order. They stay on the stack until walk_unlist.
struct listing walk_list(struct walk *walk, int table);
// Takes the value on top of the stack, and gives its place.
int walk_hold(struct walk *walk);
// The slot of what is at the place. It is good until the next call for the same listing.
static inline int walk_slot(struct walk *walk, struct listing listing, int place) {
  if (place > 0) return place;
  lua_rawgeti(walk->lua, WALK_HELD, -place);
  lua_replace(walk->lua, listing.top_before + 1);
  return listing.top_before + 1;
}
// Puts first a member for each key of the layout, and returns how many those are. The rest follow.
size_t walk_arrange(struct walk *walk, struct listing *listing, struct span layout);
void walk_push_key(struct walk *walk, const struct member *member);
void walk_unlist(struct walk *walk, struct listing listing);

static inline struct member *walk_member(struct walk *walk, struct listing listing, size_t number) {
  return (struct member *)walk->members.data + listing.first + number;
}

// How numbers were spelled is in the shape of the nearest object around them (shapes.h). These follow that down.

int walk_push_spellings(struct walk *walk, int table, enum kind kind);
// To be called on going into a table. Gives the slot of its spellings, or 0 if it has none.
static inline int walk_open_spellings(struct walk *walk, int table, enum kind kind) {
  return walk->has_spellings ? walk_push_spellings(walk, table, kind) : 0;
}
static inline void walk_close_spellings(struct walk *walk, int spellings) {
  if (spellings) lua_settop(walk->lua, spellings - 1);
  walk->spelling = 0;
}
// To be called before each value of a table that has spellings.
void walk_spell_member(struct walk *walk, int spellings, struct span key);
void walk_spell_element(struct walk *walk, int spellings, int index);
// False if the number at the slot has no spelling, or has been changed since it was read.
bool walk_spelling_of(struct walk *walk, int slot, struct span *text);

// These three return false.
bool walk_fail(struct walk *walk, const char *fault);
// The fault lies under this element or member of the table at stack slot `table`.
bool walk_blame_element(struct walk *walk, int table, int index);
bool walk_blame_member(struct walk *walk, int table, const struct member *member);
