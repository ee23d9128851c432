enum budget_verdict {
  BUDGET_KEPT,
  BUDGET_IN_DOUBT, // it is passed, but other cells' garbage may be why
  BUDGET_PASSED,
};

// Any thread. Without a call, the limit is half of what the process may use.
void budget_set_limit(double bytes);
double budget_limit(void);
double budget_used(void);
// On a cell's turn, just after a full collection.
enum budget_verdict budget_review(void);
// For a cell that is to take on more with no handler to interrupt. BUDGET_IN_DOUBT means that a review is due.
enum budget_verdict budget_standing(void);
// What was taken on before the limit was passed may grow until this is true, so that most of it can finish.
bool budget_is_far_passed(void);
// Stored state has been read back. Until the total falls again, it stands for the limit in budget_is_far_passed.
void budget_note_recovery(void);
// What this cell has gained so far is not held against its later handlers.
void budget_excuse(void);
// While true, this cell is refused no block, and the process ends if the system has none. Returns the previous setting.
bool budget_grant_all(bool grants_all);
