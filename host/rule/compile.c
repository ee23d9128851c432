#include "rule/compile.h"

#include <math.h>

#include "cell/heap.h"
#include "value/nil_field.h"

// A seq is walked by recursion over its members, so their number is limited too.
enum { MOST_DEPTH = 100, MOST_MEMBERS = 10000, SLOTS_PER_LEVEL = 8 };

struct compiling {
  struct compiler *compiler;
  struct fields *fields;
  lua_State *lua;
  int notes; // a slot of the stack
};

static int32_t member_count(const struct compiler *compiler) {
  return (int32_t)(compiler->members.size / sizeof(struct member_state));
}

static struct member_state *member_at(const struct compiler *compiler, int32_t at) {
  return (struct member_state *)compiler->members.data + at;
}

static void push_note(struct compiling *self, int32_t at) {
  lua_State *lua = self->lua;
  if (lua_isnil(lua, self->notes)) {
    lua_newtable(lua);
    lua_replace(lua, self->notes);
  }
  lua_rawgeti(lua, self->notes, at);
  if (!lua_isnil(lua, -1)) return;
  lua_pop(lua, 1);
  lua_newtable(lua);
  lua_pushvalue(lua, -1);
  lua_rawseti(lua, self->notes, at);
}

// Leaves the name and the expectation that are on top to Lua.
static void leave_to_lua(struct compiling *self, int32_t at) {
  member_at(self->compiler, at)->asks_lua = true;
  push_note(self, at);
  for (int part = -3; part < -1; part++) {
    lua_pushvalue(self->lua, part);
    lua_rawseti(self->lua, -2, (int)lua_objlen(self->lua, -2) + 1);
  }
  lua_pop(self->lua, 1);
}

static bool fail(struct compiling *self, const char *fault) {
  self->compiler->fault = fault;
  return false;
}

// The pattern is on top.
static bool add_pattern(struct compiling *self, int32_t at, const void *metatable) {
  lua_State *lua = self->lua;
  int type = lua_type(lua, -1);
  // Lua raises for a field that is nil.
  if (type == LUA_TFUNCTION ||
      (type == LUA_TTABLE && (metatable == self->compiler->patterns.matcher_metatable || nil_field_exists(lua, -1)))) {
    lua_pushboolean(lua, true);
    lua_pushvalue(lua, -2);
    leave_to_lua(self, at);
    lua_pop(lua, 2);
    return true;
  }
  if (type != LUA_TTABLE) return fail(self, "a member must be a pattern or a group; got %s");
  for (lua_pushnil(lua); lua_next(lua, -2); lua_pop(lua, 1)) {
    if (!pattern_add_field(&self->compiler->patterns, self->fields, lua)) leave_to_lua(self, at);
  }
  member_at(self->compiler, at)->test_count =
      pattern_test_count(&self->compiler->patterns) - member_at(self->compiler, at)->first_test;
  return true;
}

static bool has_option(lua_State *lua, const char *name) {
  lua_getfield(lua, -1, name);
  bool is_set = lua_toboolean(lua, -1);
  lua_pop(lua, 1);
  return is_set;
}

static double number_option(lua_State *lua, const char *name) {
  lua_getfield(lua, -1, name);
  double number = lua_tonumber(lua, -1);
  lua_pop(lua, 1);
  return number;
}

// What cep.on or cep.no made is on top.
static bool add_leaf(struct compiling *self, int32_t at) {
  lua_State *lua = self->lua;
  struct member_state *member = member_at(self->compiler, at);
  member->kind = (uint8_t)number_option(lua, "kind");
  member->least = number_option(lua, "least");
  member->most = number_option(lua, "most");
  member->tally = member->kind == MEMBER_QUIET ? NAN : 0;
  member->mode = has_option(lua, "paused") ? MEMBER_PAUSED : MEMBER_ACTIVE;
  member->is_optional = has_option(lua, "optional");
  member->is_control = has_option(lua, "is_control");
  member->is_named = has_option(lua, "id");
  member->has_probe = has_option(lua, "probe");
  member->asks_lua = has_option(lua, "where");
  if (member->is_control || member->is_named || member->has_probe || member->asks_lua) {
    push_note(self, at);
    lua_pushvalue(lua, -2);
    lua_setfield(lua, -2, "leaf");
    lua_pop(lua, 1);
  }
  lua_getfield(lua, -1, "pattern");
  if (!add_pattern(self, at, pattern_metatable_at(lua, -1))) return false;
  lua_pop(lua, 1);
  return true;
}

