// A crash or a lost connection can come between storing a message and acknowledging it. The broker then sends it again,
// before any new message, with the DUP flag and the same packet identifier (MQTT 5, sections 3.3.1.1 and 4.4). A
// message's *mark* is that identifier and a hash of its content, by which such a repeat is known and dropped.
#include <stdlib.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/memory.h"
#include "connectors/mqtt.h"

enum {
  // How many messages the broker may send before the first is acknowledged. They share one sync of the store.
  MOST_UNACKNOWLEDGED = 2048,
  ENOUGH_ARRIVAL_BYTES = 512 << 10,
  // The broker's backlog has arrived once it has been silent this long; at the latest, after the second.
  QUIET_MS = 200,
  LONGEST_BACKLOG_MS = 10000,
  IDLE_MS = 1000,
};

struct subscriber {
  struct mqtt_link link;
  bool is_safe; // under the link's lock: the last arrival is
  // The rest is the thread's.
  char *former_filter;
  double next_id;
  struct bytes former_marks; // empty once a new message has come
  bool is_duplicate;         // the packet that is being read
  struct bytes list, marks, headers;
  double subscribed_ms; // 0 before that, and once it has caught up
  double heard_ms;
};

// libmosquitto shows the DUP flag only in its log.
static void on_log(struct mqtt_link *link, const char *line) {
  static const char DUPLICATE[] = " received PUBLISH (d1,";
  size_t prefix_size = strlen("Client ") + strlen(link->client);
  ((struct subscriber *)link)->is_duplicate |=
      strlen(line) > prefix_size && strncmp(line + prefix_size, DUPLICATE, strlen(DUPLICATE)) == 0;
}

static uint64_t mark_of(const struct mosquitto_message *message) {
  uint64_t hash =
      XXH3_64bits_withSeed(message->payload, message->payloadlen, XXH3_64bits(message->topic, strlen(message->topic)));
  return hash << 16 | (uint16_t)message->mid;
}

static bool is_repeat(struct subscriber *subscriber, uint64_t mark) {
  if (!subscriber->is_duplicate) {
    // With a callback, libmosquitto formats a line for each packet.
    if (subscriber->former_marks.data) mosquitto.mosquitto_log_callback_set(subscriber->link.handle, NULL);
    bytes_free(&subscriber->former_marks);
  }
  for (size_t index = 0; index < subscriber->former_marks.size / sizeof mark; index++) {
    if (((const uint64_t *)subscriber->former_marks.data)[index] == mark) return true;
  }
  return false;
}

static struct span headers_of(struct subscriber *subscriber, const mosquitto_property *properties) {
  subscriber->headers.size = 0;
  char *name = NULL, *value = NULL;
  for (bool skips = false; properties && (properties = mosquitto.mosquitto_property_read_string_pair(
                                              properties, MQTT_PROP_USER_PROPERTY, &name, &value, skips));
       skips = true) {
    messages_append_header(&subscriber->headers, span_of_string(name ? name : ""), span_of_string(value ? value : ""));
    free(name);
    free(value);
    name = value = NULL;
  }
  return (struct span){subscriber->headers.data, subscriber->headers.size};
}

static void on_message(struct mosquitto *handle, void *argument, const struct mosquitto_message *message,
                       const mosquitto_property *properties) {
  (void)handle;
  struct subscriber *subscriber = argument;
  uint64_t mark = message->qos > 0 ? mark_of(message) : 0;
  if (message->qos == 0 || !is_repeat(subscriber, mark)) {
    struct message_parts parts = {
        .id = subscriber->next_id++,
        .received_ms = (double)(int64_t)clock_epoch_ms(),
        .topic = span_of_string(message->topic),
        .headers = headers_of(subscriber, properties),
        .value = {message->payloadlen > 0 ? message->payload : NULL, message->payloadlen},
        .is_retained = message->retain,
    };
    messages_append(&subscriber->list, &parts);
    if (message->qos > 0) bytes_append(&subscriber->marks, &mark, sizeof mark);
  }
  subscriber->is_duplicate = false;
  subscriber->heard_ms = clock_coarse_ms();
  subscriber->link.has_read = subscriber->list.size < ENOUGH_ARRIVAL_BYTES;
}

static void note_subscribed(struct subscriber *subscriber) {
  subscriber->subscribed_ms = subscriber->heard_ms = clock_coarse_ms();
  recipient_post_text(subscriber->link.recipient, MQTT_SUBSCRIBED, NULL);
}

static void on_subscribe(struct mosquitto *handle, void *argument, int packet, int count, const int *granted) {
  (void)handle, (void)packet;
  struct subscriber *subscriber = argument;
  int reason = count > 0 ? granted[0] : MQTT_RC_UNSPECIFIED;
  subscriber->link.has_read = true;
  if (reason >= MQTT_RC_UNSPECIFIED) {
    mqtt_end(&subscriber->link, reason == MQTT_RC_QUOTA_EXCEEDED ? BROKER_FAILED : BROKER_FATAL,
             "the broker refused the subscription: %s", mosquitto.mosquitto_reason_string(reason));
  } else {
    note_subscribed(subscriber);
  }
}

