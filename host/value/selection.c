#include "value/selection.h"

#include <lauxlib.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/memory.h"
#include "value/json_scan.h"
#include "value/pattern.h"

enum { ARGUMENT_WHERE = 1, ARGUMENT_PATHS, ARGUMENT_MATCHERS };

struct selection {
  atomic_int more_references; // than the first
  uint64_t id;
  struct fields fields;
  struct filter filter;
  struct projection tested; // the fields that the filter reads
  struct projection kept;
  bool keeps_all;
};

// If scanning declines more than one text in five, it is not worth its time, and it rests for a while.
enum { DEBT_OF_DECLINING = 4, MOST_DEBT = 64, RESTING_TEXTS = 2048 };

struct scanners {
  struct json_scanner tested;
  struct json_scanner kept;
  struct json_whole_scanner whole;
  int32_t debt;    // rises with each text that is declined
  int32_t resting; // how many more are declined unread
};

struct selection *selection_retain(struct selection *selection) {
  if (selection) atomic_fetch_add(&selection->more_references, 1);
  return selection;
}

void selection_release(struct selection *selection) {
  if (!selection || atomic_fetch_sub(&selection->more_references, 1) > 0) return;
  fields_free(&selection->fields);
  free((void *)selection->filter.tests);
  projection_free(&selection->tested);
  projection_free(&selection->kept);
  free(selection);
}

uint64_t selection_id(const struct selection *selection) {
  return selection ? selection->id : 0;
}

static inline struct fields *fields_for(const struct selection *selection, struct selector *selector) {
  if (selector->selection_id != selection->id) {
    if (!selector->fields) selector->fields = memory_new(sizeof *selector->fields);
    *selector->fields = selection->fields;
    selector->selection_id = selection->id;
    if (selector->scanners) selector->scanners->tested = selector->scanners->kept = (struct json_scanner){0};
  }
  return selector->fields;
}

struct filter selection_filter_for(const struct selection *selection, struct fields *fields) {
  struct test *tests = memory_new((selection->filter.count + 1) * sizeof *tests);
  for (size_t number = 0; number < selection->filter.count; number++) {
    tests[number] = selection->filter.tests[number];
    tests[number].field = fields_adopt(fields, &selection->fields, tests[number].field);
    if (tests[number].field != FIELD_NONE) continue;
    free(tests);
    return (struct filter){0};
  }
  return (struct filter){tests, selection->filter.count};
}

static bool selection_passes(const struct selection *selection, struct selector *selector, struct span packed) {
  fields_look_at(fields_for(selection, selector), packed);
  return filter_passes(selection->filter, selector->fields);
}

static bool read_fields(struct fields *fields, const struct event_access *access, void *event) {
  for (int field = 0; field < fields->count; field++) {
    const struct field_path *path = &fields->paths[field];
    if (path->parent != FIELD_NONE || path->dotted.data) return false;
    if (!access->read(event, path->name, &fields->values[field])) return false;
  }
  fields->known = UINT64_MAX;
  return true;
}

static bool passes(const struct selection *selection, struct selector *selector, const struct event_access *access,
                   void *event) {
  if (access->read && read_fields(fields_for(selection, selector), access, event)) {
    return filter_passes(selection->filter, selector->fields);
  }
  selector->tested.size = 0;
  access->pack(event, &selection->tested, &selector->tested);
  return selection_passes(selection, selector, (struct span){selector->tested.data, selector->tested.size});
}

bool selection_apply(const struct selection *selection, struct selector *selector, const struct event_access *access,
                     void *event, struct bytes *out) {
  if (selection && selection->filter.count > 0 && !passes(selection, selector, access, event)) {
    bytes_append(out, &(char){PACKED_NIL}, 1);
    return false;
  }
  access->pack(event, selection && !selection->keeps_all ? &selection->kept : NULL, out);
  return true;
}

static bool scan(const struct selection *selection, struct selector *selector, struct span text, struct bytes *out,
                 struct scanned *scanned) {
  struct scanners *scanners = selector->scanners;
  bool keeps_all = !selection || selection->keeps_all;
  size_t start = out->size;
  *scanned = (struct scanned){.is_wanted = true};
  // Packing all of an event takes hardly longer than checking it, so it is tested afterwards.
  if (keeps_all && !json_scan_whole(&scanners->whole, text, out, &scanned->is_canonical)) return false;
  if (!selection) return true;
  fields_for(selection, selector);
  if (selection->filter.count > 0) {
    selector->tested.size = 0;
    if (!keeps_all && !json_scan(&scanners->tested, &selection->tested, text, &selector->tested)) return false;
    struct span tested = keeps_all ? (struct span){out->data + start, out->size - start}
                                   : (struct span){selector->tested.data, selector->tested.size};
    scanned->is_wanted = selection_passes(selection, selector, tested);
  }
  if (scanned->is_wanted) return keeps_all || json_scan(&scanners->kept, &selection->kept, text, out);
  out->size = start;
  bytes_append(out, &(char){PACKED_NIL}, 1);
  return true;
}

