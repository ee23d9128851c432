// Kafka's clients. Each has a thread of its own, is used by one cell, and posts to it `enum broker_news`.
struct cell;
struct outgoing;
struct kafka_properties;
struct kafka_producer;

enum { KAFKA_FAULT_BYTES = 512 };

// Before all else. Gives NULL, or why librdkafka cannot be loaded.
const char *kafka_load(void);

enum kafka_setting { KAFKA_SET, KAFKA_UNKNOWN, KAFKA_INVALID };

struct kafka_properties *kafka_properties_new(void);
void kafka_properties_free(struct kafka_properties *properties);
enum kafka_setting kafka_properties_set(struct kafka_properties *properties, const char *name, const char *value,
                                        char *fault);

// It takes the properties over. NULL leaves a fault.
struct kafka_producer *kafka_producer_open(struct kafka_properties *properties, const char *topic, struct cell *cell,
                                           double token, char *fault);
// One at a time. It goes on for as long as the brokers are down, and ends with BROKER_SENT, FAILED or FATAL.
void kafka_producer_send(struct kafka_producer *producer, struct outgoing *outgoing);
// Gives up what is being sent. No call may follow.
void kafka_producer_close(struct kafka_producer *producer);
