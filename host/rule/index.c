#include "rule/index.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

// Which values a bound is for. A bound such as "12" is indexed twice: for other strings, and for numbers.
enum bounded_values { BOUNDS_NUMERIC, BOUNDS_STRINGS, BOUNDS_NUMBERS };
// An entry's `item.number`, which decides between equal bounds and an event's value.
enum { RANK_INCLUSIVE, RANK_VALUE, RANK_STRICT };

// The fields that some filters want equal, and the one that they compare with a bound.
struct field_set {
  uint64_t fields;
  int bounded_field;
  int sign; // 1 for a lower bound, -1 for an upper one, and 0 for none
  enum bounded_values values;
};

struct counted_set {
  struct field_set set;
  size_t entries;
};

// The entries with one field set and one hash, by their bound times its sign.
struct bounds {
  struct hash_link link;
  struct field_set set;
  struct deadline_queue queue;
};

struct index_entry {
  union {
    struct hash_link link;
    struct deadline_item item; // if it has a bound
  };
  struct candidate found;
  struct field_set set;
  bool is_only_once; // only such an entry stands in for a like one, as any other may be removed on its own
  struct index_entry *sibling;
  struct span text; // a bound that is a string. Its bytes follow the entry
};

// These are summed, so that the order of the fields does not matter.
static uint64_t hash_of(int field, const struct scalar *value) {
  return scalar_hash(value) * (2 * (uint64_t)field + 1);
}

static bool are_same(struct field_set one, struct field_set other) {
  return one.fields == other.fields && one.bounded_field == other.bounded_field && one.sign == other.sign &&
         one.values == other.values;
}

static struct counted_set *sets_end(const struct index *index) {
  return (struct counted_set *)index->field_sets.data + index->field_sets.size / sizeof(struct counted_set);
}

static struct counted_set *set_of(struct index *index, struct field_set set) {
  struct counted_set *sets = (struct counted_set *)index->field_sets.data;
  for (size_t number = 0; number < index->field_sets.size / sizeof *sets; number++) {
    if (are_same(sets[number].set, set)) return &sets[number];
  }
  bytes_append(&index->field_sets, &(struct counted_set){set, 0}, sizeof *sets);
  return sets_end(index) - 1;
}

static struct bounds *find_bounds(const struct index *index, struct field_set set, uint64_t hash) {
  for (struct hash_link *link = hash_table_find(&index->bounds, hash); link; link = link->next) {
    if (link->hash == hash && are_same(((struct bounds *)link)->set, set)) return (struct bounds *)link;
  }
  return NULL;
}

static bool is_indexed(const struct index *index, const struct index_entry *wanted) {
  for (struct hash_link *link = hash_table_find(&index->entries, wanted->link.hash); link; link = link->next) {
    const struct index_entry *entry = (struct index_entry *)link;
    bool is_alike = link->hash == wanted->link.hash && are_same(entry->set, wanted->set);
    if (is_alike && entry->is_only_once && entry->found.item == wanted->found.item) return true;
  }
  return false;
}

static int by_text(const struct deadline_item *one, const struct deadline_item *other) {
  const struct index_entry *first = (const struct index_entry *)one;
  return first->set.sign * span_order(first->text, ((const struct index_entry *)other)->text);
}

static int add_entry(struct index *index, struct index_entry wanted, struct deadline_item bound, bool only_once,
                     struct index_entry **entries) {
  if (only_once && is_indexed(index, &wanted)) return 0;
  wanted.sibling = *entries;
  wanted.is_only_once = only_once;
  *entries = memcpy(memory_resize(NULL, sizeof wanted + wanted.text.size), &wanted, sizeof wanted);
  if (wanted.text.size > 0) (*entries)->text.data = memcpy(*entries + 1, wanted.text.data, wanted.text.size);
  set_of(index, wanted.set)->entries++;
  if (wanted.set.sign == 0) {
    hash_table_add(&index->entries, &(*entries)->link);
    return 1;
  }
  struct bounds *bounds = find_bounds(index, wanted.set, wanted.link.hash);
  if (!bounds) {
    bounds = memory_new(sizeof *bounds);
    *bounds = (struct bounds){.link.hash = wanted.link.hash, .set = wanted.set};
    if (wanted.set.values == BOUNDS_STRINGS) bounds->queue.break_tie = by_text;
    hash_table_add(&index->bounds, &bounds->link);
  }
  (*entries)->item = bound;
  deadline_queue_add(&bounds->queue, &(*entries)->item);
  return 1;
}

// NULL if the filter has none.
static const struct test *first_comparison(struct filter filter) {
  for (const struct test *test = filter.tests; test < filter.tests + filter.count; test++) {
    if (test->kind >= TEST_LT && (test->value.kind != SCALAR_NUMBER || !isnan(test->value.number))) return test;
  }
  return NULL;
}

