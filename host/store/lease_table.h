// Who is consuming, as every process can see: a small file in shared memory, with a numbered place for each consumer.
//
// A consumer locks its place, so the kernel tells at once when it has died. It also keeps a deadline there, which
// tells when it has frozen, and the turn of the last message that it began, which tells what a crash interrupted. None
// of this waits for the disk. The file holds nothing that must last: without it, every lease has simply ended.
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct roster;

enum turn_mark { TURN_BEGUN, TURN_ENDED, TURN_MARKS };

struct place {
  int32_t number; // from 1; 0 for none
  int descriptor;
};

// NULL with errno set, if it fails. Any thread may use the result, which lasts as long as the process.
struct roster *roster_open(const char *folder);

// Returns 0 or an errno; EUSERS if every place is taken.
int roster_join(struct roster *roster, struct place *place);
void roster_leave(struct place *place);
void roster_renew(struct roster *roster, int32_t number, double lease_ms);
bool roster_is_alive(struct roster *roster, int64_t number);

void roster_set_turn(struct roster *roster, int32_t number, enum turn_mark mark, int64_t turn);
int64_t roster_turn(struct roster *roster, int64_t number, enum turn_mark mark);

// Locks the name until this process ends. Returns 0 or an errno; EAGAIN if another process has it.
int roster_claim(struct roster *roster, const char *name);

// Counts commits, and wakes those who wait for one in any process.
void roster_announce(struct roster *roster);
uint32_t roster_changes(struct roster *roster);
void roster_await_change(struct roster *roster, uint32_t seen, double timeout_ms);
