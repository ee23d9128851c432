// The part of a cell's actor registry that Lua reads directly. The registry orders and counts envelopes, which are
// small reused numbers from 1; Lua keeps their contents.
struct dispatch_state {
  // The turn that was begun last.
  int32_t step; // an envelope or an `actor_step`
  int32_t slot; // 0 if none was, or once Lua has detached the turn (actor/turn.lua)
  int32_t behaviour;
  int32_t content; // the envelope's
  int32_t ready;   // how many actors wait for a turn
  // Lua writes these.
  int32_t capacity;     // mailbox_send gives only envelopes below this
  int32_t dispatcher;   // the fiber that will run the actors that are ready, or 0
  int32_t ends_plainly; // mailbox_next_turn may end the current turn
  const struct actor_ref *found;
  const char *text;
  size_t text_size;
};

// What a turn is for, if not for an envelope.
enum actor_step {
  STEP_NONE = 0,
  STEP_YIELD = -1, // no turn was begun: let the rest of the cell run first
  STEP_INIT = -2,
  STEP_SYSTEM_TASK = -3,
  STEP_PICK = -4,   // Lua takes a message itself, for one of the reasons in its state
  STEP_CLEAR = -5,  // end the children
  STEP_FINISH = -6, // they are gone: run `on_stop`, then call supervision_finish
  STEP_UPGRADE = -7,
  STEP_UNENDED = -8, // no turn was begun: the last is detached or does not end plainly
};

enum actor_state {
  STATE_UNSTARTED = 1,
  STATE_KILLED = 2,
  STATE_RESTARTING = 4,
  STATE_SYSTEM_TASK = 8,
  STATE_PAUSED = 16,
  STATE_CLEARING = 32,
  STATE_SENDERS_BLOCKED = 64, // senders wait for space
  STATE_SORTED = 128,
  STATE_BACKLOG = 256, // Lua holds messages that it has sorted
  STATE_CLOSED = 512,
  STATE_IMMEDIATE = 1024,
  STATE_QUEUED = 2048,
  STATE_BUSY = 4096,
  STATE_OWN_LIMIT = 16384, // Lua gives the watchdog its kind
  STATE_OUTDATED = 8192,   // a reload has replaced its code
};

enum mailbox_entry {
  ENTRY_IF_SPACE,
  ENTRY_RESERVED, // mailbox_reserve has made space
  ENTRY_FORCED,   // takes space, whether or not there is any
  ENTRY_NOTICE,   // takes no space and is never dropped
};

enum mailbox_refusal { MAILBOX_CLOSED = -1, MAILBOX_FULL = -2, MAILBOX_RESERVED = -3 };

// Lasts as long as its cell.
struct actor_registry *actor_registry_new(struct tree *tree, struct cell *cell, struct heartbeat *heartbeat);
// Each turn gives the watchdog's heartbeat a beat, and the kind that was set for its behaviour.
void actor_registry_set_kind(struct actor_registry *registry, int32_t behaviour, int32_t kind);
struct dispatch_state *actor_registry_dispatch_state(struct actor_registry *registry);

// From another cell. Gives a `mailbox_refusal`. A mailbox that drops its oldest is full only once very many are on
// their way to it.
int32_t mailbox_reserve(const struct actor_registry *registry, const struct actor_ref *ref);
// Any cell. An `actor_overflow`; of an actor that is gone the answer means nothing.
int32_t mailbox_overflow(const struct actor_registry *registry, const struct actor_ref *ref);

// The remaining functions are for the actor's own cell. Gives its slot, or 0 if it has none yet or is gone.
int32_t mailbox_slot_of(const struct actor_registry *registry, const struct actor_ref *ref);
// Gives a new actor its slot, in `ref`, and a turn for its `init`. False if it is gone.
bool mailbox_assign_slot(struct actor_registry *registry, struct actor_ref *ref);

// The usual send, to any ref. Gives 0 and does nothing unless the actor is here, open, not immediate and has space.
// `content` is Lua's summary of what it puts in the envelope.
int32_t mailbox_send(struct actor_registry *registry, const struct actor_ref *ref, int32_t content);

// From here on, `ref` must have a slot. Gives an envelope, MAILBOX_CLOSED or MAILBOX_FULL. A mailbox that drops its
// oldest may be full for ENTRY_RESERVED too.
int32_t mailbox_admit(struct actor_registry *registry, const struct actor_ref *ref, enum mailbox_entry entry,
                      int32_t content);
int32_t mailbox_content(const struct actor_registry *registry, int32_t envelope);
// Takes out the next envelope before any stop, or gives 0. It keeps its space until mailbox_free_space.
int32_t mailbox_take(struct actor_registry *registry, const struct actor_ref *ref);
// As mailbox_take, for the oldest envelope anywhere in the mailbox, with or without notices.
int32_t mailbox_evict(struct actor_registry *registry, const struct actor_ref *ref, bool notices_too);
bool mailbox_is_notice(const struct actor_registry *registry, int32_t envelope);
void mailbox_free_space(struct actor_registry *registry, const struct actor_ref *ref, int32_t envelope);
void mailbox_discard(struct actor_registry *registry, int32_t envelope);
// How many messages take space in it, those on their way from other cells included.
int32_t mailbox_size(const struct actor_registry *registry, const struct actor_ref *ref);

int32_t mailbox_state(const struct actor_registry *registry, const struct actor_ref *ref);
int32_t mailbox_behaviour(const struct actor_registry *registry, const struct actor_ref *ref);
// Changes the actor's state, and queues it for a turn.
void mailbox_mark(struct actor_registry *registry, const struct actor_ref *ref, int32_t set, int32_t clear);
// Whether this is the only actor that is ready, and the cell has time for its turn.
bool mailbox_is_next(struct actor_registry *registry, const struct actor_ref *ref);
// Makes the next turn this actor's, if it was the last to ask for one.
bool mailbox_promote(struct actor_registry *registry, const struct actor_ref *ref);

// Actors take turns of one message each. Describes the next turn in the dispatch state, and gives its step.
int32_t mailbox_begin_turn(struct actor_registry *registry, bool may_yield);
// Ends a turn that Lua has detached. Discards the envelope, if it is above 0. The actor may be gone.
void mailbox_end_turn(struct actor_registry *registry, const struct actor_ref *ref, int32_t envelope);
// Ends the current turn, and begins the next. Gives its step.
int32_t mailbox_next_turn(struct actor_registry *registry);

// Envelopes by rank, lowest first and ties in order. Each is known by a small reused ticket.
struct priority_queue;
struct priority_queue *priority_queue_new(void);
void priority_queue_free(struct priority_queue *priority_queue);
int32_t priority_queue_add(struct priority_queue *priority_queue, double rank);
void priority_queue_remove(struct priority_queue *priority_queue, int32_t ticket);
// 0 if it is empty.
int32_t priority_queue_take(struct priority_queue *priority_queue);
