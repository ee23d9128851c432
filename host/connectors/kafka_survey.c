// librdkafka reports a partition's end only once, and says nothing of a broker that has gone silent. So this thread
// asks the leaders for their ends again and again, which shows that silence is real, and gives the lag.
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "connectors/kafka_consumer.h"

enum { INTERVAL_S = 1, TIMEOUT_MS = 3000 };

void kafka_surveyor_note_group(struct kafka_surveyor *surveyor, bool is_steady) {
  if (!is_steady || surveyor->steady_since_ms == 0) surveyor->steady_since_ms = is_steady ? clock_monotonic_ms() : 0;
}

static double steady_ms(const struct kafka_surveyor *surveyor) {
  double since_ms = surveyor->steady_since_ms;
  return since_ms > 0 ? clock_monotonic_ms() - since_ms : 0;
}

static rd_kafka_resp_err_t count_partitions(const struct kafka_client *client, int32_t *count) {
  const struct rd_kafka_metadata *metadata = NULL;
  rd_kafka_resp_err_t code = rdkafka.rd_kafka_metadata(client->handle, false, client->topic, &metadata, TIMEOUT_MS);
  if (code) return code;
  code = metadata->topic_cnt > 0 ? metadata->topics->err : RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
  *count = code ? 0 : metadata->topics->partition_cnt;
  rdkafka.rd_kafka_metadata_destroy(metadata);
  return !code && *count == 0 ? RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE : code;
}

static rd_kafka_resp_err_t read_offsets(const struct kafka_client *client, struct kafka_survey *survey, bool of_group) {
  rd_kafka_topic_partition_list_t *list = rdkafka.rd_kafka_topic_partition_list_new(survey->partition_count);
  for (int32_t number = 0; number < survey->partition_count; number++) {
    rdkafka.rd_kafka_topic_partition_list_add(list, client->topic_name, number)->offset = RD_KAFKA_OFFSET_END;
  }
  rd_kafka_resp_err_t code =
      (of_group ? rdkafka.rd_kafka_committed : rdkafka.rd_kafka_offsets_for_times)(client->handle, list, TIMEOUT_MS);
  for (int index = 0; !code && index < list->cnt; index++) {
    const rd_kafka_topic_partition_t *found = &list->elems[index];
    struct kafka_extent *extent = &survey->extents[found->partition];
    *(of_group ? &extent->committed : &extent->end) = (double)found->offset;
    code = found->err || of_group || found->offset >= 0 ? found->err : RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE;
  }
  rdkafka.rd_kafka_topic_partition_list_destroy(list);
  return code;
}

static struct kafka_survey *make_survey(const struct kafka_client *client, bool wants_commits) {
  int32_t count = 0;
  rd_kafka_resp_err_t code = count_partitions(client, &count), group_code = RD_KAFKA_RESP_ERR_NO_ERROR;
  struct kafka_survey *survey = memory_new(sizeof *survey + count * sizeof *survey->extents);
  survey->partition_count = count;
  survey->is_missing = code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
  if (!code) {
    char *cluster = rdkafka.rd_kafka_clusterid(client->handle, 0);
    (void)snprintf(survey->cluster, sizeof survey->cluster, "%s", cluster ? cluster : "");
    if (cluster) rdkafka.rd_kafka_mem_free(client->handle, cluster);
    code = read_offsets(client, survey, false);
    survey->has_ends = !code;
    if (wants_commits) group_code = read_offsets(client, survey, true);
    survey->has_commits = wants_commits && !group_code;
  }
  if (kafka_is_fatal(group_code)) code = group_code;
  survey->is_fatal = kafka_is_fatal(code);
  (void)snprintf(survey->fault, sizeof survey->fault, "%s", rdkafka.rd_kafka_err2str(code));
  return survey;
}

static void *run(void *argument) {
  struct kafka_consumer *consumer = argument;
  struct kafka_surveyor *surveyor = &consumer->surveyor;
  pthread_mutex_lock(&surveyor->lock);
  while (surveyor->serial == 0 && !surveyor->is_closing)
    pthread_cond_wait(&surveyor->changed, &surveyor->lock);
  while (!surveyor->is_closing) {
    int32_t serial = surveyor->serial;
    bool wants_commits = surveyor->commits == KAFKA_COMMITS_ALWAYS ||
                         (surveyor->commits == KAFKA_COMMITS_WHEN_STEADY && steady_ms(surveyor) > 0);
    pthread_mutex_unlock(&surveyor->lock);
    struct kafka_survey *survey = make_survey(&consumer->client, wants_commits);
    survey->serial = serial;
    survey->steady_ms = steady_ms(surveyor);
    cell_post(consumer->client.recipient.cell, consumer->client.recipient.token, KAFKA_SURVEYED, survey);
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec += INTERVAL_S;
    pthread_mutex_lock(&surveyor->lock);
    if (serial == surveyor->serial && !surveyor->is_closing)
      pthread_cond_clockwait(&surveyor->changed, &surveyor->lock, CLOCK_MONOTONIC, &until);
  }
  pthread_mutex_unlock(&surveyor->lock);
  return NULL;
}

void kafka_surveyor_start(struct kafka_consumer *consumer) {
  pthread_mutex_init(&consumer->surveyor.lock, NULL);
  pthread_cond_init(&consumer->surveyor.changed, NULL);
  consumer->surveyor.thread = thread_start("eddy-kafka-ends", run, consumer);
}

void kafka_consumer_survey(struct kafka_consumer *consumer, int32_t serial, enum kafka_commits commits) {
  struct kafka_surveyor *surveyor = &consumer->surveyor;
  pthread_mutex_lock(&surveyor->lock);
  surveyor->serial = serial;
  surveyor->commits = commits;
  pthread_cond_signal(&surveyor->changed);
  pthread_mutex_unlock(&surveyor->lock);
}

void kafka_surveyor_stop(struct kafka_surveyor *surveyor) {
  pthread_mutex_lock(&surveyor->lock);
  surveyor->is_closing = true;
  pthread_cond_signal(&surveyor->changed);
  pthread_mutex_unlock(&surveyor->lock);
  pthread_join(surveyor->thread, NULL);
  pthread_cond_destroy(&surveyor->changed);
  pthread_mutex_destroy(&surveyor->lock);
}
