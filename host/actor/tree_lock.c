// Waiting for the tree's lock, when `tree_lock` finds it taken.
#include <time.h>

#include "actor/actor.h"

enum { SPINS_BEFORE_A_PAUSE = 1000, PAUSE_NS = 20000 };

// A holder that is not done soon is searching the tree or is off its processor, so the waiter then sleeps between
// tries.
void tree_wait_for_lock(struct tree *tree) {
  for (int spins = 0; atomic_load_explicit(&tree->is_locked, memory_order_relaxed) ||
                      atomic_exchange_explicit(&tree->is_locked, true, memory_order_acquire);) {
    if (spins < SPINS_BEFORE_A_PAUSE) {
      spins++;
    } else {
      nanosleep(&(struct timespec){0, PAUSE_NS}, NULL);
    }
  }
}
