// A cell's actor registry: the mailboxes of its actors, and the queue of those that wait for a turn.
//
//   a send on this cell ──────────────────────────────┐
//   another cell reserves space, and mails the values ─┴──> mailbox ──> ready queue ──> one turn
//
// Only the cell's own thread calls, and it takes no lock and makes no atomic change to send or to take a turn.
#pragma once

#include "actor/tree.h"
#include "cell/cell.h"
#include "cell/heartbeat_ffi.h"

#include "actor/mailbox_ffi.h"

void actor_registry_free(struct actor_registry *registry);
