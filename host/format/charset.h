// Turns text in another encoding into UTF-8, by iconv. One thread at a time.
#pragma once

#include "base/bytes.h"
#include "value/packed.h"

struct charset;

bool charset_exists(const char *name);
// The name must exist. NULL, with errno set, if its module cannot be loaded now.
struct charset *charset_new(const char *name);
void charset_free(struct charset *charset);

// Moves `from` to the end of `to`, but for a last character that is not whole yet. What is not valid in the encoding
// becomes a byte that is not valid in UTF-8 either, so that the formats treat the two alike.
void charset_convert(struct charset *charset, struct bytes *from, bool is_final, struct bytes *to);
