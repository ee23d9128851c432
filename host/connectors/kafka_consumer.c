// Offsets are left to librdkafka's automatic commit, which gets only those that are settled. It alone knows when the
// group is rebalancing. A commit at such a time carries a stale generation, and costs the member all its partitions.
#include "connectors/kafka_consumer.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "value/selection.h"

enum { IDLE_MS = 1000, MOST_RECEIVED_BYTES = 32 << 20 };

enum command_kind { COMMAND_JOIN, COMMAND_START_AT, COMMAND_REBALANCE, COMMAND_ASK, COMMAND_COMMIT, COMMAND_CLOSE };

struct command {
  enum command_kind kind;
  int32_t partition;
  int64_t offset;
  struct selection *selection;
};

static void report(const struct kafka_consumer *consumer, rd_kafka_resp_err_t code, const char *what) {
  char text[KAFKA_FAULT_BYTES];
  (void)snprintf(text, sizeof text, "%s: %s", what, rdkafka.rd_kafka_err2str(code));
  recipient_post_text(consumer->client.recipient, kafka_is_fatal(code) ? (int)BROKER_FATAL : KAFKA_TROUBLE, text);
}

static void commit(struct kafka_consumer *consumer, struct kafka_partition *partition, bool at_once) {
  rd_kafka_topic_partition_list_t *list = kafka_list_of(&consumer->client, partition->number, partition->uncommitted);
  rdkafka.rd_kafka_offsets_store(consumer->client.handle, list);
  if (at_once) rdkafka.rd_kafka_commit(consumer->client.handle, list, true);
  rdkafka.rd_kafka_topic_partition_list_destroy(list);
}

// Whether a member must rejoin the group before it can commit. It cannot rejoin while it holds a revoked partition.
static bool needs_rejoin(rd_kafka_resp_err_t code) {
  return code == RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS || code == RD_KAFKA_RESP_ERR_ILLEGAL_GENERATION ||
         code == RD_KAFKA_RESP_ERR_UNKNOWN_MEMBER_ID || code == RD_KAFKA_RESP_ERR__ASSIGNMENT_LOST;
}

static void note_commit(struct kafka_consumer *consumer, const rd_kafka_topic_partition_t *result,
                        rd_kafka_resp_err_t code) {
  struct kafka_partition *partition = kafka_partition_of(consumer, result->partition);
  if (result->offset < 0) return;
  if (!code) partition->committed = result->offset;
  if (result->offset != partition->uncommitted || (code && !(partition->is_revoked && needs_rejoin(code)))) return;
  struct kafka_notice notice = {.partition = partition->number, .offset = (double)result->offset};
  kafka_post(consumer, code ? KAFKA_UNCOMMITTED : KAFKA_COMMITTED, notice);
  partition->uncommitted = KAFKA_NO_OFFSET;
}

static void on_commit(rd_kafka_t *handle, rd_kafka_resp_err_t code, rd_kafka_topic_partition_list_t *results,
                      void *opaque) {
  (void)handle;
  struct kafka_consumer *consumer = opaque;
  if (code && code != RD_KAFKA_RESP_ERR__NO_OFFSET && code != RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS)
    report(consumer, code, "a commit failed");
  for (int index = 0; results && index < results->cnt; index++) {
    note_commit(consumer, &results->elems[index], code ? code : results->elems[index].err);
  }
}

// Once a second. Only the statistics tell whether the group is rebalancing.
// NOLINTNEXTLINE(readability-non-const-parameter): the type is librdkafka's.
static int on_statistics(rd_kafka_t *handle, char *json, size_t size, void *opaque) {
  (void)handle, (void)size;
  struct kafka_consumer *consumer = opaque;
  bool is_steady = (!consumer->is_member || strstr(json, "\"join_state\": \"steady\"")) && !consumer->moving;
  kafka_surveyor_note_group(&consumer->surveyor, is_steady);
  for (int32_t number = 0; number < kafka_partition_count(consumer); number++) {
    struct kafka_partition *partition = kafka_partition_of(consumer, number);
    if (partition->uncommitted == KAFKA_NO_OFFSET) continue;
    // The automatic commit stops during a rebalance. It also never goes back, as it must for a topic that is made anew.
    if (partition->is_revoked || (is_steady && partition->uncommitted <= partition->committed))
      commit(consumer, partition, true);
  }
  return 0;
}

