// Turns the fields of a Lua pattern (lua/eddy/value/pattern.lua) into the tests of filter.h. For functions with the
// upvalues of native.h.
#pragma once

#include <lua.h>

#include "base/bytes.h"
#include "value/filter.h"

// A zeroed one is ready after pattern_learn_matchers. The addresses are of values that live as long as the Lua state.
struct pattern_compiler {
  const void *matcher_metatable;
  const void *matcher_tests[TEST_GE + 1]; // the function that marks each matcher
  struct bytes tests;                     // a string in them is Lua's until test_set_value copies it
};

// From `first` on, the list at that place on the stack has the metatable of matchers, and then the functions of
// present, one_of, ne, lt, le, gt and ge.
void pattern_learn_matchers(struct pattern_compiler *compiler, lua_State *lua, int list, int first);

// A field's name and its expectation are on top of the stack, and stay there. Adds tests that every matching event
// passes, and gives whether every event that passes them matches.
bool pattern_add_field(struct pattern_compiler *compiler, struct fields *fields, lua_State *lua);

// Pops a list of names, or false, and gives the number of the field at that path, or FIELD_NONE.
int pattern_pop_path(lua_State *lua, struct fields *fields);

// Pops what a `key` or `time` option holds: a dotted path, or a list of them. Gives the number of the one field that
// has its value, or FIELD_NONE if Lua must work that out, as for a function.
int pattern_pop_key(lua_State *lua, struct fields *fields);

// NULL if the value has none.
const void *pattern_metatable_at(lua_State *lua, int index);

static inline int32_t pattern_test_count(const struct pattern_compiler *compiler) {
  return (int32_t)(compiler->tests.size / sizeof(struct test));
}
