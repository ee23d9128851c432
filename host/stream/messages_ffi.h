struct batch;
struct format;
struct selection;

enum { MESSAGES_NONE = -1 };

// A broker's message in a list of them. Its key, topic, headers and value follow it, with no padding. The store holds
// such lists, so a change here needs a new format there.
struct __attribute__((packed)) listed_message {
  double id; // a whole number that rises through its input
  double received_ms;
  int32_t key_size; // may be MESSAGES_NONE
  int32_t topic_size;
  int32_t headers_size;
  int32_t value_size; // MESSAGES_NONE for a tombstone
  uint8_t is_retained;
};

// Its name and its value follow it.
struct __attribute__((packed)) listed_header {
  int32_t name_size;
  int32_t value_size; // may be MESSAGES_NONE
};

// The events of some messages. A tombstone is one event, which is null.
//
// A message's only event has its id as `line`, and its id plus one as `position`. If it has several, they lie between:
// the third of message 17 is 17.2, or 17.02 among more than ten. So a position, rounded down, is the id to resume at.
struct parsed_messages {
  struct batch *batch;
  size_t list_size; // how much of the list they took up
  double next_id;   // after the last of them
  // For each event its `received_ms`; then for each the uint32_t offset of its message's head in these same bytes; and
  // then those messages, without their values.
  char *details;
  size_t details_size;
};

// How much of the list comes before the message with that id.
size_t messages_skip(const char *list, size_t size, double id);

// Any thread. Parses the first messages of a list, until they have `enough_bytes`. The selection may be NULL. The
// caller releases the batch, and frees the details.
void messages_parse(struct parsed_messages *parsed, const char *list, size_t size, size_t enough_bytes,
                    const struct format *format, const struct selection *selection);