static bool add_member(struct compiling *self, int depth);

static bool add_group(struct compiling *self, int32_t at, int depth) {
  lua_State *lua = self->lua;
  lua_rawgeti(lua, -1, 1);
  member_at(self->compiler, at)->kind = (uint8_t)lua_tointeger(lua, -1);
  lua_rawgeti(lua, -2, 2);
  for (int number = 1, count = (int)lua_objlen(lua, -1); number <= count; number++, lua_pop(lua, 1)) {
    lua_rawgeti(lua, -1, number);
    if (!add_member(self, depth + 1)) return false;
  }
  lua_pop(lua, 2);
  return true;
}

// The member is on top.
static bool add_member(struct compiling *self, int depth) {
  struct compiler *compiler = self->compiler;
  int32_t at = member_count(compiler);
  if (depth > MOST_DEPTH || !lua_checkstack(self->lua, SLOTS_PER_LEVEL)) {
    return fail(self, "a group may not contain itself or nest more than 100 deep");
  }
  if (at == MOST_MEMBERS) return fail(self, "a wait may have no more than 10,000 members");
  *(struct member_state *)bytes_room(&compiler->members, sizeof(struct member_state)) = (struct member_state){
      .first_test = pattern_test_count(&compiler->patterns),
      .cursor = at + 1,
      .targets = {MEMBER_NONE, MEMBER_NONE, MEMBER_NONE},
      .least = 1,
      .most = 1,
  };
  compiler->members.size += sizeof(struct member_state);
  const void *metatable = pattern_metatable_at(self->lua, -1);
  bool is_sound = metatable == compiler->group_metatable  ? add_group(self, at, depth)
                  : metatable == compiler->leaf_metatable ? add_leaf(self, at)
                                                          : add_pattern(self, at, metatable);
  member_at(compiler, at)->after = member_count(compiler);
  return is_sound;
}

static struct wait *put_together(const struct compiler *compiler) {
  const struct test *tests = (struct test *)compiler->patterns.tests.data;
  size_t size = sizeof(struct wait) + compiler->members.size + compiler->patterns.tests.size;
  for (int32_t number = 0; number < pattern_test_count(&compiler->patterns); number++) {
    if (tests[number].value.kind == SCALAR_STRING) size += tests[number].value.text.size;
  }
  struct wait *wait = heap_block_new(size);
  *wait = (struct wait){
      .size = size, .count = member_count(compiler), .test_count = pattern_test_count(&compiler->patterns)};
  wait->tests = (struct test *)(wait->members + wait->count);
  for (int32_t at = 0; at < wait->count; at++) {
    wait->members[at] = *member_at(compiler, at);
    wait->runs_in_lua |= wait->members[at].asks_lua || wait->members[at].has_probe;
  }
  char *text = (char *)(wait->tests + pattern_test_count(&compiler->patterns));
  for (int32_t number = 0; number < pattern_test_count(&compiler->patterns); number++) {
    wait->tests[number] = tests[number];
    text = test_set_value(&wait->tests[number], &tests[number].value, text);
  }
  return wait;
}

struct wait *compile_wait(struct compiler *compiler, struct fields *fields, lua_State *lua, int index) {
  compiler->members.size = compiler->patterns.tests.size = 0;
  lua_pushnil(lua);
  struct compiling self = {compiler, fields, lua, lua_gettop(lua)};
  lua_pushvalue(lua, index);
  if (!add_member(&self, 1)) return NULL;
  lua_pop(lua, 1);
  return put_together(compiler);
}

void compiler_free(struct compiler *compiler) {
  bytes_free(&compiler->members);
  bytes_free(&compiler->patterns.tests);
}
