#include "actor/supervision.h"

#include <math.h>
#include <string.h>

#include "actor/actor.h"

enum { LONGEST_BACKOFF_MS = 30000 };

// An actor by key keeps messages for its next life, unless its parent is waiting for it to end.
static bool may_live_again(struct tree *tree, const struct actor *actor) {
  if (!(actor->traits & TRAIT_KEYED)) return false;
  tree_lock(tree);
  bool is_awaited = actor_at(tree, actor->parent)->marks & MARK_SEALED;
  tree_unlock(tree);
  return !is_awaited;
}

void supervision_stop(struct actor_registry *registry, const struct actor_ref *ref) {
  struct actor *actor = actor_at(registry->tree, ref->index);
  if (may_live_again(registry->tree, actor)) {
    mailbox_append(registry, actor, ENVELOPE_STOP, 0);
  } else {
    mailbox_mark(registry, ref, STATE_CLOSED, 0);
  }
}

bool supervision_kill(struct actor_registry *registry, const struct actor_ref *ref) {
  const struct actor *actor = actor_at(registry->tree, ref->index);
  if (!may_live_again(registry->tree, actor)) mailbox_mark(registry, ref, STATE_CLOSED, 0);
  if (actor->state & STATE_KILLED) return false;
  // Children that were only told to stop must now be killed, so the clearing starts over.
  mailbox_mark(registry, ref, STATE_KILLED, STATE_CLEARING | STATE_PAUSED);
  return true;
}

void supervision_restart(struct actor_registry *registry, const struct actor_ref *ref) {
  if (!(mailbox_state(registry, ref) & (STATE_CLEARING | STATE_KILLED)))
    mailbox_mark(registry, ref, STATE_RESTARTING, 0);
}

static int32_t begin_again(struct actor_registry *registry, struct actor *actor, enum actor_ending ending) {
  actor->state = (actor->state & ~(STATE_CLEARING | STATE_KILLED | STATE_RESTARTING)) | STATE_UNSTARTED;
  tree_unseal(registry->tree, actor);
  return ending;
}

int32_t supervision_finish(struct actor_registry *registry, struct actor_ref *ref, bool remember) {
  struct actor *actor = actor_at(registry->tree, ref->index);
  if ((actor->state & (STATE_RESTARTING | STATE_KILLED)) == STATE_RESTARTING) {
    return begin_again(registry, actor, ENDING_RESTARTED);
  }
  while (mailbox_take_stop(registry, actor)) {
  }
  if (actor->head || (actor->state & STATE_SENDERS_BLOCKED)) return begin_again(registry, actor, ENDING_RENEWED);
  bytes_append(&registry->free_slots, &actor->slot, sizeof actor->slot);
  actor->slot = ref->slot = 0;
  registry->running = NULL;
  return tree_remove(registry, ref->index, remember);
}

void supervision_find(struct actor_registry *registry, const struct actor_ref *ref, struct supervisor *found) {
  struct tree *tree = registry->tree;
  *found = (struct supervisor){0};
  tree_lock(tree);
  for (uint32_t index = ref->index; index && !found->behaviour; index = actor_at(tree, index)->parent) {
    const struct actor *actor = actor_at(tree, index);
    if (actor->details) found->policy = actor->details->policy;
    if (found->policy.strategy || tree_behaviour_at(tree, actor->behaviour)->supervises) {
      found->behaviour = actor->behaviour;
      found->is_inherited = index != ref->index;
    }
  }
  tree_unlock(tree);
}

static int32_t count_since(struct bytes *restarts, double since_ms) {
  size_t old = 0;
  while (old < restarts->size && *(double *)(restarts->data + old) <= since_ms) {
    old += sizeof(double);
  }
  restarts->size -= old;
  if (old > 0) memmove(restarts->data, restarts->data + old, restarts->size);
  return (int32_t)(restarts->size / sizeof(double));
}

double supervision_count_restart(struct actor_registry *registry, const struct actor_ref *ref,
                                 const struct restart_policy *policy, double now_ms) {
  tree_lock(registry->tree);
  struct bytes *restarts = &tree_details(actor_at(registry->tree, ref->index))->restarts;
  int32_t earlier = count_since(restarts, now_ms - policy->within_ms);
  bytes_append(restarts, &now_ms, sizeof now_ms);
  tree_unlock(registry->tree);
  if (earlier >= policy->most) return -1;
  return fmin(ldexp(policy->backoff_ms, earlier), fmax(policy->backoff_ms, LONGEST_BACKOFF_MS));
}
