// Makes a wait of the tables that `run` has built. It keeps none of them.
#pragma once

#include <lua.h>

#include "rule/wait.h"
#include "value/pattern.h"

// A zeroed one is ready once its addresses are set. Those are of values that live as long as the Lua state.
struct compiler {
  const void *group_metatable;
  const void *leaf_metatable;
  struct bytes members;
  struct pattern_compiler patterns;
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
