#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "connectors/kafka_consumer.h"
#include "value/selection.h"

enum {
  // The partitions share these: the messages that wait, and one piece of each.
  MOST_WAITING_BYTES = 32 << 20,
  LEAST_SHARE_BYTES = 256 << 10,
  PIECES_BYTES = 4 << 20,
  SMALLEST_PIECE_BYTES = 32 << 10,
  LARGEST_PIECE_BYTES = 256 << 10,
  // After parsing so much, the thread takes what librdkafka has fetched meanwhile.
  PARSED_AT_ONCE_BYTES = 1 << 20,
};

int32_t kafka_partition_count(const struct kafka_consumer *consumer) {
  return (int32_t)(consumer->partitions.size / sizeof(struct kafka_partition));
}

struct kafka_partition *kafka_partition_of(struct kafka_consumer *consumer, int32_t number) {
  for (int32_t next = kafka_partition_count(consumer); next <= number; next++) {
    struct kafka_partition added = {
        .number = next, .next = KAFKA_NO_OFFSET, .uncommitted = KAFKA_NO_OFFSET, .committed = KAFKA_NO_OFFSET};
    bytes_append(&consumer->partitions, &added, sizeof added);
  }
  return (struct kafka_partition *)consumer->partitions.data + number;
}

void kafka_post(const struct kafka_consumer *consumer, enum kafka_news news, struct kafka_notice notice) {
  struct kafka_notice *copy = memory_new(sizeof *copy);
  *copy = notice;
  cell_post(consumer->client.recipient.cell, consumer->client.recipient.token, news, copy);
}

static size_t share_of(const struct kafka_consumer *consumer, size_t total, size_t least, size_t most) {
  size_t share = total / (consumer->read_count > 0 ? consumer->read_count : 1);
  if (share < least) return least;
  return share > most ? most : share;
}

static size_t most_waiting(const struct kafka_consumer *consumer) {
  return share_of(consumer, MOST_WAITING_BYTES, LEAST_SHARE_BYTES, MOST_WAITING_BYTES / 2);
}

static size_t piece_size(const struct kafka_consumer *consumer) {
  return share_of(consumer, PIECES_BYTES, SMALLEST_PIECE_BYTES, LARGEST_PIECE_BYTES);
}

// librdkafka 2.0 takes up to a second to notice that it may fetch again. A seek wakes it.
static void wake_fetcher(struct kafka_consumer *consumer, const struct kafka_partition *partition) {
  if (partition->is_read && !partition->is_paused && partition->next != KAFKA_NO_OFFSET)
    rdkafka.rd_kafka_seek(consumer->client.topic, partition->number, partition->next, 0);
}

static void resume(struct kafka_consumer *consumer, struct kafka_partition *partition) {
  if (!partition->is_paused) return;
  rd_kafka_topic_partition_list_t *list = kafka_list_of(&consumer->client, partition->number, 0);
  rdkafka.rd_kafka_resume_partitions(consumer->client.handle, list);
  rdkafka.rd_kafka_topic_partition_list_destroy(list);
  partition->is_paused = false;
  wake_fetcher(consumer, partition);
}

static void add_message(const struct kafka_consumer *consumer, struct kafka_partition *partition,
                        const struct message_parts *parts) {
  size_t size = sizeof(struct listed_message) + parts->key.size + parts->headers.size + parts->value.size;
  struct kafka_chunk *chunk = partition->last;
  if (!chunk || chunk->messages.size + size > chunk->messages.capacity) {
    chunk = memory_new(sizeof *chunk);
    bytes_reserve(&chunk->messages, size > piece_size(consumer) ? size : piece_size(consumer));
    *(partition->last ? &partition->last->next : &partition->first) = chunk;
    partition->last = chunk;
  }
  messages_append(&chunk->messages, parts);
  partition->waiting_size += size;
}

static void drop_first_chunk(struct kafka_partition *partition) {
  struct kafka_chunk *chunk = partition->first;
  partition->waiting_size -= chunk->messages.size - chunk->parsed_size;
  partition->first = chunk->next;
  if (!chunk->next) partition->last = NULL;
  bytes_free(&chunk->messages);
  free(chunk);
}

static void drop_messages(struct kafka_partition *partition) {
  while (partition->first) {
    drop_first_chunk(partition);
  }
}

void kafka_partition_stop(struct kafka_consumer *consumer, struct kafka_partition *partition) {
  consumer->read_count -= partition->is_read;
  partition->is_read = partition->is_asked = partition->has_ended = partition->is_end_unsaid = false;
  // librdkafka would keep it paused for its next assignment.
  resume(consumer, partition);
  drop_messages(partition);
  selection_release(partition->selection);
  partition->selection = NULL;
}

struct watermarks {
  int64_t low, high;
};

// As the last fetch has given them; negative if they are not known.
static struct watermarks watermarks_of(const struct kafka_consumer *consumer, const struct kafka_partition *partition) {
  struct watermarks marks = {KAFKA_NO_OFFSET, KAFKA_NO_OFFSET};
  rdkafka.rd_kafka_get_watermark_offsets(consumer->client.handle, consumer->client.topic_name, partition->number,
                                         &marks.low, &marks.high);
  return marks;
}

