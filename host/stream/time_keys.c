#include "stream/time_keys.h"

#include <math.h>
#include <stdlib.h>

#include "base/hash.h"
#include "value/keys.h"

enum { FIRST_SLOTS = 64, MOST_KEYS = 256 * 1024 };

// The store holds this struct. A hash of 0 marks an empty slot, and in the store stands for `least`.
struct entry {
  uint64_t hash;
  double time;
};

void time_keys_init(struct time_keys *keys) {
  keys->greatest = keys->least = keys->floor = -INFINITY;
}

void time_keys_free(struct time_keys *keys) {
  bytes_free(&keys->slots);
  bytes_free(&keys->changes);
}

void time_keys_make_durable(struct time_keys *keys) {
  keys->is_durable = true;
}

// The same in every run.
static uint64_t hash_of(const struct scalar *key) {
  struct scalar integer;
  key = scalar_canonical(key, &integer);
  if (key->kind == SCALAR_STRING) return hash_bytes(key->text.data, key->text.size) | 1U;
  // Adding 0 makes -0 the same bytes as 0.
  double parts[] = {key->kind == SCALAR_NUMBER ? key->number + 0.0 : 0, key->residue * 8.0 + key->kind};
  return hash_bytes(parts, sizeof parts) | 1U;
}

static size_t count_in(const struct bytes *entries) {
  return entries->size / sizeof(struct entry);
}

static struct entry *slot_of(const struct time_keys *keys, uint64_t hash) {
  for (uint64_t place = keys_hash((struct span){(const char *)&hash, sizeof hash});; place++) {
    struct entry *slot = (struct entry *)keys->slots.data + (place & (count_in(&keys->slots) - 1));
    if (slot->hash == hash || slot->hash == 0) return slot;
  }
}

double time_keys_reached(const struct time_keys *keys, const struct scalar *key) {
  const struct entry *slot = keys->count > 0 ? slot_of(keys, hash_of(key)) : NULL;
  return slot && slot->hash ? fmax(slot->time, keys->least) : keys->least;
}

// Appends the entries that still matter.
static void list_entries(const struct time_keys *keys, struct bytes *list) {
  const struct entry *slots = (const struct entry *)keys->slots.data;
  double needless = fmax(keys->floor, keys->least);
  for (size_t place = 0; place < count_in(&keys->slots); place++) {
    if (slots[place].hash && slots[place].time > needless) bytes_append(list, &slots[place], sizeof *slots);
  }
}

static int latest_first(const void *one, const void *other) {
  double first = ((const struct entry *)one)->time;
  double second = ((const struct entry *)other)->time;
  return (first < second) - (first > second);
}

static void make_room(struct time_keys *keys) {
  struct bytes kept = {0};
  list_entries(keys, &kept);
  struct entry *entries = (struct entry *)kept.data;
  keys->count = count_in(&kept);
  if (keys->count > MOST_KEYS / 2) {
    qsort(entries, keys->count, sizeof *entries, latest_first);
    keys->count = MOST_KEYS / 2;
    keys->least = entries[keys->count].time;
    keys->must_replace = true;
  }
  size_t size = FIRST_SLOTS * sizeof *entries;
  while (size < 4 * keys->count * sizeof *entries) {
    size *= 2;
  }
  bytes_free(&keys->slots);
  memset(bytes_reserve(&keys->slots, size), 0, size);
  keys->slots.size = size;
  for (size_t place = 0; entries && place < keys->count; place++) {
    *slot_of(keys, entries[place].hash) = entries[place];
  }
  bytes_free(&kept);
}

// False if the key had come that far already.
static bool put(struct time_keys *keys, struct entry entry) {
  if (2 * keys->count >= count_in(&keys->slots)) make_room(keys);
  struct entry *slot = slot_of(keys, entry.hash);
  if (slot->hash && slot->time >= entry.time) return false;
  keys->count += slot->hash == 0;
  *slot = entry;
  return true;
}

void time_keys_note(struct time_keys *keys, const struct scalar *key, double time) {
  struct entry entry = {hash_of(key), time};
  keys->greatest = fmax(keys->greatest, time);
  if (put(keys, entry) && keys->is_durable) bytes_append(&keys->changes, &entry, sizeof entry);
}

void time_keys_forget(struct time_keys *keys, double floor) {
  keys->floor = floor;
  if (keys->greatest > floor || keys->greatest == -INFINITY) return;
  time_keys_free(keys);
  keys->count = 0;
  keys->greatest = keys->least = -INFINITY;
  keys->must_replace = true;
}

void time_keys_cut(struct time_keys *keys, struct time_keys_cut *cut) {
  struct bytes *changes = &keys->changes;
  keys->stored_count += count_in(changes);
  // Replacing them all only when most are out of date keeps the cost of each change constant.
  cut->replaces = keys->must_replace || keys->stored_count > 2 * keys->count + FIRST_SLOTS;
  if (cut->replaces) {
    changes->size = 0;
    list_entries(keys, changes);
    if (keys->least > keys->floor) bytes_append(changes, &(struct entry){0, keys->least}, sizeof(struct entry));
    keys->stored_count = count_in(changes);
    keys->must_replace = false;
  }
  cut->entries = changes->data;
  cut->size = changes->size;
  changes->size = 0;
}

void time_keys_restore(struct time_keys *keys, const char *entries, size_t size) {
  struct span rest = {entries, size};
  for (struct entry entry; packed_take(&rest, &entry, sizeof entry);) {
    keys->greatest = fmax(keys->greatest, entry.time);
    if (entry.hash) {
      put(keys, entry);
    } else {
      keys->least = fmax(keys->least, entry.time);
    }
  }
  keys->must_replace = true;
}
