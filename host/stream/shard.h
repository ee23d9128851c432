// Which of an operator's shards a key belongs to. Each shard is given every event, and passes over the others' keys.
#pragma once

#include "base/hash.h"
#include "value/scalar.h"

struct shard {
  int32_t number; // from 0
  int32_t count;
};

// The same in every run, so that a shard finds its stored state where it left it. Shard 0 has whatever is no key.
static inline bool shard_owns(struct shard shard, const struct scalar *key) {
  if (shard.count == 1) return true;
  struct scalar integer;
  key = scalar_canonical(key, &integer);
  uint64_t hash = 0;
  if (key->kind == SCALAR_STRING) hash = hash_bytes(key->text.data, key->text.size);
  if (key->kind == SCALAR_NUMBER) hash = hash_bytes(&(double){key->number + 0.0}, sizeof(double));
  return hash % (uint64_t)shard.count == (uint64_t)shard.number;
}
