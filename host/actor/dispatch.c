// Chooses whose turn is next on a cell, and what that turn is for.
#include "actor/queues.h"

enum {
  // Handlers that an answer has woken get to run at least this often.
  TURNS_IN_A_ROW = 256,
  // Once this many turns have been quick, the clock is read only at every sixteenth.
  WATCHED_TURNS = 64,
  TURNS_A_READING = 16,
  // With none of these, a turn is for the next message.
  STATES_TO_ATTEND = STATE_UNSTARTED | STATE_KILLED | STATE_RESTARTING | STATE_SYSTEM_TASK | STATE_PAUSED |
                     STATE_CLEARING | STATE_SENDERS_BLOCKED | STATE_SORTED | STATE_OUTDATED | STATE_OWN_LIMIT,
  STATES_WITH_WORK = (STATES_TO_ATTEND & ~(STATE_SORTED | STATE_OWN_LIMIT)) | STATE_BACKLOG | STATE_CLOSED,
};

static int32_t clear_children(struct actor_registry *registry, struct actor *actor) {
  bool has_begun = actor->state & STATE_CLEARING;
  actor->state |= STATE_CLEARING;
  if (!tree_seal(registry->tree, actor)) return STEP_FINISH;
  return has_begun ? STEP_NONE : STEP_CLEAR;
}

static bool take_state(struct actor *actor, enum actor_state state) {
  bool had = actor->state & state;
  actor->state &= ~state;
  return had;
}

// Gives an `actor_step`, or 1 for the message at the head of the mailbox.
static int32_t next_step(struct actor_registry *registry, struct actor *actor) {
  if (actor->state & (STATE_CLEARING | STATE_KILLED | STATE_RESTARTING)) return clear_children(registry, actor);
  if (actor->state & STATE_PAUSED) return STEP_NONE;
  bool is_outdated = take_state(actor, STATE_OUTDATED);
  if (take_state(actor, STATE_UNSTARTED)) return STEP_INIT;
  if (is_outdated) return STEP_UPGRADE;
  if (take_state(actor, STATE_SYSTEM_TASK)) return STEP_SYSTEM_TASK;
  if ((actor->state & STATE_BACKLOG) || mailbox_has_mail(registry, actor)) {
    return actor->state & (STATE_SORTED | STATE_SENDERS_BLOCKED | STATE_OWN_LIMIT) ? STEP_PICK : 1;
  }
  return (actor->state & STATE_CLOSED) || mailbox_take_stop(registry, actor) ? clear_children(registry, actor)
                                                                             : STEP_NONE;
}

static bool is_time_up(struct actor_registry *registry) {
  if (registry->turns >= WATCHED_TURNS && registry->turns % TURNS_A_READING) return false;
  if (!cell_turn_is_over(registry->cell)) return false;
  registry->turns = 0;
  return true;
}

bool mailbox_is_next(struct actor_registry *registry, const struct actor_ref *ref) {
  return registry->dispatch.ready == 1 && *ready_at(registry, 0) == actor_of(registry, ref) && !is_time_up(registry);
}

bool mailbox_promote(struct actor_registry *registry, const struct actor_ref *ref) {
  struct actor *actor = actor_of(registry, ref);
  if (registry->dispatch.ready == 0 || *ready_at(registry, registry->dispatch.ready - 1) != actor) return false;
  registry->ready_head--;
  *ready_at(registry, 0) = actor;
  return true;
}

static struct actor *take_ready(struct actor_registry *registry) {
  struct actor *actor = *ready_at(registry, 0);
  registry->ready_head++;
  registry->dispatch.ready--;
  return actor;
}

static inline int32_t begin(struct actor_registry *restrict registry, struct actor *restrict actor, int32_t step) {
  actor->state = (actor->state & ~STATE_QUEUED) | STATE_BUSY;
  registry->running = actor;
  registry->dispatch.step = step;
  registry->dispatch.slot = actor->slot;
  registry->dispatch.behaviour = actor->behaviour;
  // The watchdog's thread reads these.
  struct heartbeat *heartbeat = registry->heartbeat;
  __atomic_store_n(&heartbeat->kind, ((const int32_t *)registry->kinds.data)[actor->behaviour], __ATOMIC_RELAXED);
  __atomic_store_n(&heartbeat->beat, heartbeat->beat + 1, __ATOMIC_RELAXED);
  return step;
}

static inline int32_t begin_message(struct actor_registry *restrict registry, struct actor *restrict actor) {
  int32_t envelope = take_head(registry, actor);
  registry->dispatch.content = registry->envelopes[envelope].content;
  free_space(registry, actor, envelope);
  begin(registry, actor, envelope);
  activity_count(registry->activity, actor);
  return envelope;
}

static bool is_plain(const struct actor_registry *registry, const struct actor *actor) {
  return !(actor->state & STATES_TO_ATTEND) && mailbox_has_mail(registry, actor);
}

static bool is_time_to_yield(struct actor_registry *registry) {
  return is_time_up(registry) || registry->turns % TURNS_IN_A_ROW == 0;
}

__attribute__((noinline)) int32_t mailbox_begin_turn(struct actor_registry *registry, bool may_yield) {
  registry->turns++;
  registry->dispatch.slot = 0;
  registry->dispatch.step =
      may_yield && registry->dispatch.ready > 0 && is_time_to_yield(registry) ? STEP_YIELD : STEP_NONE;
  while (registry->dispatch.step == STEP_NONE && registry->dispatch.ready > 0) {
    struct actor *actor = take_ready(registry);
    registry->spawn_stack = NULL;
    if (!actor->slot) actor = spawn_stack_take(actor, &registry->spawn_stack);
    int32_t step = is_plain(registry, actor) ? 1 : next_step(registry, actor);
    if (step > 0) return begin_message(registry, actor);
    actor->state &= ~STATE_QUEUED;
    if (step != STEP_NONE) begin(registry, actor, step);
    if (step == STEP_PICK) activity_count(registry->activity, actor);
    if (step == STEP_INIT) registry->init_beat = registry->heartbeat->beat;
    if (!may_yield) break;
  }
  return registry->dispatch.step;
}

static inline void release(struct actor_registry *registry, struct actor *actor) {
  actor->state &= ~STATE_BUSY;
  if (actor->head || (actor->state & STATES_WITH_WORK)) make_ready(registry, actor);
}

void mailbox_end_turn(struct actor_registry *registry, const struct actor_ref *ref, int32_t envelope) {
  if (envelope > 0) free_envelope(registry, envelope);
  if (ref->slot) release(registry, actor_of(registry, ref));
}

int32_t mailbox_next_turn(struct actor_registry *registry) {
  if (!registry->dispatch.slot || !registry->dispatch.ends_plainly) return STEP_UNENDED;
  if (registry->dispatch.step > 0) free_envelope(registry, registry->dispatch.step);
  if (registry->running) release(registry, registry->running);
  bool reads_clock = registry->turns < WATCHED_TURNS || (registry->turns + 1) % TURNS_A_READING == 0;
  if (reads_clock || registry->dispatch.ready == 0 || !is_plain(registry, *ready_at(registry, 0)))
    return mailbox_begin_turn(registry, true);
  registry->turns++;
  return begin_message(registry, take_ready(registry));
}
