// librdkafka, loaded when first used.
#pragma once

#include <librdkafka/rdkafka.h>

#include "base/library.h"

#define LIBRDKAFKA_FUNCTIONS(EACH)                                                                                     \
  EACH(rd_kafka_assign)                                                                                                \
  EACH(rd_kafka_assignment_lost)                                                                                       \
  EACH(rd_kafka_clusterid)                                                                                             \
  EACH(rd_kafka_commit)                                                                                                \
  EACH(rd_kafka_committed)                                                                                             \
  EACH(rd_kafka_conf_destroy)                                                                                          \
  EACH(rd_kafka_conf_new)                                                                                              \
  EACH(rd_kafka_conf_set)                                                                                              \
  EACH(rd_kafka_conf_set_dr_msg_cb)                                                                                    \
  EACH(rd_kafka_conf_set_error_cb)                                                                                     \
  EACH(rd_kafka_conf_set_log_cb)                                                                                       \
  EACH(rd_kafka_conf_set_offset_commit_cb)                                                                             \
  EACH(rd_kafka_conf_set_opaque)                                                                                       \
  EACH(rd_kafka_conf_set_rebalance_cb)                                                                                 \
  EACH(rd_kafka_conf_set_stats_cb)                                                                                     \
  EACH(rd_kafka_consumer_close)                                                                                        \
  EACH(rd_kafka_consumer_poll)                                                                                         \
  EACH(rd_kafka_destroy)                                                                                               \
  EACH(rd_kafka_err2str)                                                                                               \
  EACH(rd_kafka_error_destroy)                                                                                         \
  EACH(rd_kafka_error_string)                                                                                          \
  EACH(rd_kafka_fatal_error)                                                                                           \
  EACH(rd_kafka_flush)                                                                                                 \
  EACH(rd_kafka_get_watermark_offsets)                                                                                 \
  EACH(rd_kafka_header_add)                                                                                            \
  EACH(rd_kafka_header_get_all)                                                                                        \
  EACH(rd_kafka_headers_destroy)                                                                                       \
  EACH(rd_kafka_headers_new)                                                                                           \
  EACH(rd_kafka_incremental_assign)                                                                                    \
  EACH(rd_kafka_incremental_unassign)                                                                                  \
  EACH(rd_kafka_mem_free)                                                                                              \
  EACH(rd_kafka_message_destroy)                                                                                       \
  EACH(rd_kafka_message_headers)                                                                                       \
  EACH(rd_kafka_message_timestamp)                                                                                     \
  EACH(rd_kafka_metadata)                                                                                              \
  EACH(rd_kafka_metadata_destroy)                                                                                      \
  EACH(rd_kafka_new)                                                                                                   \
  EACH(rd_kafka_offsets_for_times)                                                                                     \
  EACH(rd_kafka_offsets_store)                                                                                         \
  EACH(rd_kafka_opaque)                                                                                                \
  EACH(rd_kafka_pause_partitions)                                                                                      \
  EACH(rd_kafka_poll)                                                                                                  \
  EACH(rd_kafka_poll_set_consumer)                                                                                     \
  EACH(rd_kafka_produce_batch)                                                                                         \
  EACH(rd_kafka_producev)                                                                                              \
  EACH(rd_kafka_purge)                                                                                                 \
  EACH(rd_kafka_queue_destroy)                                                                                         \
  EACH(rd_kafka_queue_get_consumer)                                                                                    \
  EACH(rd_kafka_queue_get_main)                                                                                        \
  EACH(rd_kafka_queue_yield)                                                                                           \
  EACH(rd_kafka_rebalance_protocol)                                                                                    \
  EACH(rd_kafka_resume_partitions)                                                                                     \
  EACH(rd_kafka_seek)                                                                                                  \
  EACH(rd_kafka_subscribe)                                                                                             \
  EACH(rd_kafka_topic_destroy)                                                                                         \
  EACH(rd_kafka_topic_new)                                                                                             \
  EACH(rd_kafka_topic_partition_list_add)                                                                              \
  EACH(rd_kafka_topic_partition_list_copy)                                                                             \
  EACH(rd_kafka_topic_partition_list_destroy)                                                                          \
  EACH(rd_kafka_topic_partition_list_new)

struct librdkafka {
  LIBRDKAFKA_FUNCTIONS(LIBRARY_POINTER)
};

// For use once kafka_load has succeeded.
extern struct librdkafka rdkafka;
