enum outgoing_state { OUTGOING_UNSENT, OUTGOING_STORED, OUTGOING_REFUSED };

struct outgoing_message {
  size_t start;         // in the text, of its key, its headers and its value
  int32_t key_size;     // -1 if it has none
  int32_t headers_size; // they are as in stream/messages_ffi.h
  int32_t value_size;   // -1 for a tombstone
  enum outgoing_state state;
  const char *refusal; // why the broker refused it; a constant
};

// Messages that a destination stores together. Its cell fills it, and leaves it alone while a client sends it. A
// client sends only those that are unsent, so after a failure it can be given to another client.
struct outgoing {
  int32_t count;
  struct outgoing_message *messages;
  const char *text;
};

// The status of a client's notices. The payload is NULL, or a string that the receiver frees.
enum broker_news {
  BROKER_SENT,    // no message is unsent any more
  BROKER_FAILED,  // the client is of no more use, though another may succeed
  BROKER_DENIED,  // the login or the certificate is not accepted
  BROKER_FATAL,   // no client with these settings can succeed
  BROKER_FAULT,   // something has gone wrong, and the client is trying again
  BROKER_DEBUG,   // a line of the library's log
  BROKER_CLOSED,  // the last notice
  BROKER_OWN_NEWS // a connector numbers its further notices from here
};

// It begins with one reference, and is freed when the last is released, on any thread.
struct outgoing *outgoing_new(void);
void outgoing_retain(struct outgoing *outgoing);
void outgoing_release(struct outgoing *outgoing);

// Adds a header to the next message. `value` may be NULL.
void outgoing_add_header(struct outgoing *outgoing, const char *name, size_t name_size, const char *value, size_t size);
// `key` and `value` may be NULL.
void outgoing_add(struct outgoing *outgoing, const char *key, size_t key_size, const char *value, size_t size);
