// Writes Lua values as JSON text. For the functions of native.h.
#pragma once

#include "value/json_text.h"
#include "value/walk.h"

// Appends the value at a slot of the stack to the walk's output. False leaves a fault in the walk.
bool json_write(struct walk *walk, int slot, bool is_pretty, enum json_strictness strictness);
