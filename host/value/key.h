// A key of several fields is one string: the JSON array of their values, such as ["web",42]. A string that equals an
// integer is written as the integer. A cluster places keys by this text, so it must never change.
#pragma once

#include "base/bytes.h"
#include "value/scalar.h"

#include "value/key_ffi.h"

// Adds one value to `key`, which is empty before the first and is a whole key after each.
// False if the value is no string, finite number or boolean.
bool key_add_part(struct bytes *key, const struct scalar *part);
