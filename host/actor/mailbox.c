#include "actor/mailbox.h"

#include <stdlib.h>

#include "actor/queues.h"
#include "base/memory.h"

enum {
  FIRST_SIZE = 64,
  // How many messages may be on their way to a full mailbox that drops its oldest.
  MOST_IN_TRANSIT = 65536,
  // While fewer actors are ready, all take their turns strictly in order.
  LONG_QUEUE = 16,
};

struct actor_registry *actor_registry_new(struct tree *tree, struct cell *cell, struct heartbeat *heartbeat) {
  struct actor_registry *registry = memory_new(sizeof *registry);
  registry->tree = tree;
  registry->activity = activity_new(tree);
  registry->cell = cell;
  registry->heartbeat = heartbeat;
  registry->cell_id = cell_id(cell);
  registry->envelopes = memory_new(FIRST_SIZE * sizeof *registry->envelopes);
  registry->ready = memory_new(FIRST_SIZE * sizeof(struct actor *));
  registry->ready_mask = FIRST_SIZE - 1;
  return registry;
}

void actor_registry_free(struct actor_registry *registry) {
  for (int32_t offset = 0; offset < registry->dispatch.ready; offset++) {
    if (!(*ready_at(registry, offset))->slot) spawn_stack_take(*ready_at(registry, offset), &registry->spawn_stack);
  }
  free(registry->envelopes);
  free(registry->ready);
  bytes_free(&registry->free_slots);
  bytes_free(&registry->kinds);
  bytes_free(&registry->found);
  bytes_free(&registry->text);
  free(registry);
}

void actor_registry_set_kind(struct actor_registry *registry, int32_t behaviour, int32_t kind) {
  while (registry->kinds.size <= behaviour * sizeof kind) {
    bytes_append(&registry->kinds, &kind, sizeof kind);
  }
  ((int32_t *)registry->kinds.data)[behaviour] = kind;
}

struct dispatch_state *actor_registry_dispatch_state(struct actor_registry *registry) {
  return &registry->dispatch;
}

static void grow_ready(struct actor_registry *registry) {
  struct actor **ready = memory_resize(NULL, 2 * ((size_t)registry->ready_mask + 1) * sizeof(struct actor *));
  for (int32_t offset = 0; offset < registry->dispatch.ready; offset++) {
    ready[offset] = *ready_at(registry, offset);
  }
  free(registry->ready);
  registry->ready = ready;
  registry->ready_head = 0;
  registry->ready_mask = 2 * registry->ready_mask + 1;
}

static void add_envelope(struct actor_registry *registry) {
  int32_t envelope = registry->free_envelope = ++registry->envelope_count;
  if (envelope >= FIRST_SIZE && (envelope & (envelope - 1)) == 0) {
    registry->envelopes = memory_resize(registry->envelopes, 2 * (size_t)envelope * sizeof *registry->envelopes);
  }
  registry->envelopes[envelope].next = 0;
}

static inline int32_t append_free(struct actor_registry *registry, struct actor *actor, enum envelope_kind kind,
                                  int32_t content) {
  int32_t envelope = registry->free_envelope;
  registry->free_envelope = registry->envelopes[envelope].next;
  registry->envelopes[envelope] = (struct envelope){0, kind, content};
  *(actor->head ? &registry->envelopes[actor->tail].next : &actor->head) = envelope;
  actor->tail = envelope;
  make_ready(registry, actor);
  return envelope;
}

int32_t mailbox_append(struct actor_registry *registry, struct actor *actor, enum envelope_kind kind, int32_t content) {
  if (!registry->free_envelope) add_envelope(registry);
  return append_free(registry, actor, kind, content);
}

int32_t mailbox_content(const struct actor_registry *registry, int32_t envelope) {
  return registry->envelopes[envelope].content;
}

void mailbox_discard(struct actor_registry *registry, int32_t envelope) {
  free_envelope(registry, envelope);
}

