// The events that an engine has been fed. It reads the keys of a few events ahead, to pass over those of other shards
// and to prefetch the state of the rest.
#pragma once

#include "rule/rule_state.h"
#include "stream/shard.h"
#include "stream/time.h"

enum { INPUT_RING = 16 };

// A zeroed one is empty, once its `shard` and `key_field` are set.
struct input {
  struct shard shard;
  int key_field; // that of every rule, or FIELD_NONE
  struct timed_events events;
  int32_t scanned; // how many of the events have been put in the ring or passed over
  uint32_t head;   // the ring's first entry, counted for ever
  uint32_t tail;
  int32_t offsets[INPUT_RING];
  uint64_t hashes[INPUT_RING];
  struct scalar keys[INPUT_RING];
};

// The value of the `key_field` in the event that was taken last, and its hash.
struct input_key {
  struct scalar value; // not for a key of several fields, whose bytes the next one overwrites
  uint64_t hash;
};

// Sets `event`, which borrows its bytes, and `key` if there is a `key_field`. False if no event is left.
bool input_take(struct input *input, const struct rule_state *rule, struct fields *fields, struct event *event,
                struct input_key *key);
void input_set_key_field(struct input *input, int key_field);
