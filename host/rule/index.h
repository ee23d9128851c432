// Finds, among many filters, those that an event may pass, at a cost that does not depend on the others.
//
// A filter is filed under a hash of the fields that it wants equal, and their values. An event is hashed once for each
// set of fields in use. So the index may find too much, but never too little. A zeroed one is empty.
#pragma once

#include "base/bytes.h"
#include "rule/chains.h"
#include "value/filter.h"

struct found {
  uint64_t number;
  void *item;
};

struct filing;

struct index {
  struct chains filings;
  struct bytes field_sets;
};

// Files the filter for `found`, unless it is filed so already and `only_once`, by no field that is in `ignored`.
// Adds to the item's list of `filings`, and gives how many it added.
int index_add(struct index *index, struct filter filter, uint64_t ignored, struct found found, bool only_once,
              struct filing **filings);
// Empties the list.
void index_remove(struct index *index, struct filing **filings);
// Sets `found` to the items for the event that `fields` looks at, each once, by number.
void index_find(const struct index *index, struct fields *fields, struct bytes *found);
