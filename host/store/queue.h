// Queues, as rows. A message has no row of its own, since a row costs more than all else that is done for it:
//
//   blocks   1 {"a":1}⏎{"a":2}⏎{"a":3}⏎{"a":4}⏎{"a":5}⏎      written once; deleted with the last of its spans
//   spans      (done)   2 delayed  3─────4 leased  5 ready     consecutive messages of one block that share a state
//
// A change to some of a span's messages cuts the span first.
#pragma once

#include "store/transaction.h"

// Applies the transaction's outcomes, between database_begin and database_commit.
void queue_settle(struct database *database, struct store_transaction *transaction);
// Once the transaction is committed.
void queue_confirm(struct store_transaction *transaction);