static void prepare(struct mqtt_link *link) {
  mosquitto.mosquitto_int_option(link->handle, MOSQ_OPT_RECEIVE_MAXIMUM, MOST_UNACKNOWLEDGED);
  mosquitto.mosquitto_message_v5_callback_set(link->handle, on_message);
  mosquitto.mosquitto_subscribe_callback_set(link->handle, on_subscribe);
}

// To subscribe again would bring the retained messages again.
static void on_connected(struct mqtt_link *link, bool has_session) {
  struct subscriber *subscriber = (struct subscriber *)link;
  const char *former = subscriber->former_filter;
  if (former && !has_session) recipient_post_text(link->recipient, MQTT_SESSION_LOST, NULL);
  if (former && has_session && strcmp(former, link->settings.topic) == 0) {
    note_subscribed(subscriber);
    return;
  }
  int options = link->version == MQTT_PROTOCOL_V5 ? MQTT_SUB_OPT_SEND_RETAIN_NEW : 0;
  int code = mosquitto.mosquitto_subscribe_v5(link->handle, NULL, link->settings.topic, MQTT_QOS, options, NULL);
  if (!code && former && has_session) code = mosquitto.mosquitto_unsubscribe(link->handle, NULL, former);
  if (code) mqtt_end(link, BROKER_FATAL, "it cannot subscribe: %s", mqtt_describe(code));
}

static bool take_safety(struct subscriber *subscriber) {
  pthread_mutex_lock(&subscriber->link.lock);
  bool is_safe = subscriber->is_safe;
  subscriber->is_safe = false;
  pthread_mutex_unlock(&subscriber->link.lock);
  return is_safe;
}

// False if the link was closed before the messages were safe.
static bool hand_over(struct subscriber *subscriber) {
  struct mqtt_arrival *arrival = memory_resize(NULL, sizeof *arrival + subscriber->list.size + subscriber->marks.size);
  *arrival = (struct mqtt_arrival){subscriber->next_id, subscriber->list.size, subscriber->marks.size};
  memcpy(arrival->bytes, subscriber->list.data, arrival->list_size);
  if (arrival->marks_size) memcpy(arrival->bytes + arrival->list_size, subscriber->marks.data, arrival->marks_size);
  subscriber->list.size = subscriber->marks.size = 0;
  cell_post(subscriber->link.recipient.cell, subscriber->link.recipient.token, MQTT_ARRIVAL, arrival);
  while (!take_safety(subscriber)) {
    if (!mqtt_await_wake(&subscriber->link)) return take_safety(subscriber);
  }
  // The broker has been waiting too.
  subscriber->heard_ms = clock_coarse_ms();
  return true;
}

static int after_reading(struct mqtt_link *link) {
  struct subscriber *subscriber = (struct subscriber *)link;
  if (subscriber->list.size > 0 && !hand_over(subscriber)) return -1;
  if (subscriber->subscribed_ms == 0 || link->fault[0]) return IDLE_MS;
  double now_ms = clock_coarse_ms();
  if (now_ms - subscriber->heard_ms < QUIET_MS && now_ms - subscriber->subscribed_ms < LONGEST_BACKLOG_MS)
    return QUIET_MS / 4;
  subscriber->subscribed_ms = 0;
  recipient_post_text(link->recipient, MQTT_CAUGHT_UP, NULL);
  return IDLE_MS;
}

static void free_own(struct mqtt_link *link) {
  struct subscriber *subscriber = (struct subscriber *)link;
  free(subscriber->former_filter);
  bytes_free(&subscriber->former_marks);
  bytes_free(&subscriber->list);
  bytes_free(&subscriber->marks);
  bytes_free(&subscriber->headers);
}

struct mqtt_link *mqtt_open_subscriber(const struct mqtt_settings *settings, const struct mqtt_session *session,
                                       struct cell *cell, double token) {
  static const struct mqtt_role role = {prepare, on_connected, after_reading, on_log, free_own};
  struct subscriber *subscriber = memory_new(sizeof *subscriber);
  subscriber->link.role = &role;
  subscriber->link.client = memory_copy_string(session->client);
  subscriber->former_filter = session->former_filter ? memory_copy_string(session->former_filter) : NULL;
  subscriber->next_id = session->next_id;
  bytes_reserve(&subscriber->former_marks, session->marks_size + 1);
  bytes_append(&subscriber->former_marks, session->marks, session->marks_size);
  mqtt_start(&subscriber->link, settings, (struct recipient){cell, token});
  return &subscriber->link;
}

void mqtt_acknowledge(struct mqtt_link *link) {
  pthread_mutex_lock(&link->lock);
  ((struct subscriber *)link)->is_safe = true;
  mqtt_wake(link);
  pthread_mutex_unlock(&link->lock);
}
