struct store;
struct store_transaction;
struct consumer;

enum store_status {
  STORE_OK,
  STORE_BUSY,    // another process holds the file; try again
  STORE_FULL,    // the disk is full or failing; try again
  STORE_BROKEN,  // trying again will not help
  STORE_DAMAGED, // nor will it here: the file does not hold what was stored
};

// What becomes of a message that a consumer holds. Two for one message in a transaction apply in this order.
enum message_outcome {
  MESSAGE_RETRIED,  // an attempt failed, and the consumer keeps it for the next
  MESSAGE_DEFERRED, // an attempt failed, and it waits in the queue until `due_ms`
  MESSAGE_RELEASED, // it goes back, and no attempt is spent
  MESSAGE_DONE,
};

enum message_state { MESSAGE_READY, MESSAGE_DELAYED, MESSAGE_LEASED, MESSAGE_STATES };

// Messages with consecutive ids and one state, a line each; or a key followed by its value.
struct store_row {
  size_t offset; // in the answer's text
  size_t size;
  size_t key_size;
  double first_id;
  double first_turn;
  double pushed_ms;
  int32_t count;
  int32_t attempts; // spent so far
  enum message_state state;
  bool interrupted; // the consumer died during the last attempt
  bool had_ended;   // but the script had already ended
};

// Filled in when its transaction is committed, and freed with it.
struct store_answer {
  const struct store_row *rows;
  int32_t row_count;
  const char *text;
  void *prepared;                // store_take: what `prepare` made of the text, if there is any; the caller frees it
  double totals[MESSAGE_STATES]; // store_count
  double oldest_ms;              // store_count: when the first message was pushed, or 0
  double next_due_ms;            // store_take: when a delayed message is due, or 0
  bool more;                     // store_take: others may be ready
  bool empty;                    // store_take: none is ready, delayed or leased
  bool claimed;                  // store_claim: it is this process's
};

// A transaction is filled on one thread, and copies what it is given. Outcomes apply first, and then
// the other requests in order. Times are epoch milliseconds.
struct store_transaction *store_transaction_new(void);
void store_transaction_free(struct store_transaction *transaction);
// Commits and syncs it, then posts a `store_status`. Leave it alone until then. One that failed may be sent again.
void store_submit(struct store *store, struct store_transaction *transaction, void *recipient, double token);
// Why it failed.
const char *store_transaction_error(const struct store_transaction *transaction);

// `lines` is whole lines, a message each.
void store_push(struct store_transaction *transaction, const char *queue, double now_ms, const char *lines,
                size_t size);
// The same, with the time before which they are not delivered, or 0. Unless `id` is NULL, it pushes nothing if the
// queue has had that id in the last 7 days.
void store_push_with(struct store_transaction *transaction, const char *queue, double now_ms, const char *lines,
                     size_t size, double due_ms, const char *id, size_t id_size);
// Parses the messages that were taken. It runs on the store's thread, so that the caller's thread does not have to.
typedef void *store_preparation(const char *text, size_t size);
// Leases up to `count` ready messages, oldest first. Their turns number them in the order that this consumer took them.
const struct store_answer *store_take(struct store_transaction *transaction, struct consumer *consumer, int32_t count,
                                      double now_ms, store_preparation *prepare);
// Settles `count` messages with consecutive ids. Does nothing if the consumer has lost its lease.
void store_settle(struct store_transaction *transaction, struct consumer *consumer, double id, int32_t count,
                  enum message_outcome outcome, double due_ms);
// Up to `count` messages with ids above `after_id`, in any state.
const struct store_answer *store_peek(struct store_transaction *transaction, const char *queue, double after_id,
                                      int32_t count, double now_ms);
const struct store_answer *store_count(struct store_transaction *transaction, const char *queue, double now_ms);
// Removes the queue's messages in every state, and answers as store_count.
const struct store_answer *store_purge(struct store_transaction *transaction, const char *queue);
// The queues that hold a message, in order, with the name as the text of a row.
const struct store_answer *store_name_queues(struct store_transaction *transaction);

// A NULL value removes the key.
void store_put(struct store_transaction *transaction, const char *space, const char *key, size_t key_size,
               const char *value, size_t size);
// Leaves the key if it has another value, as it may once another process has written it.
void store_remove_value(struct store_transaction *transaction, const char *space, const char *key, size_t key_size,
                        const char *value, size_t size);
// The keys of the space from `first` to `last`, in order. A NULL `last` sets no bound.
const struct store_answer *store_list(struct store_transaction *transaction, const char *space, const char *first,
                                      size_t first_size, const char *last, size_t last_size);
// A row for each space that has a value, with its name as the key.
const struct store_answer *store_spaces(struct store_transaction *transaction);
// Makes the name this process's until it ends, unless it is another's.
const struct store_answer *store_claim(struct store_transaction *transaction, const char *name);
// Removes every message and key. For a temporary store, between tests.
void store_erase(struct store_transaction *transaction);

// A thread renews its lease until it is closed. `consumer_watch` posts to the recipient.
struct consumer *consumer_open(struct store *store, const char *queue, double lease_ms, void *recipient, double token);
// No transaction that names it may be in progress. What it still holds goes back as after a crash.
void consumer_close(struct consumer *consumer);
// Says that the message with this turn, and each before it, has begun to run. Costs one store to memory.
void consumer_begin(struct consumer *consumer, double turn);
// Says that the message with this turn, which ran alone, has come to the end of its handlers.
void consumer_end(struct consumer *consumer, double turn);
// Posts one notice when the queue may have changed since the last take.
void consumer_watch(struct consumer *consumer);

// The data folder, which may not exist yet.
const char *store_folder(const struct store *store);