static void answer_rebalance(struct kafka_consumer *consumer) {
  rd_kafka_t *handle = consumer->client.handle;
  rd_kafka_topic_partition_list_t *list = consumer->moving;
  if (!list) return;
  for (int index = 0; index < list->cnt; index++) {
    struct kafka_partition *partition = kafka_partition_of(consumer, list->elems[index].partition);
    consumer->read_count += consumer->is_assigning - partition->is_read;
    partition->is_read = consumer->is_assigning;
    partition->is_revoked = false;
    partition->uncommitted = KAFKA_NO_OFFSET;
    list->elems[index].offset = partition->next == KAFKA_NO_OFFSET ? RD_KAFKA_OFFSET_BEGINNING : partition->next;
  }
  const char *protocol = rdkafka.rd_kafka_rebalance_protocol(handle);
  if (!consumer->is_member || (protocol && strcmp(protocol, "COOPERATIVE") == 0)) {
    rd_kafka_error_t *error = consumer->is_assigning ? rdkafka.rd_kafka_incremental_assign(handle, list)
                                                     : rdkafka.rd_kafka_incremental_unassign(handle, list);
    if (error) {
      recipient_post_text(consumer->client.recipient, BROKER_FAILED, rdkafka.rd_kafka_error_string(error));
      rdkafka.rd_kafka_error_destroy(error);
    }
  } else {
    rdkafka.rd_kafka_assign(handle, consumer->is_assigning ? list : NULL);
  }
  rdkafka.rd_kafka_topic_partition_list_destroy(list);
  consumer->moving = NULL;
}

// The group waits for answer_rebalance, while librdkafka goes on with its heartbeats.
static void on_rebalance(rd_kafka_t *handle, rd_kafka_resp_err_t code, rd_kafka_topic_partition_list_t *list,
                         void *opaque) {
  struct kafka_consumer *consumer = opaque;
  consumer->moving = rdkafka.rd_kafka_topic_partition_list_copy(list);
  consumer->is_assigning = code == RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
  kafka_surveyor_note_group(&consumer->surveyor, false);
  if (consumer->is_closing) {
    answer_rebalance(consumer);
    return;
  }
  enum kafka_news news = rdkafka.rd_kafka_assignment_lost(handle) ? KAFKA_LOST : KAFKA_REVOKED;
  if (consumer->is_assigning) news = KAFKA_ASSIGNED;
  struct kafka_notice *notice = memory_new(sizeof *notice + list->cnt * sizeof *notice->numbers);
  notice->count = list->cnt;
  for (int index = 0; index < list->cnt; index++) {
    struct kafka_partition *partition = kafka_partition_of(consumer, list->elems[index].partition);
    notice->numbers[index] = partition->number;
    kafka_partition_stop(consumer, partition);
    partition->is_revoked = news == KAFKA_REVOKED;
    if (partition->is_revoked && partition->uncommitted != KAFKA_NO_OFFSET) commit(consumer, partition, true);
  }
  cell_post(consumer->client.recipient.cell, consumer->client.recipient.token, news, notice);
}

static void join(struct kafka_consumer *consumer) {
  rd_kafka_topic_partition_list_t *topics = kafka_list_of(&consumer->client, RD_KAFKA_PARTITION_UA, 0);
  rd_kafka_resp_err_t code = rdkafka.rd_kafka_subscribe(consumer->client.handle, topics);
  if (code) recipient_post_text(consumer->client.recipient, BROKER_FAILED, rdkafka.rd_kafka_err2str(code));
  rdkafka.rd_kafka_topic_partition_list_destroy(topics);
  consumer->is_member = true;
}

// As if the group had assigned it.
static void claim(struct kafka_consumer *consumer, int32_t number) {
  if (!consumer->moving) consumer->moving = rdkafka.rd_kafka_topic_partition_list_new(1);
  rdkafka.rd_kafka_topic_partition_list_add(consumer->moving, consumer->client.topic_name, number);
  consumer->is_assigning = true;
}

static void obey(struct kafka_consumer *consumer, const struct command *command) {
  struct kafka_partition *partition = kafka_partition_of(consumer, command->partition);
  switch (command->kind) {
  case COMMAND_JOIN:
    join(consumer);
    break;
  case COMMAND_START_AT:
    partition->next = command->offset;
    if (!consumer->is_member) claim(consumer, partition->number);
    break;
  case COMMAND_REBALANCE:
    answer_rebalance(consumer);
    break;
  case COMMAND_ASK:
    selection_release(partition->selection);
    partition->selection = command->selection;
    partition->is_asked = partition->is_read;
    break;
  case COMMAND_COMMIT:
    partition->uncommitted = command->offset;
    commit(consumer, partition, partition->is_revoked);
    break;
  case COMMAND_CLOSE:
    consumer->is_closing = true;
    break;
  }
}

static void obey_all(struct kafka_consumer *consumer) {
  struct bytes commands = {0};
  pthread_mutex_lock(&consumer->lock);
  bytes_swap(&commands, &consumer->commands);
  pthread_mutex_unlock(&consumer->lock);
  for (size_t at = 0; at < commands.size; at += sizeof(struct command)) {
    obey(consumer, (const struct command *)(commands.data + at));
  }
  bytes_free(&commands);
}

