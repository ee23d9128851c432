// Writes a packed value as JSON text without building it. It takes the usual values only, and gives the text that
// json_write would. Every other value, and every error, is left to that. Any thread.
#pragma once

#include "base/bytes.h"
#include "value/packed.h"

// Appends each of a run of sound values as a line, up to one that it does not take. Gives how many it has written.
int32_t packed_json_write_lines(struct span packed, struct bytes *out);
