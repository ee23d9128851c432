// Bytes that may not be UTF-8.
#pragma once

#include "base/bytes.h"
#include "value/packed.h"
#include "value/readable_ffi.h"

// The size of the character that a text starts with, or 0 if it is not UTF-8. The text may not be empty.
size_t readable_character_size(struct span text);
// Replaces the contents of `to` by the text, with U+FFFD for each broken character, and gives those contents.
struct span readable_repair(struct bytes *to, struct span text);
