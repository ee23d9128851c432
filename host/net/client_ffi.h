// One cell's HTTP client and its open connections. It lasts as long as the cell, and is used only on its turn.
struct client;
struct transfer;

struct transfer_request {
  const char *method;
  const char *url;
  const char *headers; // lines that each end in CR LF
  const char *body;    // NULL for none; must last until transfer_free
  size_t body_size;
  size_t most_reply_bytes;
  long timeout_ms;       // real time; 0 for no limit
  const char *ca_file;   // NULL for the system's
  const char *cert_file; // NULL to present none
  const char *key_file;  // NULL if the key is in `cert_file`
  bool skips_proxy;
  bool unzips;  // a reply in an encoding that libcurl does not know then fails
  bool streams; // post a notice whenever more of the body has come, and hold the rest back until that is consumed
};

enum transfer_outcome {
  TRANSFER_RUNNING,
  TRANSFER_DONE,
  TRANSFER_TIMED_OUT,
  TRANSFER_TOO_LARGE,
  TRANSFER_INVALID,
  TRANSFER_FAILED
};

struct transfer_reply {
  int outcome; // enum transfer_outcome
  int status;
  bool is_in_process; // a handler of this process has the request; a notice is posted at each change
  const char *error;
  const char *location; // where a redirect leads, or NULL; the caller follows it
  const char *head;     // the final response's header lines
  size_t head_size;
  const char *body;
  size_t body_size;
};

// NULL if libcurl is not installed.
struct client *client_new(struct cell *cell);

// Under the virtual clock: a server has begun, or ended, a request from that address, which may be a transfer's.
void transfer_mark_in_process(const char *host, int port, bool is_in_process);

// Posts a notice with no payload when the transfer has ended.
struct transfer *transfer_start(struct client *client, const struct transfer_request *request, double token);
// What has come so far. Valid until the next call on this transfer, or the end of the turn.
const struct transfer_reply *transfer_reply(struct transfer *transfer);
// Drops the part of the body that has come.
void transfer_consume(struct transfer *transfer);
// Also ends one that is running.
void transfer_free(struct transfer *transfer);
