// The actors of one family that were spawned by an `init` and have not yet run their own. The newest siblings go first,
// so a family that grows by recursion is explored depth first, and finished branches end before others take memory.
//
// Each actor adds one placeholder to the cell's ready queue. The stack only decides which actor gets each of those
// turns.
#include <stdlib.h>

#include "actor/actor.h"
#include "base/memory.h"

// The oldest siblings get one turn in this many, so that an endless recursion cannot starve them.
enum { TAKES_FOR_THE_OLDEST = 65536 };

// The children of one turn, which keep their order.
struct sibling_group {
  struct sibling_group *older;
  struct sibling_group *newer;
  uint32_t turn;
  size_t taken;
  struct bytes actors;
};

struct spawn_stack {
  struct actor place;
  struct sibling_group *oldest;
  struct sibling_group *newest;
  uint32_t takes;
};

static void add_group(struct spawn_stack *spawn_stack, uint32_t turn) {
  struct sibling_group *group = memory_new(sizeof *group);
  group->turn = turn;
  group->older = spawn_stack->newest;
  *(group->older ? &group->older->newer : &spawn_stack->oldest) = group;
  spawn_stack->newest = group;
}

static void remove_group(struct spawn_stack *spawn_stack, struct sibling_group *group) {
  *(group->older ? &group->older->newer : &spawn_stack->oldest) = group->newer;
  *(group->newer ? &group->newer->older : &spawn_stack->newest) = group->older;
  bytes_free(&group->actors);
  free(group);
}

struct actor *spawn_stack_add(struct spawn_stack **spawn_stack, struct actor *actor, uint32_t turn) {
  struct spawn_stack *own = *spawn_stack = *spawn_stack ? *spawn_stack : memory_new(sizeof *own);
  if (!own->newest || own->newest->turn != turn) add_group(own, turn);
  bytes_append(&own->newest->actors, &actor, sizeof(struct actor *));
  return &own->place;
}

struct actor *spawn_stack_take(struct actor *place, struct spawn_stack **spawn_stack) {
  struct spawn_stack *own = (struct spawn_stack *)place;
  struct sibling_group *group = ++own->takes % TAKES_FOR_THE_OLDEST ? own->newest : own->oldest;
  struct actor *actor = ((struct actor **)group->actors.data)[group->taken++];
  if (group->taken * sizeof(struct actor *) == group->actors.size) remove_group(own, group);
  *spawn_stack = own->newest ? own : NULL;
  if (!*spawn_stack) free(own);
  return actor;
}
