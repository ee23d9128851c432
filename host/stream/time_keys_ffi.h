// How far the time has gone for each key, for what an operator does above the stage's floor. That happens only once an
// input has been silent, and lets the operator fail just those events that would count out of order.
struct time_keys;

// What is to be stored: entries to add to those of earlier cuts, or to replace them all.
struct time_keys_cut {
  const char *entries;
  size_t size;
  bool replaces;
};

// From now on it keeps what `time_keys_cut` needs.
void time_keys_make_durable(struct time_keys *keys);
// The bytes are valid until it is next changed.
void time_keys_cut(struct time_keys *keys, struct time_keys_cut *cut);
// Adds stored entries. The next cut replaces them.
void time_keys_restore(struct time_keys *keys, const char *entries, size_t size);
