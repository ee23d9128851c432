// What the inspector and a trace ask about an instance.
#include <math.h>
#include <stdio.h>

#include "rule/handle.h"

// Pushes the value, and true if that is the digits of a 64-bit integer.
static int push_scalar(lua_State *lua, const struct scalar *value) {
  double size = value->kind == SCALAR_NUMBER ? fabs(value->number) : 0;
  bool is_wide =
      size >= 0x1p53 && (value->residue != 0 || (size > 0x1p53 && size < 0x1p64 && value->number >= -0x1p63));
  if (is_wide) {
    char digits[sizeof "-18446744073709551615"];
    (void)snprintf(digits, sizeof digits, "%.0Lf", (long double)value->number + value->residue);
    lua_pushstring(lua, digits);
  } else if (value->kind == SCALAR_STRING) {
    lua_pushlstring(lua, value->text.data, value->text.size);
  } else if (value->kind == SCALAR_NUMBER) {
    lua_pushnumber(lua, value->number);
  } else if (value->kind == SCALAR_MISSING) {
    lua_pushnil(lua);
  } else {
    lua_pushboolean(lua, value->kind == SCALAR_TRUE);
  }
  lua_pushboolean(lua, is_wide);
  return 2;
}

int handle_push_key(lua_State *lua, const struct scalar *key) {
  struct scalar integer;
  return push_scalar(lua, scalar_canonical(key, &integer));
}

int handle_key_of(lua_State *lua) {
  return handle_push_key(lua, &instance_of(lua)->key_state->key);
}

// Returns how many of the filter's fields do not pass, and sets `first` to the first of their tests.
static size_t count_failures(struct filter filter, struct fields *fields, struct filter *first) {
  size_t failures = 0;
  for (size_t from = 0, to = 1; from < filter.count; from = to++) {
    while (to < filter.count && filter.tests[to].kind == TEST_OR_EQUAL) {
      to++;
    }
    struct filter choices = {filter.tests + from, to - from};
    if (!filter_passes(choices, fields) && failures++ == 0) *first = choices;
  }
  return failures;
}

static void push_path(lua_State *lua, const struct fields *fields, int field) {
  bool is_nested = fields->paths[field].parent != FIELD_NONE;
  if (is_nested) push_path(lua, fields, fields->paths[field].parent);
  lua_pushstring(lua, is_nested ? "." : "");
  lua_pushlstring(lua, fields->paths[field].name.data, fields->paths[field].name.size);
  lua_concat(lua, 2 + is_nested);
}

int handle_explain(lua_State *lua) {
  static const char *const relations[] = {[TEST_EQUAL] = "",      [TEST_NE] = "other than ", [TEST_LT] = "less than ",
                                          [TEST_LE] = "at most ", [TEST_GT] = "more than ",  [TEST_GE] = "at least "};
  const struct wait *wait = instance_of(lua)->wait;
  struct fields *fields = &engine_of(lua)->fields;
  struct filter nearest = {0};
  size_t fewest = SIZE_MAX;
  for (const struct member_state *member = wait->members; member < wait->members + wait->count; member++) {
    struct filter failed = {0};
    size_t failures = member->is_acting ? count_failures(wait_filter(wait, member), fields, &failed) : 0;
    if (failures == 0 || failures >= fewest) continue;
    fewest = failures;
    nearest = failed;
  }
  if (nearest.count == 0) return 0;
  push_path(lua, fields, nearest.tests->field);
  lua_pushstring(lua, relations[nearest.tests->kind]);
  luaL_checkstack(lua, 2 * (int)nearest.count, NULL);
  for (size_t number = 0; number < nearest.count; number++) {
    push_scalar(lua, &nearest.tests[number].value);
  }
  return 2 + 2 * (int)nearest.count;
}
