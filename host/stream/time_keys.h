#pragma once

#include <stdbool.h>

#include "base/bytes.h"
#include "value/scalar.h"

#include "stream/time_keys_ffi.h"

// Keys are known by a hash of 64 bits. Past a limit, the older half are forgotten, and every key then counts as having
// come as far as they had. A zeroed one is ready after time_keys_init.
struct time_keys {
  double greatest; // no key has come further
  double least;    // every key counts as having come this far
  double floor;
  struct bytes slots;
  size_t count;
  bool is_durable;
  bool must_replace;
  size_t stored_count;
  struct bytes changes;
};

void time_keys_init(struct time_keys *keys);
void time_keys_free(struct time_keys *keys);
// An event of the key that is older than this is late. Worth asking only for one that is older than `greatest`.
double time_keys_reached(const struct time_keys *keys, const struct scalar *key);
// The key has had an event or a deadline at this time.
void time_keys_note(struct time_keys *keys, const struct scalar *key, double time);
// No event older than `floor` will be asked about any more.
void time_keys_forget(struct time_keys *keys, double floor);
