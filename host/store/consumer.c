#include "store/consumer.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"

// Neither a consumer's death nor the creation of the database is announced, so waiting consumers also poll.
enum { RENEWAL_MS = 200, LOOK_FOR_DEAD_MS = 1000, LOOK_FOR_FILE_MS = 50 };

void consumers_init(struct consumers *all, store_post *post) {
  all->post = post;
  pthread_mutex_init(&all->lock, NULL);
}

static void wake_if_due(struct consumer *consumer) {
  struct lease_table *leases = consumer->all->leases;
  if (!consumer->watching) return;
  bool changed = leases && (!consumer->slot.number || lease_table_changes(leases) != consumer->seen_changes);
  double waited_ms = clock_monotonic_ms() - consumer->watching_since_ms;
  if (!changed && waited_ms < (leases ? LOOK_FOR_DEAD_MS : LOOK_FOR_FILE_MS)) return;
  consumer->watching = false;
  consumer->all->post(consumer->recipient, consumer->token, 0);
}

void consumers_announce(struct consumers *all, bool wakes_own) {
  if (!wakes_own) return lease_table_announce(all->leases);
  pthread_mutex_lock(&all->lock);
  lease_table_announce(all->leases);
  for (struct consumer *consumer = all->first; consumer; consumer = consumer->next)
    wake_if_due(consumer);
  pthread_mutex_unlock(&all->lock);
}

static void *renew_leases(void *argument) {
  struct consumers *all = argument;
  for (;;) {
    struct lease_table *leases = all->leases;
    uint32_t seen = leases ? lease_table_changes(leases) : 0;
    pthread_mutex_lock(&all->lock);
    for (struct consumer *consumer = all->first; consumer; consumer = consumer->next) {
      if (consumer->slot.number) lease_table_renew(all->leases, consumer->slot.number, consumer->lease_ms);
      wake_if_due(consumer);
    }
    pthread_mutex_unlock(&all->lock);
    if (leases) {
      lease_table_await_change(leases, seen, RENEWAL_MS);
    } else {
      usleep(LOOK_FOR_FILE_MS * 1000);
    }
  }
  return NULL;
}

struct consumer *consumers_add(struct consumers *all, const char *queue, double lease_ms, void *recipient,
                               double token) {
  struct consumer *consumer = memory_new(sizeof *consumer);
  *consumer = (struct consumer){.all = all, .lease_ms = lease_ms, .recipient = recipient, .token = token};
  consumer->queue = memory_copy_string(queue);
  pthread_mutex_lock(&all->lock);
  consumer->next = all->first;
  all->first = consumer;
  if (!all->has_thread) pthread_detach(thread_start("eddy-leases", renew_leases, all));
  all->has_thread = true;
  pthread_mutex_unlock(&all->lock);
  return consumer;
}

int consumer_prepare(struct consumer *consumer) {
  struct lease_table *leases = consumer->all->leases;
  int error = 0;
  pthread_mutex_lock(&consumer->all->lock);
  if (!consumer->slot.number) {
    error = lease_table_join(leases, &consumer->slot);
    // Turns continue from the slot's previous consumer, whose last turn is still needed to put its messages back.
    consumer->last_turn = lease_table_turn(leases, consumer->slot.number, TURN_BEGUN);
  }
  if (!error) lease_table_renew(leases, consumer->slot.number, consumer->lease_ms);
  consumer->seen_changes = lease_table_changes(leases);
  pthread_mutex_unlock(&consumer->all->lock);
  return error;
}

void consumer_begin(struct consumer *consumer, double turn) {
  lease_table_set_turn(consumer->all->leases, consumer->slot.number, TURN_BEGUN, (int64_t)turn);
}

void consumer_end(struct consumer *consumer, double turn) {
  lease_table_set_turn(consumer->all->leases, consumer->slot.number, TURN_ENDED, (int64_t)turn);
}

void consumer_watch(struct consumer *consumer) {
  pthread_mutex_lock(&consumer->all->lock);
  consumer->watching = true;
  consumer->watching_since_ms = clock_monotonic_ms();
  wake_if_due(consumer);
  pthread_mutex_unlock(&consumer->all->lock);
}

void consumer_close(struct consumer *consumer) {
  pthread_mutex_lock(&consumer->all->lock);
  struct consumer **link = &consumer->all->first;
  while (*link != consumer)
    link = &(*link)->next;
  *link = consumer->next;
  pthread_mutex_unlock(&consumer->all->lock);
  lease_table_leave(&consumer->slot);
  free(consumer->queue);
  free(consumer);
}
