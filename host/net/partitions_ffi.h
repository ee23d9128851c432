// This process's hold on each of a cluster's partitions. Any cell reads it; each field has one cell that writes it.
enum { PARTITIONS_COUNT = 64 };

struct partition_slot {
  double valid_until_ms; // by the monotonic clock; written by the service cell
  bool is_open;          // to messages for actors; written by the main cell
};

// PARTITIONS_COUNT of them.
struct partition_slot *partitions_slots(void);
