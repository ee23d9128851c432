// Makes a wait of the tables that `run` has built. It keeps none of them.
#pragma once

#include <lua.h>

#include "rule/wait.h"

enum { COMPILE_PRESENT = TEST_EQUAL, COMPILE_ONE_OF = TEST_OR_EQUAL };

// A zeroed one is ready once its addresses are set. Those are of values that live as long as the Lua state.
struct compiler {
  const void *group_metatable;
  const void *leaf_metatable;
  const void *matcher_metatable;
  const void *matcher_tests[TEST_GE + 1]; // the function that marks each matcher, by test_kind or as above
  struct bytes members;
  struct bytes tests;
  const char *fault;
};

// For functions with the upvalues of value/native.h.
// Compiles the member at `index`, and pushes its notes, or nil if Lua need know nothing of it.
//
// The notes hold, by a member's number from 0, a list of what is left of its pattern (a name, or true for the whole
// event, and then an expectation) with its cep.on as `leaf`. They are for lua/eddy/rule/notes.lua.
// NULL if it is malformed: `fault` then says how, and the value at fault is on top of the stack.
struct wait *compile_wait(struct compiler *compiler, struct fields *fields, lua_State *lua, int index);
void compiler_free(struct compiler *compiler);