static int32_t size_at(const struct actor *actor, uint64_t reservation) {
  return (int32_t)((uint32_t)reservation + atomic_load_explicit(&actor->used, memory_order_relaxed));
}

static bool has_space_at(const struct actor *actor, uint64_t reservation) {
  return size_at(actor, reservation) < atomic_load_explicit(&actor->limit, memory_order_relaxed);
}

static bool has_space(const struct actor *actor) {
  return has_space_at(actor, atomic_load_explicit(&actor->reservation, memory_order_relaxed));
}

int32_t mailbox_size(const struct actor_registry *registry, const struct actor_ref *ref) {
  const struct actor *actor = actor_of(registry, ref);
  return size_at(actor, atomic_load(&actor->reservation));
}

int32_t mailbox_overflow(const struct actor_registry *registry, const struct actor_ref *ref) {
  return atomic_load_explicit(&actor_of(registry, ref)->overflow, memory_order_relaxed);
}

// Only its own cell can drop a mailbox's oldest, so there `reserved` counts just what has yet to arrive.
static bool drops_oldest(const struct actor *actor) {
  return atomic_load_explicit(&actor->overflow, memory_order_relaxed) == OVERFLOW_DROP_OLDEST;
}

static bool can_reserve(const struct actor *actor, uint64_t reservation) {
  return has_space_at(actor, reservation) || (drops_oldest(actor) && (uint32_t)reservation < MOST_IN_TRANSIT);
}

int32_t mailbox_reserve(const struct actor_registry *registry, const struct actor_ref *ref) {
  struct actor *actor = actor_of(registry, ref);
  uint64_t reservation = atomic_load_explicit(&actor->reservation, memory_order_acquire);
  while (ref->index && reservation >> GENERATION_SHIFT == ref->generation) {
    if (!can_reserve(actor, reservation)) return actor_is_alive(registry->tree, ref) ? MAILBOX_FULL : MAILBOX_CLOSED;
    uint64_t reserved = ((uint64_t)ref->generation << GENERATION_SHIFT) | (uint32_t)(reservation + 1);
    if (atomic_compare_exchange_weak(&actor->reservation, &reservation, reserved)) return MAILBOX_RESERVED;
  }
  return MAILBOX_CLOSED;
}

int32_t mailbox_slot_of(const struct actor_registry *registry, const struct actor_ref *ref) {
  return actor_is_alive(registry->tree, ref) ? actor_of(registry, ref)->slot : 0;
}

static void make_spawned_ready(struct actor_registry *registry, struct actor *actor) {
  bool may_wait = registry->spawn_stack || registry->dispatch.ready >= LONG_QUEUE;
  if (!may_wait || registry->init_beat != registry->heartbeat->beat || (actor->state & STATE_IMMEDIATE)) {
    make_ready(registry, actor);
    return;
  }
  actor->state |= STATE_QUEUED;
  *ready_at(registry, registry->dispatch.ready++) = spawn_stack_add(&registry->spawn_stack, actor, registry->init_beat);
}

bool mailbox_assign_slot(struct actor_registry *registry, struct actor_ref *ref) {
  if (!actor_is_alive(registry->tree, ref)) return false;
  struct actor *actor = actor_of(registry, ref);
  if (registry->free_slots.size > 0) {
    registry->free_slots.size -= sizeof(int32_t);
    actor->slot = *(int32_t *)(registry->free_slots.data + registry->free_slots.size);
  } else {
    actor->slot = ++registry->slot_count;
    if ((uint32_t)registry->slot_count > registry->ready_mask) grow_ready(registry);
  }
  ref->slot = actor->slot;
  actor->state = STATE_UNSTARTED | (actor->traits & TRAIT_SORTED ? STATE_SORTED : 0) |
                 (actor->traits & TRAIT_IMMEDIATE ? STATE_IMMEDIATE : 0);
  make_spawned_ready(registry, actor);
  return true;
}

