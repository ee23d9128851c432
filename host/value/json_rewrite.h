// Rewrites JSON that simdjson would refuse or read inexactly as JSON that it reads well. This is the rare, slow way.
// Any thread.
#pragma once

#include "base/bytes.h"
#include "value/json_text.h"

// A zeroed one is ready.
struct json_rewrite {
  struct bytes text;     // in which each number is replaced by its index in `numerals`
  struct bytes numerals; // a struct span each, in the original or in `repaired`
  struct bytes repaired;
  enum json_outcome outcome; // if the text then parses
};

// False if the text is nested too deep, or has a number that is too large for a double.
bool json_rewrite_text(struct json_rewrite *rewrite, struct span text, enum json_strictness strictness);
void json_rewrite_free(struct json_rewrite *rewrite);

// These two may also say yes for what is inside a string. The text needs JSON_PADDING.
bool json_may_have_long_number(struct span text);
bool json_may_have_negative_zero(struct span text);

// The size of NaN, Infinity or -Infinity at the start of the text, or 0.
size_t json_non_number_size(struct span text);
// The size of the escape that the text starts with. Sets `is_half` if that is half a surrogate pair.
size_t json_escape_size(struct span text, bool *is_half);
