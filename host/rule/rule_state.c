#include "rule/rule_state.h"

#include <stdlib.h>

#include "base/memory.h"
#include "cell/heap.h"

// Asking a few instances each is quicker than keeping an index of them.
enum { MOST_UNINDEXED = 32, LEAST_INDEXED = 8 };
// A field's values set bits in a word, and it takes some 130 to set this many.
enum { MOST_VALUE_BITS = 56, MOST_INTERESTS = 4096 };

struct key_state *key_state_find(const struct rule_state *rule, const struct scalar *key, uint64_t hash) {
  for (struct hash_link *link = hash_table_find(&rule->keys, hash); link; link = link->next) {
    if (link->hash == hash && scalar_equals(&((struct key_state *)link)->key, key)) return (struct key_state *)link;
  }
  return NULL;
}

static size_t text_size(const struct scalar *key) {
  return key->kind == SCALAR_STRING ? key->text.size : 0;
}

struct key_state *key_state_new(struct rule_state *rule, const struct scalar *key, uint64_t hash) {
  struct key_state *key_state = heap_block_new(sizeof *key_state + text_size(key));
  *key_state = (struct key_state){.link.hash = hash, .rule = rule, .key = *key};
  if (key->kind == SCALAR_STRING) key_state->key.text.data = memcpy(key_state + 1, key->text.data, key->text.size);
  hash_table_add(&rule->keys, &key_state->link);
  return key_state;
}

void key_state_free(struct key_state *key_state) {
  hash_table_remove(&key_state->rule->keys, &key_state->link);
  heap_block_free(key_state, sizeof *key_state + text_size(&key_state->key));
}

// A crude hash is enough, as a chance match only costs a test.
static uint64_t bit_of(int field, const struct scalar *value) {
  struct scalar integer;
  value = scalar_canonical(value, &integer);
  uint64_t bits = value->kind;
  if (value->kind == SCALAR_NUMBER) memcpy(&bits, &(double){value->number + 0.0}, sizeof bits);
  if (value->kind == SCALAR_STRING && value->text.size > 1) {
    const uint8_t *end = (const uint8_t *)value->text.data + value->text.size;
    bits = value->text.size << 24 | (uint8_t)value->text.data[0] << 16 | end[-2] << 8 | end[-1];
  }
  return UINT64_C(1) << ((bits ^ bits >> 32) + ((uint64_t)field << 32)) * UINT64_C(0x9e3779b97f4a7c15) /
                            (UINT64_C(1) << 58);
}

static void sum_up_needs(struct instance *instance) {
  const struct wait *wait = instance->wait;
  instance->needs[0] = instance->needs[1] = UINT64_MAX;
  for (int32_t at = 0, word = 0; wait && at < wait->count; at++) {
    if (!wait->members[at].is_acting) continue;
    struct filter filter = wait_filter(wait, &wait->members[at]);
    uint64_t needs = 0;
    for (const struct test *test = filter.tests; test < filter.tests + filter.count; test++) {
      bool has_choices = test + 1 < filter.tests + filter.count && test[1].kind == TEST_OR_EQUAL;
      if (test->kind != TEST_EQUAL || has_choices) continue;
      needs |= bit_of(test->field, &test->value);
      instance->key_state->rule->equated_fields |= UINT64_C(1) << test->field;
    }
    instance->needs[word] &= needs;
    word = !word;
  }
}

void key_state_reindex(struct instance *instance) {
  struct index *index = instance->key_state->index;
  sum_up_needs(instance);
  if (!index) return;
  index_remove(index, &instance->entries);
  const struct wait *wait = instance->wait;
  for (int32_t at = 0; wait && at < wait->count; at++) {
    if (!wait->members[at].is_acting) continue;
    struct candidate found = {instance->item.number, instance};
    index_add(index, wait_filter(wait, &wait->members[at]), 0, found, false, &instance->entries);
  }
}

void key_state_add(struct key_state *key_state, struct instance *instance) {
  instance->key_state = key_state;
  instance->older = key_state->youngest;
  *(key_state->youngest ? &key_state->youngest->younger : &key_state->oldest) = instance;
  key_state->youngest = instance;
  if (++key_state->count <= MOST_UNINDEXED || key_state->index) return;
  key_state->index = memory_new(sizeof *key_state->index);
  for (struct instance *each = key_state->oldest; each; each = each->younger) {
    key_state_reindex(each);
  }
}

void key_state_remove(struct instance *instance) {
  struct key_state *key_state = instance->key_state;
  *(instance->older ? &instance->older->younger : &key_state->oldest) = instance->younger;
  *(instance->younger ? &instance->younger->older : &key_state->youngest) = instance->older;
  if (--key_state->count == 0) key_state->is_exclusive = false;
  if (!key_state->index) return;
  index_remove(key_state->index, &instance->entries);
  if (key_state->count >= LEAST_INDEXED) return;
  for (struct instance *each = key_state->oldest; each; each = each->younger) {
    index_remove(key_state->index, &each->entries);
  }
  free(key_state->index);
  key_state->index = NULL;
}

void key_state_find_candidates(const struct key_state *key_state, struct fields *fields, struct bytes *found) {
  bool wants_all = key_state->rule->is_traced;
  if (key_state->index && !wants_all) {
    index_find(key_state->index, fields, found);
    return;
  }
  found->size = 0;
  uint64_t lacking = UINT64_MAX;
  for (uint64_t rest = key_state->rule->equated_fields; rest; rest &= rest - 1) {
    lacking &= ~bit_of(__builtin_ctzll(rest), fields_value(fields, __builtin_ctzll(rest)));
  }
  for (struct instance *instance = key_state->oldest; instance; instance = instance->younger) {
    if (instance->needs[0] & lacking && instance->needs[1] & lacking && !wants_all) continue;
    if (!instance->wait || !(wants_all || wait_concerns(instance->wait, fields))) continue;
    *(struct candidate *)bytes_room(found, sizeof(struct candidate)) =
        (struct candidate){instance->item.number, instance};
    found->size += sizeof(struct candidate);
  }
}

static void count_values(struct rule_state *rule, struct filter filter) {
  for (size_t number = 0; number < filter.count; number++) {
    const struct test *test = &filter.tests[number];
    if (test->kind > TEST_OR_EQUAL) continue;
    uint64_t *seen = &rule->values_seen[test->field];
    *seen |= UINT64_C(1) << scalar_hash(&test->value) % 64;
    if (__builtin_popcountll(*seen) > MOST_VALUE_BITS) rule->varying_fields |= UINT64_C(1) << test->field;
  }
}

void router_learn(struct index *router, struct rule_state *rule, const struct wait *wait) {
  for (int32_t at = 0; at < wait->count; at++) {
    if (!wait->members[at].is_acting) continue;
    struct filter filter = wait_filter(wait, &wait->members[at]);
    uint64_t ignored = rule->interest_count < MOST_INTERESTS ? rule->varying_fields : UINT64_MAX;
    int added = index_add(router, filter, ignored, (struct candidate){rule->number, rule}, true, &rule->interests);
    rule->interest_count += added;
    if (added > 0) count_values(rule, filter);
  }
}

void router_update(struct index *router, struct rule_state *rule) {
  index_remove(router, &rule->catch_all);
  if (rule->held_keys == 0 && !rule->is_traced) return;
  index_add(router, (struct filter){0}, 0, (struct candidate){rule->number, rule}, false, &rule->catch_all);
}
