// Tells what is wrong with a text that the parser refused, and where, which the parser does not. Any thread.
#pragma once

#include "value/json_text.h"

enum { JSON_MOST_FAULT_BYTES = 160 };

// Writes a sentence such as "not valid JSON: expected ':' but found '=' at column 7". It names a line too if the text
// has several, counting from `first_line`.
void json_describe_fault(struct span text, enum json_strictness strictness, uint64_t first_line,
                         char message[JSON_MOST_FAULT_BYTES]);
