// Whether a key may have several instances, only its oldest, or only its newest. A unique one has only its oldest, and
// Lua is asked before each start.
enum overlap { OVERLAP_ALLOWED, OVERLAP_OLDEST, OVERLAP_NEWEST, OVERLAP_UNIQUE };

// What engine_step asks its caller to do. The words in backquotes are the fields of `struct step`.
enum action {
  ACTION_NONE,     // no work remains until more input arrives
  ACTION_KEY,      // call engine_set_key or engine_skip_rule for the `event` and the `rule`
  ACTION_ON,       // call engine_skip_rule unless the `event` matches the `rule`'s `on`
  ACTION_UNIQUE,   // call engine_skip_rule if an instance of the `event`'s key has ended too recently
  ACTION_ROOM,     // call engine_skip_rule if the memory limit leaves no room for the `event` to start an instance
  ACTION_NO_KEY,   // the `event` would start the `rule`, but has no key
  ACTION_LATE,     // the `event` is older, by `late_ms`, than an event or a deadline that its key has had
  ACTION_FULL,     // the `event` would start the `rule`, which is at its max_instances
  ACTION_STALLED,  // remove the `instance`, which keeps waiting while no time passes
  ACTION_PASSED,   // the `instance`, whose rule is traced, has passed over the `event`
  ACTION_REPLACED, // remove the `instance`, since a newer one is about to start
  ACTION_GROWTH,   // remove the `instance`, whose trace has grown, if the memory limit leaves no room for that
  ACTION_OVERFLOW, // the `instance` is parked, and has no room to keep the `event`
  ACTION_RETURNED, // from rule/step.c: an instance has raised an error or is calling out
  ACTION_RAN,      // from rule/step.c: it has done as many actions as it was allowed
  ACTION_BLOCKED,  // too many keys and events are held; step again once a call-out is over
  // rule/step.c does these itself.
  ACTION_START,  // run the new `instance` with the `event`
  ACTION_RESUME, // the `instance`'s wait has its outcome
  ACTION_TEST,   // the `instance`'s wait needs Lua to test the `event`
};