// Empties librdkafka's queue, since a pause would discard what that has of a partition. The queue may have been full,
// and so have stopped the fetching, if it gives as much as it can hold.
static void receive_all(struct kafka_consumer *consumer, int timeout_ms) {
  size_t count = 0, size = 0;
  for (rd_kafka_message_t *message = NULL;
       size < MOST_RECEIVED_BYTES && (message = rdkafka.rd_kafka_consumer_poll(consumer->client.handle, timeout_ms));
       timeout_ms = 0) {
    if (!message->err || message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF) {
      kafka_partition_receive(consumer, message);
    } else {
      report(consumer, message->err, "reading failed");
    }
    count++;
    size += sizeof(struct listed_message) + message->key_len + message->len;
    rdkafka.rd_kafka_message_destroy(message);
  }
  kafka_partitions_limit(consumer);
  if (count >= KAFKA_QUEUE_MESSAGES || size >= KAFKA_QUEUE_BYTES) kafka_partitions_fetch(consumer);
}

static void leave(struct kafka_consumer *consumer) {
  answer_rebalance(consumer);
  for (int32_t number = 0; number < kafka_partition_count(consumer); number++) {
    kafka_partition_stop(consumer, kafka_partition_of(consumer, number));
  }
  rdkafka.rd_kafka_consumer_close(consumer->client.handle);
  kafka_post(consumer, KAFKA_LEFT, (struct kafka_notice){0});
}

static void *run(void *argument) {
  struct kafka_consumer *consumer = argument;
  // A wake-up may have been spent on the last poll, so commands are always looked at before a wait.
  for (obey_all(consumer); !consumer->is_closing; obey_all(consumer)) {
    receive_all(consumer, kafka_partitions_give(consumer) ? 0 : IDLE_MS);
  }
  leave(consumer);
  kafka_surveyor_stop(&consumer->surveyor);
  rdkafka.rd_kafka_queue_destroy(consumer->queue);
  kafka_client_close(&consumer->client);
  pthread_mutex_destroy(&consumer->lock);
  bytes_free(&consumer->partitions);
  bytes_free(&consumer->headers);
  free(consumer);
  return NULL;
}

struct kafka_consumer *kafka_consumer_open(struct kafka_properties *properties, const char *topic,
                                           const struct format *format, struct cell *cell, double token, char *fault) {
  struct kafka_consumer *consumer = memory_new(sizeof *consumer);
  rd_kafka_conf_t *conf = (rd_kafka_conf_t *)properties;
  consumer->client.recipient = (struct recipient){cell, token};
  consumer->format = format;
  rdkafka.rd_kafka_conf_set_rebalance_cb(conf, on_rebalance);
  rdkafka.rd_kafka_conf_set_offset_commit_cb(conf, on_commit);
  rdkafka.rd_kafka_conf_set_stats_cb(conf, on_statistics);
  if (!kafka_client_open(&consumer->client, RD_KAFKA_CONSUMER, conf, topic, fault)) {
    free(consumer);
    return NULL;
  }
  rdkafka.rd_kafka_poll_set_consumer(consumer->client.handle);
  consumer->queue = rdkafka.rd_kafka_queue_get_consumer(consumer->client.handle);
  thread_init_brief_lock(&consumer->lock);
  kafka_surveyor_start(consumer);
  pthread_detach(thread_start("eddy-kafka-in", run, consumer));
  return consumer;
}

static void command(struct kafka_consumer *consumer, struct command added) {
  pthread_mutex_lock(&consumer->lock);
  // Under the lock, since the thread may free the queue as soon as it has taken COMMAND_CLOSE.
  if (consumer->commands.size == 0) rdkafka.rd_kafka_queue_yield(consumer->queue);
  bytes_append(&consumer->commands, &added, sizeof added);
  pthread_mutex_unlock(&consumer->lock);
}

void kafka_consumer_join(struct kafka_consumer *consumer) {
  command(consumer, (struct command){.kind = COMMAND_JOIN});
}

void kafka_consumer_start_at(struct kafka_consumer *consumer, int32_t partition, double offset) {
  command(consumer, (struct command){COMMAND_START_AT, partition, (int64_t)offset, NULL});
}

void kafka_consumer_rebalance(struct kafka_consumer *consumer) {
  command(consumer, (struct command){.kind = COMMAND_REBALANCE});
}

void kafka_consumer_ask(struct kafka_consumer *consumer, int32_t partition, struct selection *selection) {
  command(consumer, (struct command){COMMAND_ASK, partition, 0, selection_retain(selection)});
}

void kafka_consumer_commit(struct kafka_consumer *consumer, int32_t partition, double offset) {
  command(consumer, (struct command){COMMAND_COMMIT, partition, (int64_t)offset, NULL});
}

void kafka_consumer_close(struct kafka_consumer *consumer) {
  command(consumer, (struct command){.kind = COMMAND_CLOSE});
}
