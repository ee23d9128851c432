// Writes a packed value as JSON text without building it. It takes the usual values only, and gives the text that
// json_write would. Every other value, and every error, is left to that. Any thread.
#pragma once

#include "base/bytes.h"
#include "value/packed.h"

// No packed byte grows more than the one of an empty key whose value is null.
enum { PACKED_JSON_MOST_GROWTH = sizeof "\"\":null," };

// Writes the member's value at the front of `rest`, and moves past it. Returns the end, or NULL if it is not taken. It
// needs room for PACKED_JSON_MOST_GROWTH times the bytes of `rest`.
char *packed_json_put_member(char *to, struct span *rest);
// Appends each of a run of sound values as a line, up to one that it does not take. Gives how many it has written.
int32_t packed_json_write_lines(struct span packed, struct bytes *out);
