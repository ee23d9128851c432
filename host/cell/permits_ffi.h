// A counting semaphore for cells, which cannot block: a cell that gets no permit is sent a notice when it has one.
// Permits go to the waiting cells in the order that they asked. Any thread.
struct permits;

// It is never freed, since a cell may use it at any time.
struct permits *permits_new(int32_t limit);
// Permits that are out beyond a lower limit are withdrawn as they are released.
void permits_set_limit(struct permits *permits, int32_t limit);
// After false, the token is posted once a permit belongs to the caller.
bool permits_acquire(struct permits *permits, struct cell *cell, double token);
void permits_release(struct permits *permits);