int32_t mailbox_send(struct actor_registry *registry, const struct actor_ref *ref, int32_t content) {
  if (!ref->slot) return 0;
  struct actor *actor = actor_of(registry, ref);
  if ((actor->state & (STATE_CLOSED | STATE_IMMEDIATE | STATE_SENDERS_BLOCKED)) || !has_space(actor)) return 0;
  if (registry->free_envelope && registry->free_envelope < registry->dispatch.capacity) {
    change_used(actor, 1);
    return append_free(registry, actor, ENVELOPE_MESSAGE, content);
  }
  if (registry->free_envelope || registry->envelope_count + 1 >= registry->dispatch.capacity) return 0;
  return mailbox_admit(registry, ref, ENTRY_FORCED, content);
}

__attribute__((noinline)) int32_t mailbox_admit(struct actor_registry *registry, const struct actor_ref *ref,
                                                enum mailbox_entry entry, int32_t content) {
  struct actor *actor = actor_of(registry, ref);
  if (actor->state & STATE_CLOSED) return MAILBOX_CLOSED;
  if ((entry == ENTRY_IF_SPACE || entry == ENTRY_RESERVED) && drops_oldest(actor)) {
    if (entry == ENTRY_RESERVED) atomic_fetch_sub(&actor->reservation, 1);
    if (!has_space_at(actor, 0)) return MAILBOX_FULL;
    entry = ENTRY_FORCED;
  }
  if (entry == ENTRY_IF_SPACE && ((actor->state & STATE_SENDERS_BLOCKED) || !has_space(actor))) return MAILBOX_FULL;
  if (entry == ENTRY_IF_SPACE || entry == ENTRY_FORCED) change_used(actor, 1);
  return mailbox_append(registry, actor, entry == ENTRY_NOTICE ? ENVELOPE_NOTICE : ENVELOPE_MESSAGE, content);
}

bool mailbox_take_stop(struct actor_registry *registry, struct actor *actor) {
  if (!actor->head || mailbox_has_mail(registry, actor)) return false;
  mailbox_discard(registry, take_head(registry, actor));
  return true;
}

int32_t mailbox_take(struct actor_registry *registry, const struct actor_ref *ref) {
  struct actor *actor = actor_of(registry, ref);
  return mailbox_has_mail(registry, actor) ? take_head(registry, actor) : 0;
}

int32_t mailbox_evict(struct actor_registry *registry, const struct actor_ref *ref, bool notices_too) {
  struct actor *actor = actor_of(registry, ref);
  int32_t before = 0;
  for (int32_t envelope = actor->head; envelope; before = envelope, envelope = registry->envelopes[envelope].next) {
    const struct envelope *found = &registry->envelopes[envelope];
    if (found->kind == ENVELOPE_STOP || (found->kind == ENVELOPE_NOTICE && !notices_too)) continue;
    *(before ? &registry->envelopes[before].next : &actor->head) = found->next;
    if (actor->tail == envelope) actor->tail = before;
    return envelope;
  }
  return 0;
}

bool mailbox_is_notice(const struct actor_registry *registry, int32_t envelope) {
  return registry->envelopes[envelope].kind == ENVELOPE_NOTICE;
}

void mailbox_free_space(struct actor_registry *registry, const struct actor_ref *ref, int32_t envelope) {
  free_space(registry, actor_of(registry, ref), envelope);
}

int32_t mailbox_state(const struct actor_registry *registry, const struct actor_ref *ref) {
  return actor_of(registry, ref)->state;
}

int32_t mailbox_behaviour(const struct actor_registry *registry, const struct actor_ref *ref) {
  return actor_of(registry, ref)->behaviour;
}

void mailbox_mark(struct actor_registry *registry, const struct actor_ref *ref, int32_t set, int32_t clear) {
  struct actor *actor = actor_of(registry, ref);
  actor->state = (actor->state & ~clear) | set;
  make_ready(registry, actor);
}
