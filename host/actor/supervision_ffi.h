// These are for the actor's own cell, and `ref` must have a slot.

// It stops once it has handled what is queued. Later messages are refused, or by key are kept for its next life.
void supervision_stop(struct actor_registry *registry, const struct actor_ref *ref);
// False if it had been killed already. The caller empties the mailbox.
bool supervision_kill(struct actor_registry *registry, const struct actor_ref *ref);
// Takes effect after the turn in progress, unless it is ending.
void supervision_restart(struct actor_registry *registry, const struct actor_ref *ref);

enum actor_ending {
  ENDING_RESTARTED = 1,
  ENDING_RENEWED = 2, // it ended, and a message for its key starts it again in the same slot
  ENDING_GONE = 4,    // `ref` has lost its slot
  // With ENDING_GONE:
  ENDING_KNOWN_ELSEWHERE = 8, // another cell has found it in the tree
  ENDING_LAST_CHILD = 16,     // its parent, which is in the registry's `found`, was waiting for this
  ENDING_OWN_THREAD = 32,
};

// Ends a turn for STEP_FINISH, and gives a set of `actor_ending`. `remember` keeps its path for a while.
int32_t supervision_finish(struct actor_registry *registry, struct actor_ref *ref, bool remember);

struct supervisor {
  int32_t behaviour; // whose declaration applies, unless `policy` has a strategy; 0 if there is no supervisor
  bool is_inherited;
  struct restart_policy policy;
};

// The nearest supervisor: the actor's own, else its parent's, and so on.
void supervision_find(struct actor_registry *registry, const struct actor_ref *ref, struct supervisor *found);
// Counts a restart and gives its delay, which doubles with each in the policy's window; below 0 if it is one too many.
double supervision_count_restart(struct actor_registry *registry, const struct actor_ref *ref,
                                 const struct restart_policy *policy, double now_ms);
