#include "cell/budget.h"

#include <stdatomic.h>
#include <stdint.h>
#include <sys/resource.h>
#include <uv.h>

#include "base/cgroup.h"

enum { REPORT_EVERY = 256 << 10, SURELY_ALLOWED = 8 << 20, REVIEWS_A_LIMIT = 32 };
enum { LEAST_LEEWAY = 2 << 20, PARTS_A_LIMIT_FOR_GROWTH = 4 };

static atomic_size_t limit; // 0 until it is set or needed
static atomic_size_t total;
static atomic_size_t collected;
static atomic_size_t recovered; // the least that the total has been since a recovery took it past the limit; else 0
static _Thread_local struct account *selected;
static void (*request_review)(void);

void budget_on_excess(void (*callback)(void)) {
  request_review = callback;
}

static uint64_t lower(uint64_t bytes, uint64_t bound) {
  return bound > 0 && bound < bytes ? bound : bytes;
}

static size_t limit_in_force(void) {
  struct rlimit addresses = {0};
  if (limit) return limit;
  getrlimit(RLIMIT_AS, &addresses);
  uint64_t bytes = lower(uv_get_total_memory(), uv_get_constrained_memory());
  bytes = lower(bytes, cgroup_memory_limit("/proc/self/cgroup", "/sys/fs/cgroup"));
  limit = lower(bytes, addresses.rlim_cur) / 2;
  return limit;
}

void budget_set_limit(double bytes) {
  limit = (size_t)bytes;
}

double budget_limit(void) {
  return (double)limit_in_force();
}

double budget_used(void) {
  return (double)total;
}

static size_t publish(struct account *account) {
  size_t change = account->used - account->reported;
  account->reported = account->used;
  account->credit = REPORT_EVERY;
  return atomic_fetch_add(&total, change) + change;
}

// Returns how much of all heaps is known not to be garbage.
static size_t note_collection(struct account *account) {
  size_t change = account->used - account->collected;
  account->collected = account->review_at = account->used;
  return atomic_fetch_add(&collected, change) + change;
}

bool budget_report(struct account *account, size_t growth) {
  size_t in_all = publish(account);
  if (account->used < account->collected) note_collection(account);
  // Finding the default takes several files, which a small app need never read.
  if ((!limit && in_all < SURELY_ALLOWED) || in_all <= limit_in_force()) {
    account->when_passed = 0;
    if (recovered) recovered = 0;
    return true;
  }
  if (!account->grants_all && growth > limit / 2 && (growth > limit || in_all / 2 > limit)) {
    account->used -= growth;
    publish(account);
    return false;
  }
  if (account->used >= account->review_at) request_review();
  return true;
}

void budget_select(struct account *account) {
  selected = account;
}

enum budget_verdict budget_review(void) {
  struct account *account = selected;
  size_t in_all = publish(account);
  size_t surely_live = note_collection(account);
  size_t most = limit_in_force();
  size_t step = most / REVIEWS_A_LIMIT;
  if (in_all < recovered) recovered = in_all;
  // Or a heap just under the limit would spend all its time collecting.
  account->review_at = account->used + step;
  if (in_all <= most) {
    account->when_passed = 0;
    return BUDGET_KEPT;
  }
  if (!account->when_passed || account->used < account->when_passed) account->when_passed = account->used;
  size_t leeway = step > LEAST_LEEWAY ? step : LEAST_LEEWAY;
  // A cell whose data does not grow is not to blame for another's.
  bool is_to_blame = account->used > most || account->used > account->when_passed + leeway;
  bool is_certain = in_all <= surely_live + step || account->used > most || in_all > most + most / 2;
  account->is_blamed = is_to_blame && is_certain;
  return account->is_blamed ? BUDGET_PASSED : BUDGET_IN_DOUBT;
}

// What this cell has freed since its last report counts at once.
static size_t total_now(void) {
  return total + (selected->used - selected->reported);
}

enum budget_verdict budget_standing(void) {
  if (!limit || total_now() <= limit) return BUDGET_KEPT;
  if (selected->used >= selected->review_at) return BUDGET_IN_DOUBT;
  return selected->when_passed && selected->is_blamed ? BUDGET_PASSED : BUDGET_KEPT;
}

void budget_note_recovery(void) {
  if (limit && total_now() > limit) recovered = total_now();
}

bool budget_is_far_passed(void) {
  size_t allowed = recovered > limit ? recovered : limit;
  return limit && total_now() > allowed + limit / PARTS_A_LIMIT_FOR_GROWTH;
}

void budget_review_after(int bytes) {
  selected->review_at = 0;
  selected->credit = bytes;
}

void budget_excuse(void) {
  selected->when_passed = 0;
}

bool budget_grant_all(bool grants_all) {
  bool previous = selected->grants_all;
  selected->grants_all = grants_all;
  return previous;
}
