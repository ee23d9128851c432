#include <stdbool.h>

#include "net/partitions_ffi.h"

struct partition_slot *partitions_slots(void) {
  static struct partition_slot slots[PARTITIONS_COUNT];
  return slots;
}
