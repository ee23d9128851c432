// Counts the 64-bit integers that no double is equal to. A quantile finds its rank among the nearest doubles, and then
// asks here which of the integers that round to that double is meant. A zeroed one is empty.
#pragma once

#include "value/scalar.h"
#include "window/word_table.h"

struct wide_integers {
  struct word_table by_sign[2]; // the positive and the negative, each by its low 64 bits
};

static inline uint32_t wide_integers_size(const struct wide_integers *wide) {
  return wide->by_sign[0].size + wide->by_sign[1].size;
}

// The number must have a residue.
void wide_integers_add(struct wide_integers *wide, const struct scalar *number);
// With a sign of -1 it takes the others out again.
void wide_integers_merge(struct wide_integers *wide, const struct wide_integers *others, int sign);
// Of `count` numbers that all round to `nearest`, the residue of the one at `rank`, from 1.
int32_t wide_integers_residue_at(const struct wide_integers *wide, double nearest, int64_t count, int64_t rank);
void wide_integers_free(struct wide_integers *wide);
void wide_integers_save(const struct wide_integers *wide, struct bytes *out);
bool wide_integers_load(struct wide_integers *wide, struct span *rest);
