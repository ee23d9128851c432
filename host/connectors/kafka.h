// What Kafka's producer and consumer share.
#pragma once

#include "connectors/librdkafka.h"
#include "stream/outgoing.h"

#include "connectors/kafka_ffi.h"

// The first member of a producer or a consumer, so that librdkafka's `opaque` points to both.
struct kafka_client {
  struct recipient recipient;
  rd_kafka_t *handle;
  char *topic_name;
  rd_kafka_topic_t *topic;
};

// It takes the configuration over. False leaves a fault, and nothing to close.
bool kafka_client_open(struct kafka_client *client, rd_kafka_type_t type, rd_kafka_conf_t *conf, const char *topic,
                       char *fault);
// Blocks, and then posts BROKER_CLOSED.
void kafka_client_close(struct kafka_client *client);

// Whether trying again cannot help, because of what the client may do or has asked for.
bool kafka_is_fatal(rd_kafka_resp_err_t code);
// A list of partitions of the client's topic, with one in it.
rd_kafka_topic_partition_list_t *kafka_list_of(const struct kafka_client *client, int32_t partition, int64_t offset);
