#pragma once

#include "stream/time_record.h"

void time_journal_note_entry(struct time_journal *journal, const struct time_record *record);
// Every event that has entered so far, and does not come after this one, has now left.
void time_journal_note_exit(struct time_journal *journal, const struct time_stamp *stamp);
// Puts the chunk's events that have not left into `kept`, as a chunk. False if the chunk is corrupt.
bool time_journal_filter(const struct time_journal *journal, struct span chunk, struct bytes *kept,
                         struct time_stamp *last);
