#include "rule/index.h"

#include <stdlib.h>

#include "base/memory.h"

struct index_entry {
  struct hash_link link;
  struct candidate found;
  uint64_t field_set;
  struct index_entry *sibling;
};

struct field_set {
  uint64_t fields;
  size_t entries;
};

// These are summed, so that the order of the fields does not matter.
static uint64_t hash_of(int field, const struct scalar *value) {
  return scalar_hash(value) * (2 * (uint64_t)field + 1);
}

static struct field_set *sets_end(const struct index *index) {
  return (struct field_set *)index->field_sets.data + index->field_sets.size / sizeof(struct field_set);
}

static struct field_set *set_of(struct index *index, uint64_t fields) {
  struct field_set *sets = (struct field_set *)index->field_sets.data;
  for (size_t number = 0; number < index->field_sets.size / sizeof *sets; number++) {
    if (sets[number].fields == fields) return &sets[number];
  }
  bytes_append(&index->field_sets, &(struct field_set){fields, 0}, sizeof *sets);
  return sets_end(index) - 1;
}

static bool is_indexed(const struct index *index, const struct index_entry *wanted) {
  for (struct hash_link *link = hash_table_find(&index->entries, wanted->link.hash); link; link = link->next) {
    const struct index_entry *entry = (struct index_entry *)link;
    bool is_alike = link->hash == wanted->link.hash && entry->field_set == wanted->field_set;
    if (is_alike && entry->found.item == wanted->found.item) return true;
  }
  return false;
}

static int add_entry(struct index *index, struct index_entry wanted, bool only_once, struct index_entry **entries) {
  if (only_once && is_indexed(index, &wanted)) return 0;
  wanted.sibling = *entries;
  *entries = memcpy(memory_resize(NULL, sizeof wanted), &wanted, sizeof wanted);
  hash_table_add(&index->entries, &(*entries)->link);
  set_of(index, wanted.field_set)->entries++;
  return 1;
}

static bool is_further_choice(struct filter filter, size_t number) {
  return number < filter.count && filter.tests[number].kind == TEST_OR_EQUAL;
}

int index_add(struct index *index, struct filter filter, uint64_t ignored, struct candidate found, bool only_once,
              struct index_entry **entries) {
  struct index_entry wanted = {.found = found};
  // Only one test with choices is used, as each would multiply the filings.
  size_t choice = filter.count;
  for (size_t number = 0; number < filter.count; number++) {
    const struct test *test = &filter.tests[number];
    uint64_t field = UINT64_C(1) << test->field;
    if (test->kind != TEST_EQUAL || (ignored | wanted.field_set) & field) continue;
    if (!is_further_choice(filter, number + 1)) {
      wanted.link.hash += hash_of(test->field, &test->value);
    } else if (choice == filter.count) {
      choice = number;
    } else {
      continue;
    }
    wanted.field_set |= field;
  }
  if (choice == filter.count) return add_entry(index, wanted, only_once, entries);
  int added = 0;
  do {
    struct index_entry chosen = wanted;
    chosen.link.hash += hash_of(filter.tests[choice].field, &filter.tests[choice].value);
    added += add_entry(index, chosen, only_once, entries);
  } while (is_further_choice(filter, ++choice));
  return added;
}

void index_remove(struct index *index, struct index_entry **entries) {
  while (*entries) {
    struct index_entry *entry = *entries;
    *entries = entry->sibling;
    hash_table_remove(&index->entries, &entry->link);
    struct field_set *set = set_of(index, entry->field_set);
    if (--set->entries == 0) {
      *set = sets_end(index)[-1];
      index->field_sets.size -= sizeof *set;
    }
    free(entry);
  }
  if (index->field_sets.size == 0) bytes_free(&index->field_sets);
}

static int by_number(const void *one, const void *other) {
  uint64_t first = ((const struct candidate *)one)->number;
  uint64_t second = ((const struct candidate *)other)->number;
  return (first > second) - (first < second);
}

static void sort_without_repeats(struct bytes *found) {
  struct candidate *items = (struct candidate *)found->data;
  size_t count = found->size / sizeof *items;
  if (count < 2) return;
  qsort(items, count, sizeof *items, by_number);
  size_t kept = 1;
  for (size_t number = 1; number < count; number++) {
    if (items[number].item != items[kept - 1].item) items[kept++] = items[number];
  }
  found->size = kept * sizeof *items;
}

void index_find(const struct index *index, struct fields *fields, struct bytes *found) {
  const struct field_set *sets = (struct field_set *)index->field_sets.data;
  found->size = 0;
  for (size_t number = 0; number < index->field_sets.size / sizeof *sets; number++) {
    uint64_t hash = 0;
    for (uint64_t rest = sets[number].fields; rest; rest &= rest - 1) {
      hash += hash_of(__builtin_ctzll(rest), fields_value(fields, __builtin_ctzll(rest)));
    }
    for (struct hash_link *link = hash_table_find(&index->entries, hash); link; link = link->next) {
      if (link->hash == hash) bytes_append(found, &((struct index_entry *)link)->found, sizeof(struct candidate));
    }
  }
  sort_without_repeats(found);
}
