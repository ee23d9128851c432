#include "value/pattern.h"

#include "value/native.h"
#include "value/nil_field.h"

enum { MOST_FIELD_DEPTH = 8, SLOTS_PER_LEVEL = 8 };
// Choices are tried one by one here, and looked up in Lua.
enum { MOST_CHOICES = 64 };
enum { MATCHER_PRESENT = TEST_EQUAL, MATCHER_ONE_OF = TEST_OR_EQUAL };

struct compiling {
  struct pattern_compiler *compiler;
  struct fields *fields;
  lua_State *lua;
};

const void *pattern_metatable_at(lua_State *lua, int index) {
  if (!lua_getmetatable(lua, index)) return NULL;
  const void *metatable = lua_topointer(lua, -1);
  lua_pop(lua, 1);
  return metatable;
}

void pattern_learn_matchers(struct pattern_compiler *compiler, lua_State *lua, int list, int first) {
  for (int number = 0; number <= 1 + TEST_GE; number++, lua_pop(lua, 1)) {
    lua_rawgeti(lua, list, first + number);
    *(number == 0 ? &compiler->matcher_metatable : &compiler->matcher_tests[number - 1]) = lua_topointer(lua, -1);
  }
}

// The stack API cannot tell one FFI type from another, so this asks as the codec does.
static bool read_integer(lua_State *lua, int index, struct scalar *value) {
  const void *bits = lua_topointer(lua, index);
  lua_pushvalue(lua, index);
  lua_getfield(lua, UPVALUE_HOOKS, "kind_of");
  lua_insert(lua, -2);
  lua_call(lua, 1, 1);
  const char *kind = lua_isstring(lua, -1) ? lua_tostring(lua, -1) : "";
  bool is_unsigned = strcmp(kind, "uint64") == 0;
  bool is_integer = is_unsigned || strcmp(kind, "int64") == 0;
  lua_pop(lua, 1);
  if (is_integer) *value = scalar_of_integer(*(const uint64_t *)bits, is_unsigned);
  return is_integer;
}

// A string's bytes stay Lua's until the caller copies them.
static bool add_test(struct compiling *self, enum test_kind kind, int field, int index) {
  struct test test = {.kind = kind, .field = field};
  int type = lua_type(self->lua, index);
  if (type == LUA_TSTRING) {
    test.value.kind = SCALAR_STRING;
    test.value.text.data = lua_tolstring(self->lua, index, &test.value.text.size);
  } else if (type == LUA_TNUMBER) {
    test.value = (struct scalar){.kind = SCALAR_NUMBER, .number = lua_tonumber(self->lua, index)};
  } else if (type == LUA_TBOOLEAN) {
    test.value.kind = lua_toboolean(self->lua, index) ? SCALAR_TRUE : SCALAR_FALSE;
  } else if (type != LUA_TYPE_CDATA || !read_integer(self->lua, index, &test.value)) {
    return false;
  }
  bytes_append(&self->compiler->tests, &test, sizeof test);
  return true;
}

// The operand of a one_of is on top: in `plain` a set of strings and numbers, and a list of the other choices.
static bool add_choices(struct compiling *self, int field) {
  lua_State *lua = self->lua;
  size_t before = self->compiler->tests.size;
  bool is_whole = true;
  for (int number = (int)lua_objlen(lua, -1); number > 0 && is_whole; number--, lua_pop(lua, 1)) {
    lua_rawgeti(lua, -1, number);
    is_whole = add_test(self, TEST_OR_EQUAL, field, -1);
  }
  lua_getfield(lua, -1, "plain");
  for (lua_pushnil(lua); lua_next(lua, -2); lua_pop(lua, 1)) {
    add_test(self, TEST_OR_EQUAL, field, -2);
  }
  lua_pop(lua, 1);
  size_t count = (self->compiler->tests.size - before) / sizeof(struct test);
  if (!is_whole || count == 0 || count > MOST_CHOICES) {
    self->compiler->tests.size = before;
    return false;
  }
  ((struct test *)(self->compiler->tests.data + before))->kind = TEST_EQUAL;
  return true;
}

