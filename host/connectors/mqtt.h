// What MQTT's publisher and subscriber share: the connection, and the thread that serves it.
//
// libmosquitto queues a message's PUBACK as it reads the message. In threaded mode it writes nothing until
// mosquitto_loop_write, so a subscriber holds acknowledgements back by not returning from `after_reading`.
#pragma once

#include <stdatomic.h>

#include "connectors/libmosquitto.h"
#include "stream/outgoing.h"

#include "connectors/mqtt_ffi.h"

enum { MQTT_QOS = 1, MQTT_FAULT_BYTES = 256 };

// All are called on the link's thread.
struct mqtt_role {
  void (*prepare)(struct mqtt_link *link); // a new `handle`, before it connects
  void (*on_connected)(struct mqtt_link *link, bool has_session);
  // Before each write. Gives how long to wait for the socket next, in milliseconds, or -1 to write nothing more.
  int (*after_reading)(struct mqtt_link *link);
  void (*on_log)(struct mqtt_link *link, const char *line); // optional; while `handle` has its log callback
  void (*free_own)(struct mqtt_link *link);
};

// The first member of a publisher or a subscriber.
struct mqtt_link {
  const struct mqtt_role *role;
  struct recipient recipient;
  struct mqtt_settings settings;
  char *client;         // NULL for one with no session
  pthread_mutex_t lock; // of `is_closing`, and of what a role's cell hands over
  int wake_descriptor;
  bool is_closing;
  // The rest is the thread's.
  struct mosquitto *handle;
  int version;
  bool is_connected;
  bool has_read; // a role's callback sets it, to have the next packet read without a wait
  enum broker_news ending;
  char fault[MQTT_FAULT_BYTES]; // once it is set, the connection ends
  char library_fault[MQTT_FAULT_BYTES];
};

// `link` is zeroed but for its role and client, and is freed by the thread.
void mqtt_start(struct mqtt_link *link, const struct mqtt_settings *settings, struct recipient recipient);
// Any thread, with the lock held.
void mqtt_wake(struct mqtt_link *link);

// The rest is for the link's thread.

// Waits for mqtt_wake. False if the link is closing, and then it does not wait.
bool mqtt_await_wake(struct mqtt_link *link);
// Only the first call counts.
__attribute__((format(printf, 3, 4))) void mqtt_end(struct mqtt_link *link, enum broker_news ending, const char *format,
                                                    ...);
// libmosquitto's text for one of its own codes.
const char *mqtt_describe(int code);