static int add_entries(struct index *index, struct index_entry wanted, const struct test *comparison, bool only_once,
                       struct index_entry **entries) {
  if (!comparison) return add_entry(index, wanted, (struct deadline_item){0}, only_once, entries);
  bool is_strict = comparison->kind == TEST_GT || comparison->kind == TEST_LT;
  bool is_text = comparison->value.kind == SCALAR_STRING;
  wanted.set.bounded_field = comparison->field;
  wanted.set.sign = comparison->kind >= TEST_GT ? 1 : -1;
  int added = 0;
  struct scalar number;
  if (scalar_to_number(&comparison->value, &number)) {
    // A larger integer may differ from the bound and yet have the same nearest double.
    int rank = is_strict && fabs(number.number) < 0x1p53 ? RANK_STRICT : RANK_INCLUSIVE;
    wanted.set.values = is_text ? BOUNDS_NUMBERS : BOUNDS_NUMERIC;
    added += add_entry(index, wanted, (struct deadline_item){.due = wanted.set.sign * number.number, .number = rank},
                       only_once, entries);
  }
  if (!is_text) return added;
  wanted.set.values = BOUNDS_STRINGS;
  wanted.text = comparison->value.text;
  return added + add_entry(index, wanted, (struct deadline_item){.number = is_strict ? RANK_STRICT : RANK_INCLUSIVE},
                           only_once, entries);
}

static bool is_further_choice(struct filter filter, size_t number) {
  return number < filter.count && filter.tests[number].kind == TEST_OR_EQUAL;
}

int index_add(struct index *index, struct filter filter, uint64_t ignored, struct candidate found, bool only_once,
              struct index_entry **entries) {
  struct index_entry wanted = {.found = found};
  const struct test *comparison = only_once ? NULL : first_comparison(filter);
  // Only one test with choices is used, as each would multiply the filings.
  size_t choice = filter.count;
  for (size_t number = 0; number < filter.count; number++) {
    const struct test *test = &filter.tests[number];
    uint64_t field = UINT64_C(1) << test->field;
    if (test->kind != TEST_EQUAL || (ignored | wanted.set.fields) & field) continue;
    if (!is_further_choice(filter, number + 1)) {
      wanted.link.hash += hash_of(test->field, &test->value);
    } else if (choice == filter.count) {
      choice = number;
    } else {
      continue;
    }
    wanted.set.fields |= field;
  }
  if (choice == filter.count) return add_entries(index, wanted, comparison, only_once, entries);
  int added = 0;
  do {
    struct index_entry chosen = wanted;
    chosen.link.hash += hash_of(filter.tests[choice].field, &filter.tests[choice].value);
    added += add_entries(index, chosen, comparison, only_once, entries);
  } while (is_further_choice(filter, ++choice));
  return added;
}

static void remove_bound(struct index *index, struct index_entry *entry) {
  struct bounds *bounds = (struct bounds *)((char *)entry->item.queue - offsetof(struct bounds, queue));
  deadline_queue_remove(&entry->item);
  if (bounds->queue.count > 0) return;
  hash_table_remove(&index->bounds, &bounds->link);
  free(bounds);
}

void index_remove(struct index *index, struct index_entry **entries) {
  while (*entries) {
    struct index_entry *entry = *entries;
    *entries = entry->sibling;
    if (entry->set.sign == 0) {
      hash_table_remove(&index->entries, &entry->link);
    } else {
      remove_bound(index, entry);
    }
    struct counted_set *set = set_of(index, entry->set);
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

static void add_candidate(void *entry, void *found) {
  bytes_append(found, &((struct index_entry *)entry)->found, sizeof(struct candidate));
}

static void find_passed(const struct bounds *bounds, const struct scalar *value, struct bytes *found) {
  struct index_entry limit = {.item.number = RANK_VALUE, .set = bounds->set};
  struct scalar number;
  if (bounds->set.values == BOUNDS_STRINGS) {
    if (value->kind != SCALAR_STRING) return;
    limit.text = value->text;
  } else {
    if (bounds->set.values == BOUNDS_NUMBERS && value->kind != SCALAR_NUMBER) return;
    if (!scalar_to_number(value, &number)) return;
    limit.item.due = bounds->set.sign * number.number;
  }
  deadline_queue_visit_before(&bounds->queue, &limit.item, add_candidate, found);
}

void index_find(const struct index *index, struct fields *fields, struct bytes *found) {
  const struct counted_set *sets = (struct counted_set *)index->field_sets.data;
  found->size = 0;
  for (size_t number = 0; number < index->field_sets.size / sizeof *sets; number++) {
    struct field_set set = sets[number].set;
    uint64_t hash = 0;
    for (uint64_t rest = set.fields; rest; rest &= rest - 1) {
      hash += hash_of(__builtin_ctzll(rest), fields_value(fields, __builtin_ctzll(rest)));
    }
    if (set.sign == 0) {
      for (struct hash_link *link = hash_table_find(&index->entries, hash); link; link = link->next) {
        if (link->hash == hash) add_candidate(link, found);
      }
      continue;
    }
    const struct bounds *bounds = find_bounds(index, set, hash);
    if (bounds) find_passed(bounds, fields_value(fields, set.bounded_field), found);
  }
  sort_without_repeats(found);
}