static bool add_matcher(struct compiling *self, int field) {
  lua_State *lua = self->lua;
  lua_rawgeti(lua, -1, 1);
  const void *function = lua_topointer(lua, -1);
  lua_rawgeti(lua, -2, 2);
  int kind = TEST_GE;
  while (kind >= 0 && self->compiler->matcher_tests[kind] != function) {
    kind--;
  }
  bool is_whole = kind >= 0;
  if (kind == MATCHER_PRESENT) {
    struct test differs_from_missing = {.kind = TEST_NE, .field = field};
    bytes_append(&self->compiler->tests, &differs_from_missing, sizeof differs_from_missing);
  } else if (is_whole) {
    is_whole = kind == MATCHER_ONE_OF ? add_choices(self, field) : add_test(self, kind, field, -1);
  }
  lua_pop(lua, 2);
  return is_whole;
}

// A name with an empty step is just a name.
static bool is_dotted_path(struct span name) {
  return memchr(name.data, '.', name.size) && name.data[0] != '.' && name.data[name.size - 1] != '.' &&
         !memmem(name.data, name.size, "..", 2);
}

// A field's name and its expectation are on top. Gives whether the tests that it adds say all of it.
static bool add_field(struct compiling *self, int parent, int depth) {
  lua_State *lua = self->lua;
  if (lua_type(lua, -2) != LUA_TSTRING || depth > MOST_FIELD_DEPTH) return false;
  struct span name;
  name.data = lua_tolstring(lua, -2, &name.size);
  int field = (is_dotted_path(name) ? fields_path : fields_number)(self->fields, parent, name);
  if (field == FIELD_NONE) return false;
  if (lua_type(lua, -1) != LUA_TTABLE) return add_test(self, TEST_EQUAL, field, -1);
  if (!lua_checkstack(lua, SLOTS_PER_LEVEL)) return false;
  const void *metatable = pattern_metatable_at(lua, -1);
  if (metatable) return metatable == self->compiler->matcher_metatable && add_matcher(self, field);
  // Lua raises for it.
  if (nil_field_exists(lua, -1)) return false;
  int32_t before = pattern_test_count(self->compiler);
  bool is_whole = true;
  for (lua_pushnil(lua); lua_next(lua, -2); lua_pop(lua, 1)) {
    is_whole &= add_field(self, field, depth + 1);
  }
  return is_whole && pattern_test_count(self->compiler) > before;
}

bool pattern_add_field(struct pattern_compiler *compiler, struct fields *fields, lua_State *lua) {
  return add_field(&(struct compiling){compiler, fields, lua}, FIELD_NONE, 1);
}

int pattern_pop_path(lua_State *lua, struct fields *fields) {
  int field = FIELD_NONE;
  for (int step = 1; lua_istable(lua, -1) && step <= (int)lua_objlen(lua, -1); step++) {
    lua_rawgeti(lua, -1, step);
    struct span name;
    name.data = lua_tolstring(lua, -1, &name.size);
    field = fields_number(fields, field, name);
    lua_pop(lua, 1);
    if (field == FIELD_NONE) break;
  }
  lua_pop(lua, 1);
  return field;
}

static int pop_dotted_path(lua_State *lua, struct fields *fields) {
  struct span path = {0};
  if (lua_type(lua, -1) == LUA_TSTRING) path.data = lua_tolstring(lua, -1, &path.size);
  int field = path.data ? fields_as_key(fields, fields_path(fields, FIELD_NONE, path)) : FIELD_NONE;
  lua_pop(lua, 1);
  return field;
}

int pattern_pop_key(lua_State *lua, struct fields *fields) {
  int count = lua_istable(lua, -1) ? (int)lua_objlen(lua, -1) : 0;
  if (count == 0 || count > FIELDS_MOST_KEY_PARTS) return pop_dotted_path(lua, fields);
  int parts[FIELDS_MOST_KEY_PARTS];
  for (int number = 0; number < count; number++) {
    lua_rawgeti(lua, -1, number + 1);
    parts[number] = pop_dotted_path(lua, fields);
  }
  lua_pop(lua, 1);
  return fields_key(fields, parts, count);
}
