#include "app/run.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "app/control.h"
#include "base/memory.h"
#include "base/signals.h"
#include "cell/runtime.h"

// Otherwise the first file opened would take the place of a closed one, and get the results or the log. Opened the
// wrong way round, it fails as the closed one would.
static void fill_standard_descriptors(void) {
  for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++) {
    if (fcntl(descriptor, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0) exit(EXIT_FAILED);
  }
}

// Each cell and each connection takes descriptors, and the usual soft limit is only 1,024.
static void allow_many_descriptors(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// libuv and C++ abort when they cannot have a thread's stack or a block.
static void explain_abort(int number) {
  if (errno == ENOMEM) memory_run_out(); // NOLINT(bugprone-signal-handler, cert-sig30-c): the process is ending
  (void)signal(number, SIG_DFL);
}

static void expect_address_space_to_run_out(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) (void)signal(SIGABRT, explain_abort);
}

void app_run(const struct invocation *invocation, const char *data_folder, bool virtual_clock) {
  fill_standard_descriptors();
  allow_many_descriptors();
  expect_address_space_to_run_out();
  signals_survive_failed_writes();

  struct app *app = app_new(invocation, data_folder, virtual_clock);
  control_start(app);
  runtime_run(app_runtime(app));
  app_exit(app);
  abort();
}
