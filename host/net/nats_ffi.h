// One cell's connection to NATS. It lasts as long as the process, and is used only on that cell's turn.
//
//   nats.c's threads ──> arrivals ──(a notice for the first)──> nats_link_take
struct nats_link;
struct nats_subscription;

// All but `servers` may be NULL.
struct nats_settings {
  const char **servers;
  int server_count;
  bool needs_tls;
  const char *user, *password, *token;
  const char *credentials_file, *ca_file, *certificate_file, *key_file;
};

// The status of a link's notices, which have no payload.
enum nats_news {
  NATS_LINK_ARRIVALS,
  NATS_LINK_CONNECTED,   // from now on it reconnects by itself
  NATS_LINK_UNREACHABLE, // it may be told to connect again
  NATS_LINK_REFUSED,     // for its credentials or settings
  NATS_LINK_BROKEN_OFF,  // in a TLS handshake, by a server that is stopping or because of a certificate
  NATS_LINK_INTERRUPTED, // what was under way may be lost
};

enum nats_outcome { NATS_LINK_SENT, NATS_LINK_DOWN, NATS_LINK_CLOSED, NATS_LINK_TOO_LARGE };

// The subject, the reply subject, the body and the headers follow it, with no padding. Each header is a line
// "NAME: VALUE".
struct __attribute__((packed)) nats_arrival {
  int32_t subscription;
  int32_t status; // the server's, such as 503; 0 for an ordinary message
  int32_t subject_size, reply_size, body_size, headers_size;
};

// NULL if nats.c is not installed.
struct nats_link *nats_link_new(struct cell *cell, double token);
// One notice tells how it ends. After NATS_LINK_CLOSED, call it again once all subscriptions have been ended.
void nats_link_connect(struct nats_link *link, const struct nats_settings *settings);
// Why it last failed; may be empty.
const char *nats_link_fault(struct nats_link *link);

// The rest are for a link that has connected.
double nats_link_most_bytes(struct nats_link *link);
// `reply`, `id` (Nats-Msg-Id) and `after` (Nats-Expected-Last-Subject-Sequence) may be NULL. What is published
// within a millisecond is written together.
enum nats_outcome nats_link_publish(struct nats_link *link, const char *subject, const char *reply, const char *body,
                                    int size, const char *id, const char *after);
// NULL if the link is closed. Users bound what arrives, by what they ask for.
struct nats_subscription *nats_link_subscribe(struct nats_link *link, const char *subject, int32_t number);
void nats_link_unsubscribe(struct nats_subscription *subscription);
// All that has arrived, valid until the next call.
const char *nats_link_take(struct nats_link *link, size_t *size);
// Writes what is buffered first.
void nats_link_close(struct nats_link *link);
