#include "base/signals.h"

#include <signal.h>
#include <stddef.h>

static void do_nothing(int number) {
  (void)number;
}

void signals_survive_failed_writes(void) {
  const struct sigaction action = {.sa_handler = do_nothing, .sa_flags = SA_RESTART};
  sigaction(SIGPIPE, &action, NULL);
  sigaction(SIGXFSZ, &action, NULL);
}
