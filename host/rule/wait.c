#include "rule/wait.h"

#include <math.h>

#include "cell/heap.h"

struct evaluation {
  struct wait *wait;
  bool at_deadline;
  int expired; // how many members their deadlines have met so far
};

// Whether a member counts towards meeting its group.
static bool counts(const struct member_state *member, const struct member_state *group) {
  return member->kind != MEMBER_GUARD && !member->is_optional && !(group->kind == MEMBER_ANY && member->is_control);
}

static bool has_room(const struct member_state *member) {
  return member->kind != MEMBER_TAKE || member->is_control || member->tally < member->most;
}

static void stop_acting(struct wait *wait, int32_t from, int32_t to) {
  for (int32_t at = from; at < to; at++) {
    wait->members[at].is_acting = false;
  }
}

static enum member_status evaluate_leaf(struct evaluation *evaluation, struct member_state *member, bool is_reached) {
  if (member->status != MEMBER_OPEN && member->kind != MEMBER_TAKE) return member->status;
  if (member->kind != MEMBER_QUIET) {
    member->is_acting = is_reached && member->mode == MEMBER_ACTIVE && (has_room(member) || member->has_probe);
    if (member->kind == MEMBER_GUARD) return MEMBER_OPEN;
    if (member->tally >= member->least) return MEMBER_MET;
  }
  if (member->mode == MEMBER_STOPPED) return MEMBER_DEAD;
  if (member->kind != MEMBER_QUIET || !is_reached) return MEMBER_OPEN;
  if (isnan(member->tally)) member->tally = evaluation->wait->now + member->least;
  if (evaluation->at_deadline && member->tally <= evaluation->wait->now) {
    evaluation->expired++;
    return MEMBER_MET;
  }
  member->is_acting = true;
  return MEMBER_OPEN;
}

static enum member_status evaluate(struct evaluation *evaluation, int32_t at, bool is_reached);

static enum member_status evaluate_group(struct evaluation *evaluation, int32_t at, bool is_reached) {
  struct member_state *members = evaluation->wait->members;
  struct member_state *group = &members[at];
  bool in_turn = group->kind >= MEMBER_SEQ;
  bool is_broken = false;
  int tallies[MEMBER_DEAD + 1] = {0};
  for (int32_t child = group->cursor; child < group->after; child = members[child].after) {
    int expired = evaluation->expired;
    bool is_next = !in_turn || tallies[MEMBER_OPEN] + tallies[MEMBER_DEAD] == 0;
    enum member_status status = evaluate(evaluation, child, is_reached && is_next);
    is_broken |= status == MEMBER_DEAD && members[child].kind == MEMBER_GUARD;
    tallies[status] += counts(&members[child], group);
    if (in_turn && status == MEMBER_MET && evaluation->expired > expired) {
      stop_acting(evaluation->wait, at, child);
      group->cursor = child;
    }
  }
  if (is_broken) return MEMBER_DEAD;
  if (group->kind == MEMBER_ANY && tallies[MEMBER_MET] > 0) return MEMBER_MET;
  if (group->kind == MEMBER_ANY) return tallies[MEMBER_OPEN] > 0 ? MEMBER_OPEN : MEMBER_DEAD;
  if (tallies[MEMBER_DEAD] > 0) return MEMBER_DEAD;
  return tallies[MEMBER_OPEN] > 0 ? MEMBER_OPEN : MEMBER_MET;
}

// A member that its seq has not reached yet can die, but cannot be met.
static enum member_status evaluate(struct evaluation *evaluation, int32_t at, bool is_reached) {
  struct member_state *member = &evaluation->wait->members[at];
  enum member_status status = member->status;
  if (member->kind < MEMBER_ALL) {
    status = evaluate_leaf(evaluation, member, is_reached);
  } else if (status == MEMBER_OPEN) {
    status = evaluate_group(evaluation, at, is_reached);
    if (status != MEMBER_OPEN) stop_acting(evaluation->wait, at, member->after);
    member->is_acting = is_reached && status == MEMBER_OPEN && member->kind == MEMBER_STRICT;
  }
  if (is_reached || status == MEMBER_DEAD) member->status = status;
  return status;
}

static void evaluate_all(struct wait *wait, bool at_deadline) {
  static const enum outcome outcomes[] = {
      [MEMBER_OPEN] = OUTCOME_NONE, [MEMBER_MET] = OUTCOME_MATCHED, [MEMBER_DEAD] = OUTCOME_IMPOSSIBLE};
  stop_acting(wait, 0, wait->count);
  wait->outcome = outcomes[evaluate(&(struct evaluation){wait, at_deadline, 0}, 0, true)];
  wait->due = wait->limit;
  for (const struct member_state *member = wait->members; member < wait->members + wait->count; member++) {
    if (member->kind == MEMBER_QUIET && member->is_acting && member->tally < wait->due) wait->due = member->tally;
  }
}

void wait_begin(struct wait *wait, double now, double limit_ms) {
  wait->now = now;
  wait->limit = now + limit_ms;
  evaluate_all(wait, false);
}

void wait_postpone(struct wait *wait, double now) {
  wait->now = now;
  wait->limit += now;
  wait->due += now;
  for (struct member_state *member = wait->members; member < wait->members + wait->count; member++) {
    if (member->kind == MEMBER_QUIET) member->tally += now;
  }
}

bool wait_concerns(const struct wait *wait, struct fields *fields) {
  for (const struct member_state *member = wait->members; member < wait->members + wait->count; member++) {
    if (member->is_acting && filter_passes(wait_filter(wait, member), fields)) return true;
  }
  return false;
}

struct offering {
  struct wait *wait;
  struct fields *fields;
  bool is_trial; // it changes nothing, and only finds what Lua must be asked
};

