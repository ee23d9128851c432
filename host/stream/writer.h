// Appends lines to a file or to standard output from a thread of its own, so that a slow disk or reader stalls no cell.
//
//   writer_append ──> pending ══swap══> writing ──> write, fdatasync ──> notices to those who asked before the swap
//
// Any thread may call. Each append stays in one piece, and appends keep their order. Whatever gathers during one write
// or sync goes in the next, which is how syncs are shared.
#pragma once

#include <stddef.h>

#include "cell/cell.h"
#include "stream/writer_ffi.h"