bool selection_scan(const struct selection *selection, struct selector *selector, struct span text, struct bytes *out,
                    struct scanned *scanned) {
  if (!selector->scanners) selector->scanners = memory_new(sizeof *selector->scanners);
  struct scanners *scanners = selector->scanners;
  if (scanners->resting > 0) {
    scanners->resting--;
    return false;
  }
  bool is_scanned = scan(selection, selector, text, out, scanned);
  scanners->debt += is_scanned ? -(scanners->debt > 0) : DEBT_OF_DECLINING;
  if (scanners->debt > MOST_DEBT) {
    scanners->debt = 0;
    scanners->resting = RESTING_TEXTS;
  }
  return is_scanned;
}

static void copy_packed(void *event, const struct projection *projection, struct bytes *out) {
  const struct span *packed = event;
  if (projection) {
    projection_copy(projection, *packed, out);
  } else {
    bytes_append(out, packed->data, packed->size);
  }
}

const struct event_access PACKED_ACCESS = {.pack = copy_packed};

void selector_free(struct selector *selector) {
  free(selector->fields);
  if (selector->scanners) keys_free(&selector->scanners->whole.keys);
  free(selector->scanners);
  bytes_free(&selector->tested);
  *selector = (struct selector){0};
}

static struct span string_at(lua_State *lua, int index) {
  struct span text;
  text.data = luaL_checklstring(lua, index, &text.size);
  return text;
}

// The tests and their strings go in one block.
static struct filter copy_tests(const struct pattern_compiler *compiler) {
  const struct test *given = (const struct test *)compiler->tests.data;
  size_t count = pattern_test_count(compiler);
  size_t size = compiler->tests.size + 1;
  for (size_t number = 0; number < count; number++) {
    if (given[number].value.kind == SCALAR_STRING) size += given[number].value.text.size;
  }
  struct test *tests = memory_new(size);
  char *text = (char *)(tests + count);
  for (size_t number = 0; number < count; number++) {
    tests[number] = given[number];
    text = test_set_value(&tests[number], &given[number].value, text);
  }
  return (struct filter){tests, count};
}

// Gives whether the filter decides the pattern alone.
static bool compile_where(lua_State *lua, struct selection *selection) {
  if (!lua_istable(lua, ARGUMENT_WHERE) || pattern_metatable_at(lua, ARGUMENT_WHERE)) {
    return lua_isnil(lua, ARGUMENT_WHERE);
  }
  struct pattern_compiler compiler = {0};
  pattern_learn_matchers(&compiler, lua, ARGUMENT_MATCHERS, 1);
  bool is_decided = true;
  for (lua_pushnil(lua); lua_next(lua, ARGUMENT_WHERE); lua_pop(lua, 1)) {
    int32_t before = pattern_test_count(&compiler);
    is_decided &= pattern_add_field(&compiler, &selection->fields, lua);
    if (pattern_test_count(&compiler) > before) projection_add(&selection->tested, string_at(lua, -2));
  }
  selection->filter = copy_tests(&compiler);
  bytes_free(&compiler.tests);
  return is_decided;
}

int selection_compile(lua_State *lua) {
  static atomic_uint_fast64_t last_id;
  struct selection *selection = memory_new(sizeof *selection);
  selection->id = atomic_fetch_add(&last_id, 1) + 1;
  bool is_decided = compile_where(lua, selection);
  selection->keeps_all = !is_decided || lua_isnil(lua, ARGUMENT_PATHS);
  for (int number = 1; number <= (int)lua_objlen(lua, ARGUMENT_PATHS); number++, lua_pop(lua, 1)) {
    lua_rawgeti(lua, ARGUMENT_PATHS, number);
    projection_add(&selection->kept, string_at(lua, -1));
  }
  lua_pushlightuserdata(lua, selection);
  lua_pushboolean(lua, is_decided);
  return 2;
}

int selection_project(lua_State *lua) {
  const struct selection *selection = *(struct selection *const *)lua_topointer(lua, 1);
  struct span packed = string_at(lua, 2);
  // Lua's own memory, which is not lost if making the string raises.
  struct bytes out = {.capacity = packed.size};
  out.data = lua_newuserdata(lua, out.capacity);
  projection_copy(&selection->kept, packed, &out);
  lua_pushlstring(lua, out.data, out.size);
  return 1;
}
