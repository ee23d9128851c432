// A member of a consumer group, for one topic. Its thread polls at all times, so it stays in the group however long a
// script takes. A partition with too many messages in hand is paused.
//
//   librdkafka ──> a list of messages for each partition ──(kafka_consumer_ask)──> parse ──> KAFKA_PIECE
struct kafka_consumer;

// What the properties are to give as the limits of librdkafka's own queue.
enum { KAFKA_QUEUE_MESSAGES = 32768, KAFKA_QUEUE_BYTES = 8388608 };

// Unless said otherwise, the payload is a `struct kafka_notice`. The receiver frees it.
enum kafka_news {
  KAFKA_TROUBLE = BROKER_OWN_NEWS, // as BROKER_FAULT, for a fetch or a commit rather than a connection
  KAFKA_PIECE,                     // the receiver also owns `parsed`, unless its batch is NULL
  KAFKA_ASSIGNED,                  // `numbers` are partitions. Answer with kafka_consumer_rebalance
  KAFKA_REVOKED,                   // the same. Their offsets can be committed until the answer
  KAFKA_LOST,                      // the same, but they may have another owner already
  KAFKA_COMMITTED,
  KAFKA_UNCOMMITTED, // the offset of a revoked partition was refused, and another try cannot succeed
  KAFKA_REMOVED,     // retention has removed `count` messages from `offset` on, and reading goes on after them
  KAFKA_RESTARTED,   // the partition no longer reaches `offset`, and is read from its beginning
  KAFKA_SURVEYED,    // about once a second; the payload is a `struct kafka_survey`
  KAFKA_LEFT,        // the group, after kafka_consumer_close
};

struct kafka_notice {
  int32_t partition;
  double offset;  // KAFKA_PIECE: of the next message
  bool is_at_end; // KAFKA_PIECE: the last fetch showed no more
  struct parsed_messages parsed;
  double count;
  int32_t numbers[];
};

struct kafka_extent {
  double end;       // the offset after its last message
  double committed; // negative if the group has none
};

// When surveys read the group's offsets. While the member is joining, that request would wait behind its own, time
// out, and break the connection.
enum kafka_commits { KAFKA_COMMITS_NEVER, KAFKA_COMMITS_WHEN_STEADY, KAFKA_COMMITS_ALWAYS };

// What the brokers say of the topic.
struct kafka_survey {
  int32_t serial; // of the last kafka_consumer_survey before it began
  bool has_ends, has_commits, is_missing, is_fatal;
  double steady_ms; // for how long the group has not been rebalancing
  char cluster[128];
  char fault[KAFKA_FAULT_BYTES]; // unless it has ends
  int32_t partition_count;       // 0 if it is not known
  struct kafka_extent extents[];
};

// It takes the properties over. NULL leaves a fault.
struct kafka_consumer *kafka_consumer_open(struct kafka_properties *properties, const char *topic,
                                           const struct format *format, struct cell *cell, double token, char *fault);
// Has a survey begin at once, and then one each second. `serial` rises from 1.
void kafka_consumer_survey(struct kafka_consumer *consumer, int32_t serial, enum kafka_commits commits);
void kafka_consumer_join(struct kafka_consumer *consumer);
// Where an assigned partition is to be read from; -1 for its beginning. Before kafka_consumer_rebalance.
// A consumer that has not joined the group assigns itself the partition by this call.
void kafka_consumer_start_at(struct kafka_consumer *consumer, int32_t partition, double offset);
void kafka_consumer_rebalance(struct kafka_consumer *consumer);
// For one KAFKA_PIECE, once there are messages or the end has been reached. A rebalance of the partition voids it.
void kafka_consumer_ask(struct kafka_consumer *consumer, int32_t partition, struct selection *selection);
// It is tried until KAFKA_COMMITTED, or until the partition is given up.
void kafka_consumer_commit(struct kafka_consumer *consumer, int32_t partition, double offset);
// No call may follow.
void kafka_consumer_close(struct kafka_consumer *consumer);