// librdkafka goes to a partition's beginning when it cannot fetch an offset. Compaction and transactions leave gaps
// too, but only above the low watermark. False if the offset has been read already.
static bool explain_jump(struct kafka_consumer *consumer, struct kafka_partition *partition, int64_t offset) {
  struct watermarks marks = watermarks_of(consumer, partition);
  struct kafka_notice notice = {.partition = partition->number, .offset = (double)partition->next};
  if (offset < partition->next) {
    if (marks.high >= partition->next) return false;
    drop_messages(partition);
    kafka_post(consumer, KAFKA_RESTARTED, notice);
  } else if (partition->next != KAFKA_NO_OFFSET && marks.low > partition->next) {
    notice.count = (double)((marks.low < offset ? marks.low : offset) - partition->next);
    kafka_post(consumer, KAFKA_REMOVED, notice);
  }
  return true;
}

static struct span headers_of(struct kafka_consumer *consumer, const rd_kafka_message_t *message) {
  rd_kafka_headers_t *headers = NULL;
  consumer->headers.size = 0;
  if (rdkafka.rd_kafka_message_headers(message, &headers)) return (struct span){0};
  const char *name = NULL;
  const void *value = NULL;
  for (size_t index = 0, size = 0; !rdkafka.rd_kafka_header_get_all(headers, index, &name, &value, &size); index++) {
    messages_append_header(&consumer->headers, span_of_string(name), (struct span){value, size});
  }
  return (struct span){consumer->headers.data, consumer->headers.size};
}

void kafka_partition_receive(struct kafka_consumer *consumer, const rd_kafka_message_t *message) {
  struct kafka_partition *partition = kafka_partition_of(consumer, message->partition);
  if (!partition->is_read) return;
  if (message->offset != partition->next && !explain_jump(consumer, partition, message->offset)) return;
  partition->has_ended = partition->is_end_unsaid = message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF;
  partition->next = message->offset + !partition->has_ended;
  if (partition->has_ended) return;
  int64_t timestamp = rdkafka.rd_kafka_message_timestamp(message, NULL);
  struct message_parts parts = {
      .id = (double)message->offset,
      .received_ms = timestamp >= 0 ? (double)timestamp : (double)(int64_t)clock_epoch_ms(),
      .key = {message->key, message->key_len},
      .headers = headers_of(consumer, message),
      .value = {message->payload, message->len},
  };
  add_message(consumer, partition, &parts);
}

void kafka_partitions_limit(struct kafka_consumer *consumer) {
  size_t most = most_waiting(consumer);
  rd_kafka_topic_partition_list_t *list = NULL;
  for (int32_t number = 0; number < kafka_partition_count(consumer); number++) {
    struct kafka_partition *partition = kafka_partition_of(consumer, number);
    if (partition->is_paused || partition->waiting_size <= most) continue;
    list = list ? list : rdkafka.rd_kafka_topic_partition_list_new(1);
    rdkafka.rd_kafka_topic_partition_list_add(list, consumer->client.topic_name, number);
    partition->is_paused = true;
  }
  if (!list) return;
  rdkafka.rd_kafka_pause_partitions(consumer->client.handle, list);
  rdkafka.rd_kafka_topic_partition_list_destroy(list);
}

void kafka_partitions_fetch(struct kafka_consumer *consumer) {
  for (int32_t number = 0; number < kafka_partition_count(consumer); number++) {
    wake_fetcher(consumer, kafka_partition_of(consumer, number));
  }
}

static size_t give_piece(struct kafka_consumer *consumer, struct kafka_partition *partition) {
  struct kafka_notice notice = {.partition = partition->number};
  struct kafka_chunk *chunk = partition->first;
  if (chunk) {
    messages_parse(&notice.parsed, chunk->messages.data + chunk->parsed_size, chunk->messages.size - chunk->parsed_size,
                   piece_size(consumer), consumer->format, partition->selection);
    chunk->parsed_size += notice.parsed.list_size;
    partition->waiting_size -= notice.parsed.list_size;
    if (chunk->parsed_size == chunk->messages.size) drop_first_chunk(partition);
  }
  bool is_last = partition->waiting_size == 0;
  notice.offset = is_last ? (double)partition->next : notice.parsed.next_id;
  notice.is_at_end = is_last && (partition->has_ended || partition->next >= watermarks_of(consumer, partition).high);
  partition->is_end_unsaid = partition->is_end_unsaid && !is_last;
  partition->is_asked = false;
  kafka_post(consumer, KAFKA_PIECE, notice);
  if (partition->waiting_size <= most_waiting(consumer) / 2) resume(consumer, partition);
  return notice.parsed.list_size;
}

bool kafka_partitions_give(struct kafka_consumer *consumer) {
  int32_t count = kafka_partition_count(consumer);
  size_t size = 0;
  bool has_given = false;
  for (int32_t step = 0; step < count && size < PARSED_AT_ONCE_BYTES; step++) {
    consumer->turn = (consumer->turn + 1) % count;
    struct kafka_partition *partition = kafka_partition_of(consumer, consumer->turn);
    if (!partition->is_asked || (partition->waiting_size == 0 && !partition->is_end_unsaid)) continue;
    size += give_piece(consumer, partition);
    has_given = true;
  }
  return has_given;
}
