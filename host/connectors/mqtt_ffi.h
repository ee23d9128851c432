// One connection to an MQTT broker, on a thread of its own. It is used by one cell, and posts to it `enum broker_news`.
// It does not reconnect: after BROKER_FAILED, DENIED or FATAL, close it and open another.
struct cell;
struct outgoing;
struct mqtt_link;

// Before all else. Gives NULL, or why libmosquitto cannot be loaded.
const char *mqtt_load(void);

// It is copied. Only `host` and `topic` are needed.
struct mqtt_settings {
  const char *host;
  int32_t port;
  bool needs_tls;
  const char *user, *password;
  const char *ca_file, *certificate_file, *key_file;
  const char *topic; // for a subscriber, its filter
};

struct mqtt_link *mqtt_open_publisher(const struct mqtt_settings *settings, bool retains, struct cell *cell,
                                      double token);
// One at a time. BROKER_SENT follows once the broker has acknowledged or refused each message.
void mqtt_send(struct mqtt_link *link, struct outgoing *outgoing);

// It is copied.
struct mqtt_session {
  const char *client;
  const char *former_filter; // the one that the session is known to have; NULL if none
  double next_id;            // for the first message
  const void *marks;         // of the last arrivals, whose acknowledgements the broker may not have got
  size_t marks_size;
};

enum mqtt_news {
  MQTT_SUBSCRIBED = BROKER_OWN_NEWS,
  MQTT_SESSION_LOST, // before that, if the broker has no session though `former_filter` is set
  MQTT_CAUGHT_UP,    // after that, once what the broker had kept has arrived
  MQTT_ARRIVAL,      // the payload is a `struct mqtt_arrival`, which the receiver frees
};

struct mqtt_arrival {
  double next_id;
  size_t list_size;  // of the messages (stream/messages_ffi.h), with which `bytes` begins
  size_t marks_size; // and then eight bytes for each that the broker will send again until it is acknowledged
  char bytes[];
};

struct mqtt_link *mqtt_open_subscriber(const struct mqtt_settings *settings, const struct mqtt_session *session,
                                       struct cell *cell, double token);
// The last arrival is safe. Until this call the link neither acknowledges it nor reads on.
void mqtt_acknowledge(struct mqtt_link *link);

// No call may follow.
void mqtt_close(struct mqtt_link *link);
