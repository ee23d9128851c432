// Numbers as JSON spells them. Any thread.
#pragma once

#include "value/packed.h"

enum numeral_spelling {
  NUMERAL_KEEP_LONG, // only a number with more digits than a double is sure to hold keeps its spelling
  NUMERAL_KEEP_ALL,
};

// What numeral_pack may write beyond the numeral's own size.
enum { NUMERAL_MOST_EXTRA_BYTES = 1 + sizeof(double) + PACKED_MOST_SIZE_BYTES };

// The size of the longest JSON number that the text starts with, or 0.
size_t numeral_size(struct span text);
// Whether a JSON number has more digits than a double is sure to hold.
bool numeral_is_long(struct span numeral);
// As numeral_pack with NUMERAL_KEEP_LONG, but quicker. Eight bytes after the numeral's start must be readable.
char *numeral_pack_padded(char *to, struct span numeral);
// Packs a JSON number, and returns the end. NULL if it is too large for a double.
char *numeral_pack(char *to, struct span numeral, enum numeral_spelling spelling);
