// The server's side of HTTP/1.1 on one socket: a request, its response, and then the next. The socket must outlive it.
struct exchange;

struct exchange_limits {
  size_t body_bytes;
  size_t buffered_bytes; // for the bodies and messages of all connections together
  double idle_ms;        // between requests
  double read_ms;        // for a request to arrive; each byte of its body adds a millisecond
};

struct exchange_request {
  int method;       // for exchange_method_name
  const char *head; // a line with the target, then one for each header
  int path_size;    // the target up to its query
  int head_size;
  const char *body;
  size_t body_size;
  bool keeps_alive; // the server may clear it before responding
  bool is_http_1_0;
  bool upgrades;
  // These spare parsing the headers to find that one is absent.
  bool has_origin;
  bool has_encoding;
};

// A result of 400 or more is the status with which to refuse the request, after which the connection must be closed.
enum exchange_progress { EXCHANGE_IDLE, EXCHANGE_PARTIAL, EXCHANGE_WHOLE, EXCHANGE_OVER };

// The limits are read afresh for each request, and must outlive the exchange.
struct exchange *exchange_new(struct socket *socket, const struct exchange_limits *limits);
void exchange_free(struct exchange *exchange);
// Stays valid as long as the exchange. Its text is good from EXCHANGE_WHOLE until the response begins.
struct exchange_request *exchange_request(struct exchange *exchange);
const char *exchange_method_name(int method);

// Takes the socket's input up to the end of one request. Sets the socket's alarm, and may write "100 Continue".
int exchange_read(struct exchange *exchange);

// These write and do not flush. `head` is the status line and header lines; the date and the framing are added.
void exchange_respond(struct exchange *exchange, const char *head, size_t head_size, const char *body, size_t size);
// Adds no content-length: for 204, 304, and a HEAD whose body is not at hand.
void exchange_respond_bare(struct exchange *exchange, const char *head, size_t head_size);
void exchange_begin_stream(struct exchange *exchange, const char *head, size_t head_size);
// A size of 0 ends the stream.
void exchange_write_chunk(struct exchange *exchange, const char *data, size_t size);