static bool offer_leaf(struct offering *offering, int32_t at) {
  struct wait *wait = offering->wait;
  struct member_state *member = &wait->members[at];
  if (!member->is_acting || member->mode != MEMBER_ACTIVE) return false;
  if (!filter_passes(wait_filter(wait, member), offering->fields)) return false;
  if (member->asks_lua && member->verdict == VERDICT_UNKNOWN && wait->asked == MEMBER_NONE) wait->asked = at;
  if (member->asks_lua && member->verdict != VERDICT_YES) return false;
  member->has_matched = !offering->is_trial;
  if (offering->is_trial || !has_room(member)) return has_room(member);
  if (member->kind == MEMBER_TAKE) {
    member->tally++;
  } else {
    member->status = MEMBER_DEAD;
  }
  struct capture capture = {at, (int32_t)wait->trace_count + 1};
  if (member->is_named) bytes_append(&wait->captures, &capture, sizeof capture);
  return true;
}

static bool offer(struct offering *offering, int32_t at);

// Offers the event to the members of a seq from before `to` back to `child`, and gives the first that takes it.
static int32_t offer_latest(struct offering *offering, int32_t child, int32_t to) {
  if (child >= to) return MEMBER_NONE;
  const struct member_state *member = &offering->wait->members[child];
  int32_t later = offer_latest(offering, member->after, to);
  return later == MEMBER_NONE && member->kind != MEMBER_GUARD && offer(offering, child) ? child : later;
}

static bool offer(struct offering *offering, int32_t at) {
  struct member_state *members = offering->wait->members;
  struct member_state *group = &members[at];
  if (group->kind < MEMBER_ALL) return offer_leaf(offering, at);
  if (group->status != MEMBER_OPEN) return false;
  bool in_turn = group->kind >= MEMBER_SEQ;
  int32_t to = group->after;
  for (int32_t child = group->cursor; child < to; child = members[child].after) {
    if (members[child].kind == MEMBER_GUARD && offer_leaf(offering, child)) return true;
    if (in_turn && members[child].status == MEMBER_OPEN && counts(&members[child], group)) to = members[child].after;
  }
  if (in_turn) {
    int32_t taker = offer_latest(offering, group->cursor, to);
    if (!offering->is_trial && taker != MEMBER_NONE) group->cursor = taker;
    if (!offering->is_trial && taker == MEMBER_NONE && group->kind == MEMBER_STRICT) group->status = MEMBER_DEAD;
    return taker != MEMBER_NONE || group->kind == MEMBER_STRICT;
  }
  bool is_taken = false;
  for (int32_t child = group->cursor; child < to; child = members[child].after) {
    if (members[child].kind != MEMBER_GUARD) is_taken |= offer(offering, child);
  }
  return is_taken;
}

int32_t wait_question(struct wait *wait, struct fields *fields) {
  wait->asked = MEMBER_NONE;
  offer(&(struct offering){wait, fields, true}, 0);
  return wait->asked;
}

static void apply_control(struct wait *wait, const struct member_state *member) {
  static const enum member_mode modes[] = {
      [CONTROL_PAUSE] = MEMBER_PAUSED, [CONTROL_RESUME] = MEMBER_ACTIVE, [CONTROL_STOP] = MEMBER_STOPPED};
  for (int control = 0; control < CONTROL_COUNT; control++) {
    if (member->targets[control] == MEMBER_NONE) continue;
    struct member_state *target = &wait->members[member->targets[control]];
    if (target->mode != MEMBER_STOPPED) target->mode = modes[control];
  }
}

// A longer trace has room for the next power of two.
static void free_trace(struct wait *wait) {
  if (wait->trace_count <= WAIT_SHORT_TRACE) return;
  heap_block_free((void *)wait->trace, sizeof(void *) << (64 - __builtin_clzll(wait->trace_count - 1)));
}

static void add_to_trace(struct wait *wait, struct event *event) {
  size_t count = wait->trace_count;
  if (count == 0) wait->trace = wait->short_trace;
  if (count >= WAIT_SHORT_TRACE && (count & (count - 1)) == 0) {
    void *longer = memcpy(heap_block_new(2 * count * sizeof(void *)), (void *)wait->trace, count * sizeof(void *));
    free_trace(wait);
    wait->trace = (struct event **)longer;
  }
  wait->trace[wait->trace_count++] = event;
}

bool wait_take_event(struct wait *wait, struct fields *fields, struct event *event) {
  struct member_state *end = wait->members + wait->count;
  for (struct member_state *member = wait->members; member < end; member++) {
    member->has_matched = false;
  }
  bool is_taken = offer(&(struct offering){wait, fields, false}, 0);
  for (struct member_state *member = wait->members; member < end; member++) {
    member->verdict = VERDICT_UNKNOWN;
    if (member->has_matched && member->is_control) apply_control(wait, member);
  }
  if (!is_taken) return false;
  add_to_trace(wait, event_retain(event));
  wait->now = event->item.due;
  evaluate_all(wait, false);
  return true;
}

void wait_take_deadline(struct wait *wait) {
  if (wait->due == INFINITY) {
    wait->outcome = OUTCOME_ENDED;
    return;
  }
  wait->now = wait->due;
  evaluate_all(wait, true);
  if (wait->outcome == OUTCOME_NONE && wait->now >= wait->limit) wait->outcome = OUTCOME_TIMEOUT;
}

void wait_free(struct wait *wait) {
  if (!wait) return;
  for (size_t position = 0; position < wait->trace_count; position++) {
    event_release(wait->trace[position]);
  }
  free_trace(wait);
  if (wait->captures.data) bytes_free(&wait->captures);
  heap_block_free(wait, wait->size);
}
