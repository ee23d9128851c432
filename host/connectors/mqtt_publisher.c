#include <stdlib.h>

#include "base/memory.h"
#include "connectors/mqtt.h"

// libmosquitto walks its list of unacknowledged messages for each one that it is given, so that list is kept short.
enum { MOST_UNACKNOWLEDGED = 128, IDLE_MS = 1000 };

struct publisher {
  struct mqtt_link link;
  bool retains;
  struct outgoing *waiting; // under the link's lock
  // The rest is the thread's.
  struct outgoing *sending;
  int32_t next;
  int32_t unacknowledged;
  int32_t index_of[UINT16_MAX + 1]; // by packet identifier: the message's index plus one, or 0
};

static void on_publish(struct mosquitto *handle, void *argument, int packet, int reason,
                       const mosquitto_property *properties) {
  (void)handle, (void)properties;
  struct publisher *publisher = argument;
  if (publisher->index_of[packet] == 0) return;
  struct outgoing_message *message = &publisher->sending->messages[publisher->index_of[packet] - 1];
  publisher->index_of[packet] = 0;
  publisher->unacknowledged--;
  publisher->link.has_read = true;
  if (reason < MQTT_RC_UNSPECIFIED) {
    message->state = OUTGOING_STORED;
  } else if (reason == MQTT_RC_PACKET_TOO_LARGE || reason == MQTT_RC_PAYLOAD_FORMAT_INVALID) {
    message->state = OUTGOING_REFUSED;
    message->refusal = mosquitto.mosquitto_reason_string(reason);
  } else {
    bool is_fatal = reason == MQTT_RC_NOT_AUTHORIZED || reason == MQTT_RC_TOPIC_NAME_INVALID;
    mqtt_end(&publisher->link, is_fatal ? BROKER_FATAL : BROKER_FAILED, "the broker refused a message: %s",
             mosquitto.mosquitto_reason_string(reason));
  }
}

static void prepare(struct mqtt_link *link) {
  mosquitto.mosquitto_int_option(link->handle, MOSQ_OPT_SEND_MAXIMUM, MOST_UNACKNOWLEDGED);
  mosquitto.mosquitto_publish_v5_callback_set(link->handle, on_publish);
}

static void on_connected(struct mqtt_link *link, bool has_session) {
  (void)has_session;
  // With a callback, libmosquitto formats a line for each packet.
  mosquitto.mosquitto_log_callback_set(link->handle, NULL);
}

static void publish(struct publisher *publisher, int32_t index) {
  struct mqtt_link *link = &publisher->link;
  struct outgoing_message *message = &publisher->sending->messages[index];
  if (message->state != OUTGOING_UNSENT) return;
  struct span value = outgoing_parts(publisher->sending, index).value;
  int packet = 0;
  int code = mosquitto.mosquitto_publish(link->handle, &packet, link->settings.topic, (int)value.size, value.data,
                                         MQTT_QOS, publisher->retains);
  if (code == MOSQ_ERR_OVERSIZE_PACKET || code == MOSQ_ERR_PAYLOAD_SIZE) {
    message->state = OUTGOING_REFUSED;
    message->refusal = "it is larger than the broker allows";
  } else if (code) {
    mqtt_end(link, code == MOSQ_ERR_NO_CONN ? BROKER_FAILED : BROKER_FATAL, "%s", mqtt_describe(code));
  } else {
    publisher->index_of[packet] = index + 1;
    publisher->unacknowledged++;
  }
}

static int after_reading(struct mqtt_link *link) {
  struct publisher *publisher = (struct publisher *)link;
  if (!link->is_connected) return IDLE_MS;
  if (!publisher->sending) {
    pthread_mutex_lock(&link->lock);
    publisher->sending = publisher->waiting;
    publisher->waiting = NULL;
    pthread_mutex_unlock(&link->lock);
    publisher->next = 0;
  }
  struct outgoing *outgoing = publisher->sending;
  if (!outgoing) return IDLE_MS;
  while (publisher->next < outgoing->count && publisher->unacknowledged < MOST_UNACKNOWLEDGED && !link->fault[0]) {
    publish(publisher, publisher->next++);
  }
  if (publisher->next == outgoing->count && publisher->unacknowledged == 0 && !link->fault[0]) {
    publisher->sending = NULL;
    outgoing_release(outgoing);
    recipient_post_text(link->recipient, BROKER_SENT, NULL);
  }
  return IDLE_MS;
}

static void free_own(struct mqtt_link *link) {
  struct publisher *publisher = (struct publisher *)link;
  if (publisher->waiting) outgoing_release(publisher->waiting);
  if (publisher->sending) outgoing_release(publisher->sending);
}

struct mqtt_link *mqtt_open_publisher(const struct mqtt_settings *settings, bool retains, struct cell *cell,
                                      double token) {
  static const struct mqtt_role role = {
      .prepare = prepare, .on_connected = on_connected, .after_reading = after_reading, .free_own = free_own};
  struct publisher *publisher = memory_new(sizeof *publisher);
  publisher->link.role = &role;
  publisher->retains = retains;
  mqtt_start(&publisher->link, settings, (struct recipient){cell, token});
  return &publisher->link;
}

void mqtt_send(struct mqtt_link *link, struct outgoing *outgoing) {
  outgoing_retain(outgoing);
  pthread_mutex_lock(&link->lock);
  ((struct publisher *)link)->waiting = outgoing;
  mqtt_wake(link);
  pthread_mutex_unlock(&link->lock);
}
