#include "unit.h"

#include <pthread.h>
#include <stdio.h>

#include "actor/supervision.h"
#include "cell/runtime.h"

static const struct actor_ref ROOT = {0};

static struct runtime *runtime;
static struct heartbeat heartbeat;
static struct tree *tree;
static struct actor_registry *registry;
static struct dispatch_state *dispatch;
static struct actor_plan plan;

static int set_up(void **state) {
  (void)state;
  if (!runtime) runtime = runtime_new(true, "", NULL);
  tree = tree_new();
  registry = actor_registry_new(tree, runtime_cell(runtime, 0), &heartbeat);
  dispatch = actor_registry_dispatch_state(registry);
  dispatch->capacity = INT32_MAX;
  plan = (struct actor_plan){.behaviour = tree_behaviour(tree, "test"), .limit = 2};
  actor_registry_set_kind(registry, plan.behaviour, 0);
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  actor_registry_free(registry);
  tree_free(tree);
  return 0;
}

// Takes the next turn, which must be this actor's, and gives what it was for.
static int32_t take_turn(struct actor_ref *ref) {
  dispatch->step = STEP_NONE;
  while (dispatch->step == STEP_NONE && dispatch->ready > 0) {
    mailbox_begin_turn(registry, false);
  }
  if (dispatch->step == STEP_NONE) return STEP_NONE;
  assert_int_equal(dispatch->slot, ref->slot);
  if (dispatch->step == STEP_FINISH) supervision_finish(registry, ref, false);
  mailbox_end_turn(registry, ref, dispatch->step);
  return dispatch->step;
}

static struct actor_ref spawn(const struct actor_ref *parent, const char *name) {
  struct actor_ref ref;
  assert_int_equal(tree_add(registry, &plan, 0, parent, name, NULL, 0, &ref), TREE_ADDED);
  assert_true(mailbox_assign_slot(registry, &ref));
  assert_int_equal(take_turn(&ref), STEP_INIT);
  return ref;
}

static void end(struct actor_ref *ref) {
  supervision_stop(registry, ref);
  assert_int_equal(take_turn(ref), STEP_FINISH);
}

static void gives_actors_turns_of_one_message(void **state) {
  (void)state;
  struct actor_ref busy = spawn(&ROOT, NULL);
  struct actor_ref other = spawn(&ROOT, NULL);
  int32_t first = mailbox_send(registry, &busy, 0);
  int32_t second = mailbox_send(registry, &busy, 0);
  assert_int_equal(mailbox_send(registry, &busy, 0), 0);
  int32_t third = mailbox_send(registry, &other, 0);
  assert_int_equal(take_turn(&busy), first);
  assert_int_equal(take_turn(&other), third);
  assert_int_equal(take_turn(&busy), second);
  assert_int_equal(take_turn(&busy), STEP_NONE);
}

static void keeps_a_stale_ref_from_the_next_actor_in_its_place(void **state) {
  (void)state;
  struct actor_ref old = spawn(&ROOT, "a");
  end(&old);
  struct actor_ref new = spawn(&ROOT, "a");
  assert_int_equal(new.index, old.index);
  assert_false(tree_is_alive(registry, &old));
  assert_int_equal(mailbox_reserve(registry, &old), MAILBOX_CLOSED);
  assert_int_equal(mailbox_send(registry, &old, 0), 0);
  assert_int_equal(mailbox_size(registry, &new), 0);
}

static void finds_each_of_many_names(void **state) {
  (void)state;
  enum { COUNT = 5000 };
  static struct actor_ref refs[COUNT];
  char name[16];
  for (int number = 0; number < COUNT; number++) {
    (void)snprintf(name, sizeof name, "%d", number);
    refs[number] = spawn(&ROOT, name);
    if (number % 2) end(&refs[number - 1]);
  }
  for (int number = 0; number < COUNT; number++) {
    (void)snprintf(name, sizeof name, "%d", number);
    assert_int_equal(tree_child(registry, &ROOT, name), number % 2);
    if (number % 2) assert_int_equal(dispatch->found->index, refs[number].index);
  }
  assert_int_equal(tree_children(registry, &ROOT, 0), COUNT / 2);
}

