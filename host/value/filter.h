// The part of a pattern that can be tested on a packed event: a field against a plain value. It decides the usual
// pattern alone. For any other it only rules events out, and lua/eddy/value/pattern.lua has the last word.
#pragma once

#include "value/fields.h"

// TEST_OR_EQUAL is one more choice for the TEST_EQUAL before it.
enum test_kind { TEST_EQUAL, TEST_OR_EQUAL, TEST_NE, TEST_LT, TEST_LE, TEST_GT, TEST_GE };

struct test {
  enum test_kind kind;
  int field;
  struct scalar value;
};

struct filter {
  const struct test *tests;
  size_t count;
};

// A string's bytes are copied to `text`. Gives where they end.
static inline char *test_set_value(struct test *test, const struct scalar *value, char *text) {
  test->value = *value;
  if (value->kind != SCALAR_STRING) return text;
  test->value.text.data = text;
  return packed_put(text, value->text.data, value->text.size);
}

static inline bool test_passes(const struct test *test, const struct scalar *value) {
  if (test->kind <= TEST_OR_EQUAL) return scalar_equals(value, &test->value);
  if (test->kind == TEST_NE) return value->kind != SCALAR_MISSING && !scalar_equals(value, &test->value);
  const struct scalar *low = test->kind <= TEST_LE ? value : &test->value;
  const struct scalar *high = test->kind <= TEST_LE ? &test->value : value;
  bool takes_equal = test->kind == TEST_LE || test->kind == TEST_GE;
  if (low->kind == SCALAR_STRING && high->kind == SCALAR_STRING) return span_order(low->text, high->text) < takes_equal;
  struct scalar least;
  struct scalar most;
  if (!scalar_to_number(low, &least) || !scalar_to_number(high, &most)) return false;
  if (least.number != most.number) return least.number < most.number;
  return least.residue < most.residue + takes_equal;
}

static inline bool filter_passes(struct filter filter, struct fields *fields) {
  bool passed = true;
  for (size_t number = 0; number < filter.count; number++) {
    const struct test *test = &filter.tests[number];
    if (test->kind != TEST_OR_EQUAL && !passed) return false;
    if (test->kind != TEST_OR_EQUAL || !passed) passed = test_passes(test, fields_value(fields, test->field));
  }
  return passed;
}
