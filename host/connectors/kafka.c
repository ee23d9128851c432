#include "connectors/kafka.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/memory.h"

struct librdkafka rdkafka;

const char *kafka_load(void) {
  static struct library library = {.file = "librdkafka.so.1",
                                   .package = "librdkafka1",
                                   .names = LIBRDKAFKA_FUNCTIONS(LIBRARY_NAME),
                                   .pointers = &rdkafka};
  return library_load(&library);
}

struct kafka_properties *kafka_properties_new(void) {
  return (struct kafka_properties *)rdkafka.rd_kafka_conf_new();
}

void kafka_properties_free(struct kafka_properties *properties) {
  rdkafka.rd_kafka_conf_destroy((rd_kafka_conf_t *)properties);
}

enum kafka_setting kafka_properties_set(struct kafka_properties *properties, const char *name, const char *value,
                                        char *fault) {
  rd_kafka_conf_res_t result =
      rdkafka.rd_kafka_conf_set((rd_kafka_conf_t *)properties, name, value, fault, KAFKA_FAULT_BYTES);
  if (result == RD_KAFKA_CONF_OK) return KAFKA_SET;
  return result == RD_KAFKA_CONF_UNKNOWN ? KAFKA_UNKNOWN : KAFKA_INVALID;
}

// The default handler prints. What a user must know reaches on_error as well.
static void on_log(const rd_kafka_t *handle, int level, const char *facility, const char *text) {
  (void)level, (void)facility;
  const struct kafka_client *client = rdkafka.rd_kafka_opaque(handle);
  if (log_wants(LOG_DEBUG)) recipient_post_text(client->recipient, BROKER_DEBUG, text);
}

static void on_error(rd_kafka_t *handle, int code, const char *text, void *opaque) {
  const struct kafka_client *client = opaque;
  if (code == RD_KAFKA_RESP_ERR__FATAL) {
    char fault[KAFKA_FAULT_BYTES] = "";
    bool is_fatal = kafka_is_fatal(rdkafka.rd_kafka_fatal_error(handle, fault, sizeof fault));
    recipient_post_text(client->recipient, is_fatal ? BROKER_FATAL : BROKER_FAILED, fault);
  } else if (code == RD_KAFKA_RESP_ERR__AUTHENTICATION || code == RD_KAFKA_RESP_ERR__SSL) {
    // A broker that goes down during a handshake gives the same codes.
    bool is_broken_off = strstr(text, "transport failure") || strstr(text, "Timed out") ||
                         (code == RD_KAFKA_RESP_ERR__SSL && !strstr(text, "certificate"));
    recipient_post_text(client->recipient, is_broken_off ? BROKER_FAULT : BROKER_DENIED, text);
  } else if (code != RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN) {
    recipient_post_text(client->recipient, kafka_is_fatal(code) ? BROKER_FATAL : BROKER_FAULT, text);
  }
}

bool kafka_client_open(struct kafka_client *client, rd_kafka_type_t type, rd_kafka_conf_t *conf, const char *topic,
                       char *fault) {
  rdkafka.rd_kafka_conf_set_opaque(conf, client);
  rdkafka.rd_kafka_conf_set_log_cb(conf, on_log);
  rdkafka.rd_kafka_conf_set_error_cb(conf, on_error);
  client->handle = rdkafka.rd_kafka_new(type, conf, fault, KAFKA_FAULT_BYTES);
  if (!client->handle) {
    rdkafka.rd_kafka_conf_destroy(conf);
    return false;
  }
  client->topic = rdkafka.rd_kafka_topic_new(client->handle, topic, NULL);
  if (!client->topic) {
    (void)snprintf(fault, KAFKA_FAULT_BYTES, "librdkafka does not accept the properties of the topic");
    rdkafka.rd_kafka_destroy(client->handle);
    return false;
  }
  client->topic_name = memory_copy_string(topic);
  return true;
}

void kafka_client_close(struct kafka_client *client) {
  rdkafka.rd_kafka_topic_destroy(client->topic);
  rdkafka.rd_kafka_destroy(client->handle);
  free(client->topic_name);
  recipient_post_text(client->recipient, BROKER_CLOSED, NULL);
}

bool kafka_is_fatal(rd_kafka_resp_err_t code) {
  switch (code) {
  case RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED:
  case RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED:
  case RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED:
  case RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION:
  case RD_KAFKA_RESP_ERR_INVALID_GROUP_ID:
  case RD_KAFKA_RESP_ERR_INVALID_SESSION_TIMEOUT:
  case RD_KAFKA_RESP_ERR_INVALID_REQUIRED_ACKS:
  case RD_KAFKA_RESP_ERR_INCONSISTENT_GROUP_PROTOCOL:
  case RD_KAFKA_RESP_ERR_UNSUPPORTED_COMPRESSION_TYPE:
  case RD_KAFKA_RESP_ERR_FENCED_INSTANCE_ID:
  // Fetched messages that cannot be read. To go on would be to skip them.
  case RD_KAFKA_RESP_ERR__BAD_COMPRESSION:
  case RD_KAFKA_RESP_ERR__NOT_IMPLEMENTED:
    return true;
  default:
    return false;
  }
}

rd_kafka_topic_partition_list_t *kafka_list_of(const struct kafka_client *client, int32_t partition, int64_t offset) {
  rd_kafka_topic_partition_list_t *list = rdkafka.rd_kafka_topic_partition_list_new(1);
  rdkafka.rd_kafka_topic_partition_list_add(list, client->topic_name, partition)->offset = offset;
  return list;
}
