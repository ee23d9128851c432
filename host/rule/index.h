// Finds, among many filters, those that an event may pass, at a cost that does not depend on the others.
//
// A filter is indexed by a hash of the fields that it wants equal and their values, and among those with one hash, by
// the bound of its first comparison. An event is hashed once for each set of fields in use. So the index may find too
// much, but never too little. A zeroed index is empty.
#pragma once

#include "base/bytes.h"
#include "rule/deadline_queue.h"
#include "rule/hash_table.h"
#include "value/filter.h"

struct candidate {
  uint64_t number;
  void *item;
};

struct index_entry;

struct index {
  struct hash_table entries;
  struct hash_table bounds;
  struct bytes field_sets;
};

// Indexes the filter for `found`, leaving out the fields in `ignored`. With `only_once` it uses no bound, and adds no
// entry twice. Links the new entries into the item's list, `entries`, and returns their count.
int index_add(struct index *index, struct filter filter, uint64_t ignored, struct candidate found, bool only_once,
              struct index_entry **entries);
// Empties the list.
void index_remove(struct index *index, struct index_entry **entries);
// Sets `found` to the items for the event that `fields` looks at, each once, by number.
void index_find(const struct index *index, struct fields *fields, struct bytes *found);
