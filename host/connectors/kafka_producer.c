// librdkafka retries by itself for as long as it takes, and idempotence keeps the order and stores nothing twice.
#include <stdlib.h>

#include "base/memory.h"
#include "base/thread.h"
#include "connectors/kafka.h"

enum { POLL_MS = 100, IDLE_MS = 10000, GROUP_DIVISOR = 8, MOST_GATHERED = 256, LARGEST_GROUP = 65536 };

struct kafka_producer {
  struct kafka_client client;
  rd_kafka_queue_t *queue;
  pthread_mutex_t lock; // of the next two
  struct outgoing *waiting;
  bool is_closing;
  // The rest is the thread's.
  int32_t group_size;        // how many messages are in flight together
  bool was_group_refused;    // so it is not known for which of its messages
  rd_kafka_resp_err_t error; // the first that is no refusal
  rd_kafka_message_t gathered[MOST_GATHERED];
  int gathered_count;
};

static bool is_refusal(rd_kafka_resp_err_t code) {
  return code == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE || code == RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE ||
         code == RD_KAFKA_RESP_ERR_INVALID_RECORD;
}

static void note_outcome(struct kafka_producer *producer, struct outgoing_message *message, rd_kafka_resp_err_t code,
                         bool is_alone) {
  if (!code) {
    message->state = OUTGOING_STORED;
  } else if (!is_refusal(code)) {
    producer->error = producer->error ? producer->error : code;
  } else if (is_alone) {
    message->state = OUTGOING_REFUSED;
    message->refusal = rdkafka.rd_kafka_err2str(code);
  } else {
    producer->was_group_refused = true;
  }
}

static void on_delivery(rd_kafka_t *handle, const rd_kafka_message_t *report, void *opaque) {
  (void)handle;
  struct kafka_producer *producer = opaque;
  note_outcome(producer, report->_private, report->err, producer->group_size == 1);
}

static bool is_closing(struct kafka_producer *producer) {
  pthread_mutex_lock(&producer->lock);
  bool closes = producer->is_closing;
  pthread_mutex_unlock(&producer->lock);
  return closes;
}

// Returns once librdkafka points into no message any more.
static void flush(struct kafka_producer *producer) {
  while (rdkafka.rd_kafka_flush(producer->client.handle, POLL_MS) == RD_KAFKA_RESP_ERR__TIMED_OUT) {
    if (is_closing(producer))
      rdkafka.rd_kafka_purge(producer->client.handle, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT);
  }
}

static rd_kafka_headers_t *headers_of(struct span packed) {
  rd_kafka_headers_t *headers = rdkafka.rd_kafka_headers_new(1);
  for (struct span name, value; messages_take_header(&packed, &name, &value);) {
    rdkafka.rd_kafka_header_add(headers, name.data, (ssize_t)name.size, value.data, (ssize_t)value.size);
  }
  return headers;
}

// Gives librdkafka the messages that are gathered, which is quicker than one by one, and notes those that it refuses.
static void produce_gathered(struct kafka_producer *producer) {
  rd_kafka_message_t *messages = producer->gathered;
  int count = producer->gathered_count;
  producer->gathered_count = 0;
  if (count == 0 ||
      rdkafka.rd_kafka_produce_batch(producer->client.topic, RD_KAFKA_PARTITION_UA, 0, messages, count) == count)
    return;
  for (int index = 0; index < count; index++) {
    if (messages[index].err) note_outcome(producer, messages[index]._private, messages[index].err, true);
  }
}

static void produce(struct kafka_producer *producer, struct outgoing *outgoing, int32_t index) {
  struct message_parts parts = outgoing_parts(outgoing, index);
  rd_kafka_message_t message = {.partition = RD_KAFKA_PARTITION_UA,
                                .payload = (void *)parts.value.data,
                                .len = parts.value.size,
                                .key = (void *)parts.key.data,
                                .key_len = parts.key.size,
                                ._private = &outgoing->messages[index]};
  if (parts.headers.size > 0 || producer->gathered_count == MOST_GATHERED) produce_gathered(producer);
  if (parts.headers.size == 0) {
    producer->gathered[producer->gathered_count++] = message;
    return;
  }
  rd_kafka_headers_t *headers = headers_of(parts.headers);
  rd_kafka_resp_err_t code = rdkafka.rd_kafka_producev(
      producer->client.handle, RD_KAFKA_V_RKT(producer->client.topic), RD_KAFKA_V_KEY(message.key, message.key_len),
      RD_KAFKA_V_VALUE(message.payload, message.len), RD_KAFKA_V_OPAQUE(message._private), RD_KAFKA_V_HEADERS(headers),
      RD_KAFKA_V_END);
  if (!code) return;
  rdkafka.rd_kafka_headers_destroy(headers);
  note_outcome(producer, message._private, code, true);
}

