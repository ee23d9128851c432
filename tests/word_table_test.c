#include "unit.h"

#include "cell/heap.h"
#include "window/value.h"

enum { MOST_KEYS = 200, SEEDS = 20 };

static int removed_count;

static void remove_item(void *table, void *item) {
  keyed_remove(table, item);
  removed_count++;
}

static void removes_every_item_however_full_the_table_is(void **state) {
  (void)state;
  heap_select(heap_new());
  for (word_table_seed = 0; word_table_seed < SEEDS; word_table_seed++) {
    for (int count = 1; count <= MOST_KEYS; count++) {
      struct word_table table = {0};
      for (int key = 0; key < count; key++) {
        struct identity identity = {.kind = SCALAR_OTHER, .bytes = {(const char *)&key, sizeof key}};
        identity_hash(&identity);
        keyed_add(&table, sizeof(struct keyed), &identity, identity.bytes);
      }
      removed_count = 0;
      keyed_remove_all(&table, remove_item, &table);
      assert_int_equal(removed_count, count);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(removes_every_item_however_full_the_table_is)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
