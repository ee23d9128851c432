// Writes a packed value as JSON text without building it. It takes the usual values only, and gives the text that
// json_write would. Every other value, and every error, is left to that. Any thread.
#pragma once

#include "base/bytes.h"
#include "value/packed.h"

enum {
  // No packed byte grows more than the one of an empty key whose value is null.
  PACKED_JSON_MOST_GROWTH = sizeof "\"\":null,",
  // This many bytes after the packed values must be readable, and this many more than the text may be written.
  PACKED_JSON_PADDING = 16,
};

struct field_names;

// Takes an object's members from the front of its layout and its values, up to the first that is among `names`. Writes
// each with a comma after it. Returns the end, or NULL if one is not taken. The room must be there.
char *packed_json_put_members(char *to, struct span *layout, struct span *values, const struct field_names *names);
// Appends each of a run of sound values as a line, up to one that it does not take. Gives how many it has written.
int32_t packed_json_write_lines(struct span packed, struct bytes *out);
