// The steps on mailboxes and the ready queue that every message takes. They are inline for speed.
#pragma once

#include "actor/actor.h"

static inline struct actor **ready_at(const struct actor_registry *registry, int32_t offset) {
  return &registry->ready[(registry->ready_head + offset) & registry->ready_mask];
}

static inline struct actor *actor_of(const struct actor_registry *registry, const struct actor_ref *ref) {
  return actor_at(registry->tree, ref->index);
}

// The ring has space for every slot.
static inline void make_ready(struct actor_registry *registry, struct actor *actor) {
  if (actor->state & (STATE_QUEUED | STATE_BUSY)) return;
  actor->state |= STATE_QUEUED;
  *ready_at(registry, registry->dispatch.ready++) = actor;
}

// Only the actor's own cell writes `used`, so this needs no atomic addition.
static inline void change_used(struct actor *actor, int32_t change) {
  uint32_t used = atomic_load_explicit(&actor->used, memory_order_relaxed);
  atomic_store_explicit(&actor->used, used + change, memory_order_relaxed);
}

static inline bool mailbox_has_mail(const struct actor_registry *registry, const struct actor *actor) {
  return actor->head && registry->envelopes[actor->head].kind != ENVELOPE_STOP;
}

static inline int32_t take_head(struct actor_registry *registry, struct actor *actor) {
  int32_t envelope = actor->head;
  actor->head = registry->envelopes[envelope].next;
  return envelope;
}

static inline void free_space(const struct actor_registry *registry, struct actor *actor, int32_t envelope) {
  if (registry->envelopes[envelope].kind == ENVELOPE_MESSAGE) change_used(actor, -1);
}

static inline void free_envelope(struct actor_registry *registry, int32_t envelope) {
  registry->envelopes[envelope].next = registry->free_envelope;
  registry->free_envelope = envelope;
}
