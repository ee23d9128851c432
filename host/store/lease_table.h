// The leases of all consumers in all processes: a small file in shared memory, with a numbered slot for each consumer.
//
// A consumer locks its slot, so the kernel reports its death at once. The slot also holds a deadline, which reveals a
// frozen consumer, and the turn of the last message begun, which reveals what a crash interrupted. A turn is a
// message's number in the order that its consumer took it. None of this waits for the disk, and the file holds nothing
// that must last: without it, every lease has simply ended.
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct lease_table;

enum turn_mark { TURN_BEGUN, TURN_ENDED, TURN_MARKS };

struct slot {
  int32_t number; // from 1; 0 for none
  int descriptor;
};

// NULL with errno set, if it fails. Any thread may use the result, which lasts as long as the process.
struct lease_table *lease_table_open(const char *folder);

// Returns 0 or an errno; EUSERS if every slot is taken.
int lease_table_join(struct lease_table *leases, struct slot *slot);
void lease_table_leave(struct slot *slot);
void lease_table_renew(struct lease_table *leases, int32_t number, double lease_ms);
bool lease_table_is_alive(struct lease_table *leases, int64_t number);

void lease_table_set_turn(struct lease_table *leases, int32_t number, enum turn_mark mark, int64_t turn);
int64_t lease_table_turn(struct lease_table *leases, int64_t number, enum turn_mark mark);

// Locks the name until this process ends. Returns 0 or an errno; EAGAIN if another process has it.
int lease_table_claim(struct lease_table *leases, const char *name);

// Counts commits, and wakes those who wait for one in any process.
void lease_table_announce(struct lease_table *leases);
uint32_t lease_table_changes(struct lease_table *leases);
void lease_table_await_change(struct lease_table *leases, uint32_t seen, double timeout_ms);
