#include "connectors/mqtt.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/signals.h"
#include "base/thread.h"

// A broker that has gone silent is given up after two keep-alive periods.
enum { KEEP_ALIVE_S = 10, CONNECT_MS = 10000, SESSION_PRESENT = 1 };

struct libmosquitto mosquitto;

static void on_load(void) {
  mosquitto.mosquitto_lib_init();
}

const char *mqtt_load(void) {
  static struct library library = {.file = "libmosquitto.so.1",
                                   .package = "libmosquitto1",
                                   .names = LIBMOSQUITTO_FUNCTIONS(LIBRARY_NAME),
                                   .pointers = &mosquitto,
                                   .on_load = on_load};
  return library_load(&library);
}

const char *mqtt_describe(int code) {
  if (code == MOSQ_ERR_EAI) return "its name cannot be resolved";
  if (code == MOSQ_ERR_MALFORMED_PACKET) return "it has sent a malformed packet";
  return code == MOSQ_ERR_KEEPALIVE ? "it has stopped answering" : mosquitto.mosquitto_strerror(code);
}

void mqtt_end(struct mqtt_link *link, enum broker_news ending, const char *format, ...) {
  if (link->fault[0]) return;
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(link->fault, sizeof link->fault, format, arguments);
  va_end(arguments);
  link->ending = ending;
}

static void end_by_code(struct mqtt_link *link, int code) {
  // An older broker's refusal of version 5 has no properties, which libmosquitto 2.0.21 takes for a malformed packet.
  if (code == MOSQ_ERR_MALFORMED_PACKET && !link->is_connected) link->version = MQTT_PROTOCOL_V311;
  const char *cause = link->library_fault[0] ? link->library_fault : mqtt_describe(code);
  // A broker that goes down during a handshake causes a TLS error too.
  bool is_denied = strstr(cause, "certificate") || strstr(cause, "verification") || strstr(cause, "unknown ca");
  mqtt_end(link, is_denied ? BROKER_DENIED : BROKER_FAILED, "%s:%d: %s", link->settings.host, link->settings.port,
           cause);
}

static void on_log(struct mosquitto *handle, void *argument, int level, const char *line) {
  (void)handle;
  struct mqtt_link *link = argument;
  if (level == MOSQ_LOG_ERR && !link->library_fault[0])
    (void)snprintf(link->library_fault, sizeof link->library_fault, "%s", line);
  if (link->role->on_log) link->role->on_log(link, line);
}

static bool is_denial(int reason) {
  return reason == CONNACK_REFUSED_IDENTIFIER_REJECTED || reason == CONNACK_REFUSED_BAD_USERNAME_PASSWORD ||
         reason == CONNACK_REFUSED_NOT_AUTHORIZED || reason == MQTT_RC_CLIENTID_NOT_VALID ||
         reason == MQTT_RC_BAD_USERNAME_OR_PASSWORD || reason == MQTT_RC_NOT_AUTHORIZED || reason == MQTT_RC_BANNED;
}

static void on_connect(struct mosquitto *handle, void *argument, int reason, int flags,
                       const mosquitto_property *properties) {
  (void)handle, (void)properties;
  struct mqtt_link *link = argument;
  if (reason == MQTT_RC_SUCCESS) {
    link->is_connected = link->has_read = true;
    link->role->on_connected(link, flags & SESSION_PRESENT);
    return;
  }
  if (reason == MQTT_RC_UNSUPPORTED_PROTOCOL_VERSION || reason == CONNACK_REFUSED_PROTOCOL_VERSION)
    link->version = MQTT_PROTOCOL_V311;
  const char *text = reason < MQTT_RC_UNSPECIFIED ? mosquitto.mosquitto_connack_string(reason)
                                                  : mosquitto.mosquitto_reason_string(reason);
  mqtt_end(link, is_denial(reason) ? BROKER_DENIED : BROKER_FAILED, "the broker refused the connection: %s", text);
}

