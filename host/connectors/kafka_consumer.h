// The parts of a consumer: kafka_consumer.c has its thread and the group, kafka_partition.c the messages, and
// kafka_survey.c a second thread for the requests that block.
#pragma once

#include "base/thread.h"
#include "connectors/kafka.h"

#include "connectors/kafka_consumer_ffi.h"

enum { KAFKA_NO_OFFSET = -1 };

// The messages of one piece, before they are parsed. Each chunk is freed by itself, so a backlog holds no spare room.
struct kafka_chunk {
  struct kafka_chunk *next;
  struct bytes messages;
  size_t parsed_size; // of those
};

struct kafka_partition {
  int32_t number;
  bool is_read; // it is assigned, and not being revoked
  bool is_revoked;
  bool is_paused;
  bool is_asked;
  bool has_ended;     // no message has come since librdkafka reported the end
  bool is_end_unsaid; // and no piece has said so
  int64_t next;       // the offset that librdkafka should give next; at first it may be KAFKA_NO_OFFSET
  int64_t uncommitted;
  int64_t committed; // last, by this consumer
  struct selection *selection;
  struct kafka_chunk *first, *last;
  size_t waiting_size; // of their messages that are not parsed
};

struct kafka_surveyor {
  pthread_t thread;
  pthread_mutex_t lock; // of the next three
  int32_t serial;
  enum kafka_commits commits;
  bool is_closing;
  pthread_cond_t changed;
  _Atomic double steady_since_ms; // 0 while the group is rebalancing
};

struct kafka_consumer {
  struct kafka_client client;
  struct kafka_surveyor surveyor;
  rd_kafka_queue_t *queue;
  pthread_mutex_t lock; // of `commands`
  struct bytes commands;
  // The rest is the thread's.
  const struct format *format;
  struct bytes partitions; // by number
  int32_t read_count;
  int32_t turn; // the partition to give a piece of first
  struct bytes headers;
  rd_kafka_topic_partition_list_t *moving; // the partitions of the rebalance that has not been answered
  bool is_assigning;
  bool is_member; // it has joined the group, rather than only keeping its offsets there
  bool is_closing;
};

// The pointer is good until a higher number is asked for.
struct kafka_partition *kafka_partition_of(struct kafka_consumer *consumer, int32_t number);
int32_t kafka_partition_count(const struct kafka_consumer *consumer);
// Forgets its messages.
void kafka_partition_stop(struct kafka_consumer *consumer, struct kafka_partition *partition);
// Takes a message, or the report of a partition's end.
void kafka_partition_receive(struct kafka_consumer *consumer, const rd_kafka_message_t *message);
// Pauses those that hold more than their share.
void kafka_partitions_limit(struct kafka_consumer *consumer);
// For when librdkafka's queue has been full.
void kafka_partitions_fetch(struct kafka_consumer *consumer);
// Posts some of the pieces that have been asked for. False if there was none.
bool kafka_partitions_give(struct kafka_consumer *consumer);

void kafka_post(const struct kafka_consumer *consumer, enum kafka_news news, struct kafka_notice notice);

void kafka_surveyor_start(struct kafka_consumer *consumer);
void kafka_surveyor_note_group(struct kafka_surveyor *surveyor, bool is_steady);
// Blocks.
void kafka_surveyor_stop(struct kafka_surveyor *surveyor);
