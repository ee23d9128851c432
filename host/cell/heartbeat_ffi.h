// How the watchdog tells one handler from the next. Lua writes it as each handler starts or resumes.
struct heartbeat {
  uint32_t beat;
  int32_t kind; // from heartbeat_add_kind; 0 for a handler with the default limit and no name
};

// What the hook asks Lua about. The answer is the error to raise in the user's code, if any.
enum interruption { INTERRUPT_NONE, INTERRUPT_RUNAWAY, INTERRUPT_MEMORY };

// These are for the cell whose turn it is.
struct heartbeat *heartbeat_own(void);
// Names a kind of handler for the log, and gives its limit: 0 for the default, infinity for none.
int32_t heartbeat_add_kind(const char *name, double limit_ms);
// Sets the default, and prepares the Lua state so that compiled loops can be stopped.
void heartbeat_enforce(double limit_ms);
// The error that stops a runaway has reached eddy's own code, so the user's may run again.
void heartbeat_end_runaway(void);
