// The memory limit, over the heaps of the whole process.
//
// LuaJIT cannot collect when an allocation fails, so the limit is soft: a heap that passes it has its handler
// interrupted, to collect and then be judged. Only one kind of block is refused on the spot: one that is more than half
// of the limit by itself, and that no collection could make room for. So eddy's own code, which clears up after a
// failure with smaller blocks, never fails halfway. Outside a handler nothing is refused, as nobody could be told.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "cell/budget_ffi.h"

// One heap's share. A zeroed one is empty.
struct account {
  size_t used;
  ptrdiff_t credit; // how much more may be allocated before the next report
  size_t reported;
  size_t collected; // what was left after the last review
  size_t review_at;
  size_t when_passed; // the least that it has held since all heaps together passed the limit; else 0
  bool is_blamed;     // by a review since then
  bool grants_all;
};

// Before any cell starts. The allocator calls `callback`, on a cell's turn, when its handler is due for a review.
void budget_on_excess(void (*callback)(void));
// For when `used` has grown by `growth` and that has used up the credit. Returns false, and takes that back, to refuse
// it.
bool budget_report(struct account *account, size_t growth);
// The account that budget_review is about, on this thread.
void budget_select(struct account *account);
// If the limit is still passed once the selected account has allocated this much, that asks for another review.
void budget_review_after(int bytes);
