#include "window/wide_integers.h"

#include <math.h>

enum { SIGNS = 2 };

void wide_integers_add(struct wide_integers *wide, const struct scalar *number) {
  word_table_add(&wide->by_sign[number->number < 0], (uint64_t)((__int128)number->number + number->residue), 1);
}

void wide_integers_merge(struct wide_integers *wide, const struct wide_integers *others, int sign) {
  for (int side = 0; side < SIGNS; side++) {
    if (others->by_sign[side].size == 0) continue;
    word_table_merge(&wide->by_sign[side], &others->by_sign[side], sign);
    word_table_fit(&wide->by_sign[side], 0);
  }
}

// Counts the integers on one side of `nearest`, from the farthest inwards, and gives the residue at which they reach
// `rank`. 0 if they are too few.
static int32_t residue_from_edge(const struct word_table *integers, double nearest, int direction, int64_t rank) {
  __int128 middle = (__int128)nearest;
  int32_t edge = (int32_t)((nextafter(nearest, direction * (double)INFINITY) - nearest) / 2);
  // One that lies halfway may belong to the next double.
  if ((double)(middle + edge) != nearest) edge -= direction;
  for (int32_t residue = edge; residue != 0; residue -= direction) {
    if (middle + residue <= UINT64_MAX) rank -= word_table_get(integers, (uint64_t)(middle + residue));
    if (rank <= 0) return residue;
  }
  return 0;
}

int32_t wide_integers_residue_at(const struct wide_integers *wide, double nearest, int64_t count, int64_t rank) {
  const struct word_table *integers = &wide->by_sign[nearest < 0];
  if (integers->size == 0 || fabs(nearest) < 0x1p53 || nearest < -0x1p63 || nearest > 0x1p64) return 0;
  int32_t below = residue_from_edge(integers, nearest, -1, rank);
  return below != 0 ? below : residue_from_edge(integers, nearest, 1, count + 1 - rank);
}

void wide_integers_free(struct wide_integers *wide) {
  for (int side = 0; side < SIGNS; side++) {
    word_table_free(&wide->by_sign[side]);
  }
}

void wide_integers_save(const struct wide_integers *wide, struct bytes *out) {
  for (int side = 0; side < SIGNS; side++) {
    word_table_save(&wide->by_sign[side], out);
  }
}

bool wide_integers_load(struct wide_integers *wide, struct span *rest) {
  return word_table_load(&wide->by_sign[0], rest) && word_table_load(&wide->by_sign[1], rest);
}