// Sends the unsent messages in groups, up to the first group that is not stored whole.
static void send_groups(struct kafka_producer *producer, struct outgoing *outgoing) {
  producer->was_group_refused = false;
  for (int32_t index = 0; index < outgoing->count && !producer->error && !producer->was_group_refused;) {
    for (int32_t count = 0; index < outgoing->count && count < producer->group_size; index++) {
      if (outgoing->messages[index].state != OUTGOING_UNSENT) continue;
      produce(producer, outgoing, index);
      count++;
    }
    produce_gathered(producer);
    flush(producer);
  }
}

// A broker refuses a whole batch for one of its messages, so smaller groups are sent until that one is alone.
static void send_all(struct kafka_producer *producer, struct outgoing *outgoing) {
  producer->error = RD_KAFKA_RESP_ERR_NO_ERROR;
  producer->group_size = outgoing->count < LARGEST_GROUP ? outgoing->count : LARGEST_GROUP;
  do {
    send_groups(producer, outgoing);
    producer->group_size = (producer->group_size + GROUP_DIVISOR - 1) / GROUP_DIVISOR;
  } while (producer->was_group_refused && !producer->error);
  enum broker_news failure = kafka_is_fatal(producer->error) ? BROKER_FATAL : BROKER_FAILED;
  recipient_post_text(producer->client.recipient, producer->error ? failure : BROKER_SENT,
                      producer->error ? rdkafka.rd_kafka_err2str(producer->error) : NULL);
}

static void *run(void *argument) {
  struct kafka_producer *producer = argument;
  for (bool closes = false; !closes;) {
    pthread_mutex_lock(&producer->lock);
    struct outgoing *outgoing = producer->waiting;
    producer->waiting = NULL;
    closes = producer->is_closing;
    pthread_mutex_unlock(&producer->lock);
    if (outgoing && !closes) send_all(producer, outgoing);
    if (outgoing) outgoing_release(outgoing);
    if (!outgoing && !closes) rdkafka.rd_kafka_poll(producer->client.handle, IDLE_MS);
  }
  rdkafka.rd_kafka_queue_destroy(producer->queue);
  kafka_client_close(&producer->client);
  pthread_mutex_destroy(&producer->lock);
  free(producer);
  return NULL;
}

struct kafka_producer *kafka_producer_open(struct kafka_properties *properties, const char *topic, struct cell *cell,
                                           double token, char *fault) {
  struct kafka_producer *producer = memory_new(sizeof *producer);
  producer->client.recipient = (struct recipient){cell, token};
  rdkafka.rd_kafka_conf_set_dr_msg_cb((rd_kafka_conf_t *)properties, on_delivery);
  if (!kafka_client_open(&producer->client, RD_KAFKA_PRODUCER, (rd_kafka_conf_t *)properties, topic, fault)) {
    free(producer);
    return NULL;
  }
  producer->queue = rdkafka.rd_kafka_queue_get_main(producer->client.handle);
  pthread_mutex_init(&producer->lock, NULL);
  pthread_detach(thread_start("eddy-kafka-out", run, producer));
  return producer;
}

void kafka_producer_send(struct kafka_producer *producer, struct outgoing *outgoing) {
  outgoing_retain(outgoing);
  pthread_mutex_lock(&producer->lock);
  producer->waiting = outgoing;
  pthread_mutex_unlock(&producer->lock);
  rdkafka.rd_kafka_queue_yield(producer->queue);
}

void kafka_producer_close(struct kafka_producer *producer) {
  pthread_mutex_lock(&producer->lock);
  producer->is_closing = true;
  // Under the lock, since the thread may free the queue as soon as it has seen the flag.
  rdkafka.rd_kafka_queue_yield(producer->queue);
  pthread_mutex_unlock(&producer->lock);
}
