// Applies a selection to an event that has been parsed, and packs no more of it than is needed.
#pragma once

#include <lua.h>

#include "value/filter.h"
#include "value/projection.h"
#include "value/selection_ffi.h"

// What a selection asks of an event that has been parsed.
struct event_access {
  // Appends its packed form, whole if `projection` is NULL.
  void (*pack)(void *event, const struct projection *projection, struct bytes *out);
  // Optional. Gives the value of its own field of that name, or false if that takes packing.
  bool (*read)(void *event, struct span name, struct scalar *value);
};

// One thread's memory for applying selections. A zeroed one is ready.
struct selector {
  uint64_t selection_id; // whose paths `fields` has
  struct fields *fields;
  struct bytes tested;
  struct scanners *scanners;
};

struct scanned {
  bool is_wanted;
  bool is_canonical; // the event is packed whole, and its text is canonical (json_scan.h)
};

// Appends what the selection keeps of the event. If it rules the event out, appends a nil and gives false.
bool selection_apply(const struct selection *selection, struct selector *selector, const struct event_access *access,
                     void *event, struct bytes *out);
// As selection_apply, for JSON text as json_scan wants it. False appends nothing, and the text must then be parsed.
bool selection_scan(const struct selection *selection, struct selector *selector, struct span text, struct bytes *out,
                    struct scanned *scanned);
// Gives its tests, made to read through `fields`, so that they share that with other readers. The caller frees them,
// and keeps the selection for as long. They are NULL if there is no room.
struct filter selection_filter_for(const struct selection *selection, struct fields *fields);
// For an event that is a `struct span` of packed bytes.
extern const struct event_access PACKED_ACCESS;
void selector_free(struct selector *selector);

// No two selections of a process have the same. That of NULL is 0.
uint64_t selection_id(const struct selection *selection);

// A function of native.h. (where, paths, matchers) gives a selection, and whether it decides `where` alone. If not, it
// keeps whole events. Either of the first two may be nil, and the third is as pattern_learn_matchers wants it.
int selection_compile(lua_State *lua);
// A function of native.h. (selection, packed) gives what the selection keeps of an event that it does not rule out.
int selection_project(lua_State *lua);