// Below MQTT_RC_UNSPECIFIED, the reason is a code of libmosquitto's, which the call that has failed gives as well.
static void on_disconnect(struct mosquitto *handle, void *argument, int reason, const mosquitto_property *properties) {
  (void)handle, (void)properties;
  if (reason < MQTT_RC_UNSPECIFIED) return;
  mqtt_end(argument, BROKER_FAILED, "the broker ended the connection: %s", mosquitto.mosquitto_reason_string(reason));
}

// Otherwise OpenSSL would ask for the key's password on the terminal.
static int give_no_password(char *password, int size, int is_writing, void *argument) {
  (void)size, (void)is_writing, (void)argument;
  *password = '\0';
  return 0;
}

static int configure(struct mqtt_link *link) {
  const struct mqtt_settings *settings = &link->settings;
  struct mosquitto *handle = link->handle;
  mosquitto.mosquitto_threaded_set(handle, true);
  mosquitto.mosquitto_int_option(handle, MOSQ_OPT_PROTOCOL_VERSION, link->version);
  mosquitto.mosquitto_int_option(handle, MOSQ_OPT_TCP_NODELAY, true);
  mosquitto.mosquitto_log_callback_set(handle, on_log);
  mosquitto.mosquitto_connect_v5_callback_set(handle, on_connect);
  mosquitto.mosquitto_disconnect_v5_callback_set(handle, on_disconnect);
  link->role->prepare(link);
  int code = mosquitto.mosquitto_username_pw_set(handle, settings->user, settings->password);
  if (code || !settings->needs_tls) return code;
  mosquitto.mosquitto_int_option(handle, MOSQ_OPT_TLS_USE_OS_CERTS, true);
  return mosquitto.mosquitto_tls_set(handle, settings->ca_file, settings->ca_file ? NULL : "/etc/ssl/certs",
                                     settings->certificate_file, settings->key_file, give_no_password);
}

// Blocks until the TCP connection is made.
static int begin_connecting(struct mqtt_link *link) {
  mosquitto_property *properties = NULL;
  if (link->client && link->version == MQTT_PROTOCOL_V5)
    mosquitto.mosquitto_property_add_int32(&properties, MQTT_PROP_SESSION_EXPIRY_INTERVAL, UINT32_MAX);
  int code = mosquitto.mosquitto_connect_bind_v5(link->handle, link->settings.host, link->settings.port, KEEP_ALIVE_S,
                                                 NULL, properties);
  int system_code = errno;
  mosquitto.mosquitto_property_free_all(&properties);
  errno = system_code;
  return code;
}

static bool is_closing(struct mqtt_link *link) {
  pthread_mutex_lock(&link->lock);
  bool closes = link->is_closing;
  pthread_mutex_unlock(&link->lock);
  return closes;
}

void mqtt_wake(struct mqtt_link *link) {
  eventfd_write(link->wake_descriptor, 1);
}

bool mqtt_await_wake(struct mqtt_link *link) {
  eventfd_t count = 0;
  if (is_closing(link)) return false;
  eventfd_read(link->wake_descriptor, &count);
  return true;
}

// libmosquitto makes a system call for each packet. Corked, they share a segment.
static int write_packets(struct mqtt_link *link) {
  if (!mosquitto.mosquitto_want_write(link->handle)) return MOSQ_ERR_SUCCESS;
  int socket = mosquitto.mosquitto_socket(link->handle);
  setsockopt(socket, IPPROTO_TCP, TCP_CORK, &(int){true}, sizeof(int));
  int code = mosquitto.mosquitto_loop_write(link->handle, 1);
  if (mosquitto.mosquitto_socket(link->handle) == socket)
    setsockopt(socket, IPPROTO_TCP, TCP_CORK, &(int){false}, sizeof(int));
  return code;
}