static void restarts_once_the_children_are_gone_and_the_pause_is_over(void **state) {
  (void)state;
  struct actor_ref parent = spawn(&ROOT, NULL);
  struct actor_ref child = spawn(&parent, NULL);
  int32_t envelope = mailbox_send(registry, &parent, 0);
  supervision_restart(registry, &parent);
  mailbox_mark(registry, &parent, STATE_PAUSED, 0);
  assert_int_equal(take_turn(&parent), STEP_CLEAR);
  assert_int_equal(take_turn(&parent), STEP_NONE);
  struct actor_ref late;
  assert_int_equal(tree_add(registry, &plan, 0, &parent, NULL, NULL, 0, &late), TREE_PARENT_STOPPED);
  end(&child);
  mailbox_mark(registry, &parent, 0, 0);
  assert_int_equal(take_turn(&parent), STEP_FINISH);
  assert_int_equal(take_turn(&parent), STEP_NONE);
  mailbox_mark(registry, &parent, 0, STATE_PAUSED);
  assert_int_equal(take_turn(&parent), STEP_INIT);
  assert_int_equal(take_turn(&parent), envelope);
}

static void doubles_the_backoff_within_the_window(void **state) {
  (void)state;
  struct actor_ref ref = spawn(&ROOT, NULL);
  struct restart_policy policy = {RESTART_ONE_FOR_ONE, 2, 1000, 10, false};
  assert_true(supervision_count_restart(registry, &ref, &policy, 0) == 10);
  assert_true(supervision_count_restart(registry, &ref, &policy, 500) == 20);
  assert_true(supervision_count_restart(registry, &ref, &policy, 1000) == 20);
  assert_true(supervision_count_restart(registry, &ref, &policy, 1001) < 0);
}

static void *reserve_all(void *ref) {
  intptr_t count = 0;
  while (mailbox_reserve(registry, ref) == MAILBOX_RESERVED) {
    count++;
  }
  return (void *)count;
}

static void promises_other_threads_just_the_space_that_there_is(void **state) {
  (void)state;
  enum { THREADS = 4, LIMIT = 100000 };
  plan.limit = LIMIT;
  struct actor_ref ref = spawn(&ROOT, NULL);
  pthread_t threads[THREADS];
  for (int number = 0; number < THREADS; number++) {
    assert_int_equal(pthread_create(&threads[number], NULL, reserve_all, &ref), 0);
  }
  intptr_t promised = 0;
  for (int number = 0; number < THREADS; number++) {
    void *count = NULL;
    pthread_join(threads[number], &count);
    promised += (intptr_t)count;
  }
  assert_int_equal(promised, LIMIT);
  assert_int_equal(mailbox_admit(registry, &ref, ENTRY_IF_SPACE, 0), MAILBOX_FULL);
  int32_t envelope = mailbox_admit(registry, &ref, ENTRY_RESERVED, 0);
  assert_int_equal(take_turn(&ref), envelope);
  assert_int_equal(mailbox_size(registry, &ref), LIMIT - 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(gives_actors_turns_of_one_message, set_up, tear_down),
      cmocka_unit_test_setup_teardown(keeps_a_stale_ref_from_the_next_actor_in_its_place, set_up, tear_down),
      cmocka_unit_test_setup_teardown(finds_each_of_many_names, set_up, tear_down),
      cmocka_unit_test_setup_teardown(restarts_once_the_children_are_gone_and_the_pause_is_over, set_up, tear_down),
      cmocka_unit_test_setup_teardown(doubles_the_backoff_within_the_window, set_up, tear_down),
      cmocka_unit_test_setup_teardown(promises_other_threads_just_the_space_that_there_is, set_up, tear_down),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
