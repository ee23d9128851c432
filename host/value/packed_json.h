// Writes a packed value as JSON text without building it. It takes the usual values only, and gives the text that
// json_write would. Every other value, and every error, is left to that. Any thread.
#pragma once

#include "base/bytes.h"
#include "value/packed.h"

// The value must be sound. False leaves `out` as it was.
bool packed_json_write(struct span packed, struct bytes *out);