static int read_packets(struct mqtt_link *link, int timeout_ms) {
  bool wants_write = link->is_connected && mosquitto.mosquitto_want_write(link->handle);
  struct pollfd watched[] = {
      {mosquitto.mosquitto_socket(link->handle), POLLIN | POLLRDHUP | (wants_write ? POLLOUT : 0), 0},
      {link->wake_descriptor, POLLIN, 0},
  };
  poll(watched, 2, timeout_ms);
  if (watched[1].revents) mqtt_await_wake(link);
  if (!(watched[0].revents & ~POLLOUT)) return MOSQ_ERR_SUCCESS;
  int code = MOSQ_ERR_SUCCESS;
  do {
    link->has_read = false;
    code = mosquitto.mosquitto_loop_read(link->handle, 1);
  } while (!code && link->has_read);
  // libmosquitto takes the end of the stream in a TLS handshake for a pause.
  return !code && !link->is_connected && watched[0].revents & POLLRDHUP ? MOSQ_ERR_CONN_LOST : code;
}

static void serve(struct mqtt_link *link) {
  double deadline_ms = clock_monotonic_ms() + CONNECT_MS;
  for (int code = begin_connecting(link);;) {
    if (code) end_by_code(link, code);
    // What was read before a failure is handed over too, since a broker sends a message of QoS 0 only once.
    int timeout_ms = link->role->after_reading(link);
    if (timeout_ms < 0 || link->fault[0]) return;
    bool closes = is_closing(link);
    code = closes ? mosquitto.mosquitto_disconnect(link->handle) : mosquitto.mosquitto_loop_misc(link->handle);
    code = code ? code : write_packets(link);
    if (closes) return;
    code = code ? code : read_packets(link, timeout_ms);
    if (!code && !link->is_connected && clock_monotonic_ms() > deadline_ms) code = MOSQ_ERR_KEEPALIVE;
  }
}

static void connect_once(struct mqtt_link *link) {
  link->fault[0] = link->library_fault[0] = '\0';
  link->handle = mosquitto.mosquitto_new(link->client, link->client == NULL, link);
  signals_survive_failed_writes();
  int code = link->handle ? configure(link) : MOSQ_ERR_ERRNO;
  if (code) {
    mqtt_end(link, link->handle ? BROKER_FATAL : BROKER_FAILED, "the client cannot be set up: %s", mqtt_describe(code));
  } else {
    serve(link);
  }
  mosquitto.mosquitto_destroy(link->handle);
}

static void visit_texts(struct mqtt_settings *settings, void (*visit)(const char **text)) {
  const char **texts[] = {&settings->host,     &settings->user,  &settings->password,        &settings->ca_file,
                          &settings->key_file, &settings->topic, &settings->certificate_file};
  for (size_t index = 0; index < sizeof texts / sizeof *texts; index++) {
    if (*texts[index]) visit(texts[index]);
  }
}

static void copy_text(const char **text) {
  *text = memory_copy_string(*text);
}

static void free_text(const char **text) {
  free((void *)*text);
}

static void *run(void *argument) {
  struct mqtt_link *link = argument;
  // Version 5 lets a subscriber have more messages in flight, and tells a publisher why one is refused.
  link->version = MQTT_PROTOCOL_V5;
  connect_once(link);
  if (link->version == MQTT_PROTOCOL_V311) connect_once(link);
  if (link->fault[0]) recipient_post_text(link->recipient, link->ending, link->fault);
  while (mqtt_await_wake(link)) {
  }
  recipient_post_text(link->recipient, BROKER_CLOSED, NULL);
  link->role->free_own(link);
  visit_texts(&link->settings, free_text);
  close(link->wake_descriptor);
  pthread_mutex_destroy(&link->lock);
  free(link->client);
  free(link);
  return NULL;
}

void mqtt_start(struct mqtt_link *link, const struct mqtt_settings *settings, struct recipient recipient) {
  link->recipient = recipient;
  link->settings = *settings;
  visit_texts(&link->settings, copy_text);
  link->wake_descriptor = eventfd(0, EFD_CLOEXEC);
  pthread_mutex_init(&link->lock, NULL);
  pthread_detach(thread_start("eddy-mqtt", run, link));
}

void mqtt_close(struct mqtt_link *link) {
  pthread_mutex_lock(&link->lock);
  link->is_closing = true;
  mqtt_wake(link);
  pthread_mutex_unlock(&link->lock);
}
