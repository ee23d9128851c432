#include "store/queue.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "store/consumer.h"

enum { BLOCK_BYTES = 64 * 1024, MOST_ANSWER_BYTES = 4 * 1024 * 1024, PUSH_ID_LIFE_MS = 7 * 24 * 3600 * 1000 };

#define IS_INTACT_SPAN "spans.checksum = checksum(spans.id, count, block, queue)"
// What `add_messages` reads.
#define SPANS_WITH_LINES                                                                                               \
  "SELECT spans.id, count, block, attempts, interrupted, due_ms, consumer, pushed_ms, lines, " IS_INTACT_SPAN          \
  " AND blocks.checksum = checksum(block, pushed_ms, lines) "                                                          \
  "FROM spans LEFT JOIN blocks ON blocks.id = block "
enum span_column { ID, COUNT, BLOCK, ATTEMPTS, INTERRUPTED, DUE_MS, CONSUMER, PUSHED_MS, LINES, IS_INTACT };

static const char *skip_lines(const char *text, const char *end, int64_t count) {
  for (; count > 0 && text < end; count--) {
    const char *newline = memchr(text, '\n', (size_t)(end - text));
    text = newline ? newline + 1 : end;
  }
  return text;
}

// Returns false if the queue has had the id lately. Each call also forgets a few old ids, so they never pile up.
static bool remember_push_id(struct database *database, const struct request *request) {
  static const char forget[] = "DELETE FROM push_ids WHERE (queue, id) IN "
                               "(SELECT queue, id FROM push_ids WHERE pushed_ms <= ? LIMIT 16)";
  static const char add[] = "INSERT INTO push_ids VALUES (?, ?, ?3) ON CONFLICT DO UPDATE SET pushed_ms = ?3 "
                            "WHERE pushed_ms <= ?4 RETURNING 1";
  int64_t expired_ms = request->now_ms - PUSH_ID_LIFE_MS;
  database_run(database, database_query(database, forget, "i", expired_ms));
  return database_run(database, database_query(database, add, "sbii", request->name, request->key, request->key_size,
                                               request->now_ms, expired_ms));
}

static void push(struct database *database, struct lease_table *leases, struct request *request) {
  static const char next_id[] = "SELECT next_id FROM sequence WHERE checksum = checksum(next_id)";
  static const char add_block[] = "INSERT INTO blocks VALUES (?1, ?2, ?3, checksum(?1, ?2, ?3))";
  static const char add_span[] = "INSERT INTO spans (id, count, block, queue, due_ms, checksum) "
                                 "VALUES (?1, ?2, ?1, ?3, ?4, checksum(?1, ?2, ?1, ?3))";
  (void)leases;
  if (request->key && !remember_push_id(database, request)) return;
  int64_t id = database_run(database, database_query(database, next_id, ""));
  if (!id) database_fail_damaged(database, "the id of the next message does not match its checksum");
  const char *end = request->data + request->size;
  for (const char *block = request->data; block < end;) {
    int64_t count = 0;
    const char *next = block;
    for (; next < end && next - block < BLOCK_BYTES; count++) {
      next = skip_lines(next, end, 1);
    }
    database_run(database,
                 database_query(database, add_block, "iib", id, request->now_ms, block, (size_t)(next - block)));
    database_run(database, database_query(database, add_span, "iisi", id, count, request->name, request->due_ms));
    id += count;
    block = next;
  }
  database_run(database,
               database_query(database, "UPDATE sequence SET next_id = ?1, checksum = checksum(?1)", "i", id));
}

void store_push(struct store_transaction *transaction, const char *queue, double now_ms, const char *lines,
                size_t size) {
  store_push_with(transaction, queue, now_ms, lines, size, 0, NULL, 0);
}

void store_push_with(struct store_transaction *transaction, const char *queue, double now_ms, const char *lines,
                     size_t size, double due_ms, const char *id, size_t id_size) {
  if (size == 0) return;
  struct request *request = transaction_add(transaction, push, DATABASE_CREATE, queue);
  request->data = memory_copy_text(lines, size);
  request->size = size;
  request->key = id ? memory_copy_text(id, id_size) : NULL;
  request->key_size = id_size;
  request->now_ms = (int64_t)now_ms;
  request->due_ms = (int64_t)due_ms;
}

// Makes sure that no span has messages on both sides of the point before `id`.
static void cut(struct database *database, int64_t id) {
  static const char find[] = "SELECT iif(id + count > ?1, id, 0) FROM spans WHERE id < ?1 ORDER BY id DESC LIMIT 1";
  // A span whose checksum was wrong gives two without one, so that cutting it never hides the damage.
  static const char add_tail[] =
      "INSERT INTO spans SELECT ?2, id + count - ?2, block, queue, attempts, interrupted, due_ms, consumer, "
      "iif(consumer, turn + ?2 - id, 0), iif(" IS_INTACT_SPAN ", checksum(?2, id + count - ?2, block, queue), NULL) "
      "FROM spans WHERE id = ?1";
  static const char shorten[] =
      "UPDATE spans SET count = ?2 - id, "
      "checksum = iif(" IS_INTACT_SPAN ", checksum(id, ?2 - id, block, queue), NULL) WHERE id = ?1";
  int64_t head = database_run(database, database_query(database, find, "i", id));
  if (!head) return;
  database_run(database, database_query(database, add_tail, "ii", head, id));
  database_run(database, database_query(database, shorten, "ii", head, id));
}

// The plus keeps SQLite from choosing the index, by which it would visit all that the consumer holds.
#define HELD_RANGE " WHERE id >= ?1 AND id < ?2 AND +consumer = ?3"

static void settle_range(struct database *database, const struct settlement *first, int64_t end) {
  static const char *const changes[] = {
      [MESSAGE_RETRIED] = "UPDATE spans SET attempts = attempts + 1, interrupted = 0" HELD_RANGE,
      [MESSAGE_DEFERRED] =
          "UPDATE spans SET attempts = attempts + 1, interrupted = 0, consumer = 0, turn = 0, due_ms = ?4" HELD_RANGE,
      [MESSAGE_RELEASED] = "UPDATE spans SET consumer = 0, turn = 0" HELD_RANGE,
      [MESSAGE_DONE] = "DELETE FROM spans" HELD_RANGE,
  };
  static const char drop_blocks[] =
      "DELETE FROM blocks WHERE id >= coalesce((SELECT max(id) FROM blocks WHERE id <= ?1), 0) AND id < ?2 "
      "AND id IS NOT (SELECT block FROM spans WHERE spans.id >= blocks.id ORDER BY spans.id LIMIT 1)";
  cut(database, first->id);
  cut(database, end);
  database_run(database,
               database_query(database, changes[first->outcome], first->outcome == MESSAGE_DEFERRED ? "iiii" : "iii",
                              first->id, end, (int64_t)first->consumer->slot.number, first->due_ms));
  if (first->outcome == MESSAGE_DONE)
    database_run(database, database_query(database, drop_blocks, "ii", first->id, end));
}

static int by_outcome_and_id(const void *left, const void *right) {
  const struct settlement *one = left;
  const struct settlement *other = right;
  if (one->outcome != other->outcome) return one->outcome < other->outcome ? -1 : 1;
  return (one->id > other->id) - (one->id < other->id);
}

static bool continues(const struct settlement *one, const struct settlement *next) {
  return next->id == one->id + one->count && next->outcome == one->outcome && next->consumer == one->consumer &&
         next->due_ms == one->due_ms;
}

void queue_settle(struct database *database, struct store_transaction *transaction) {
  struct settlement *all = (struct settlement *)transaction->settlements.data;
  size_t count = transaction->settlements.size / sizeof *all;
  if (count > 1) qsort(all, count, sizeof *all, by_outcome_and_id);
  for (size_t first = 0, last = 0; last < count; last++) {
    if (last + 1 < count && continues(&all[last], &all[last + 1])) continue;
    settle_range(database, &all[first], all[last].id + all[last].count);
    first = last + 1;
  }
}

void store_settle(struct store_transaction *transaction, struct consumer *consumer, double id, int32_t count,
                  enum message_outcome outcome, double due_ms) {
  struct settlement settlement = {consumer, (int64_t)id, count, (int64_t)due_ms, outcome};
  struct bytes *all = &transaction->settlements;
  struct settlement *last = all->size > 0 ? (struct settlement *)(all->data + all->size) - 1 : NULL;
  if (last && continues(last, &settlement)) {
    last->count += count;
  } else {
    bytes_append(all, &settlement, sizeof settlement);
  }
  if (transaction->access == DATABASE_READ) transaction->access = DATABASE_CHANGE;
}

// Only the messages that had begun to run spend an attempt.
static void put_back(struct database *database, struct lease_table *leases, int64_t consumer) {
  static const char find_first_unbegun[] = "SELECT id + ?2 + 1 - turn FROM spans "
                                           "WHERE consumer = ?1 AND turn <= ?2 AND turn + count > ?2 + 1";
  static const char change[] = "UPDATE spans SET attempts = attempts + (turn <= ?2), "
                               "interrupted = iif(turn <= ?2, 1 + (turn = ?3), interrupted), consumer = 0, turn = 0 "
                               "WHERE consumer = ?1";
  int64_t begun = lease_table_turn(leases, consumer, TURN_BEGUN);
  cut(database, database_run(database, database_query(database, find_first_unbegun, "ii", consumer, begun)));
  database_run(database, database_query(database, change, "iii", consumer, begun,
                                        lease_table_turn(leases, consumer, TURN_ENDED)));
}

static void end_lost_leases(struct database *database, struct lease_table *leases, const struct consumer *taker) {
  static const char find_next[] = "SELECT min(consumer) FROM spans WHERE consumer > ?";
  for (int64_t holder = 0; (holder = database_run(database, database_query(database, find_next, "i", holder)));) {
    bool is_lost = holder == taker->slot.number ? !taker->owns_slot : !lease_table_is_alive(leases, holder);
    if (is_lost) put_back(database, leases, holder);
  }
}

static enum message_state state_of(struct lease_table *leases, int64_t consumer, int64_t due_ms, int64_t now_ms) {
  if (consumer && lease_table_is_alive(leases, consumer)) return MESSAGE_LEASED;
  return due_ms > now_ms ? MESSAGE_DELAYED : MESSAGE_READY;
}

// Answers with the messages of a query's spans, as many as are asked for and fit. Returns whether it stopped short.
static bool add_messages(struct database *database, struct lease_table *leases, struct request *request,
                         sqlite3_stmt *spans) {
  int64_t wanted = request->count;
  while (wanted > 0 && request->text.size < MOST_ANSWER_BYTES) {
    if (!database_next(database, spans)) return false;
    int64_t first = sqlite3_column_int64(spans, ID);
    int64_t end = first + sqlite3_column_int64(spans, COUNT);
    // Only damage leaves a span with no messages, which would then seem to lie before those that are asked for.
    if (end <= first) end = first + 1;
    if (!sqlite3_column_int(spans, IS_INTACT) && end > request->after_id + 1) {
      // The messages before the damage are still given.
      if (request->answer.row_count > 0) break;
      database_fail_damaged(database, "messages %lld to %lld of queue:%s do not match their checksum", (long long)first,
                            (long long)end - 1, request->name);
      break;
    }
    if (first <= request->after_id) first = request->after_id + 1;
    int64_t count = end - first < wanted ? end - first : wanted;
    if (count <= 0) continue;
    const char *lines = sqlite3_column_blob(spans, LINES);
    const char *lines_end = lines + sqlite3_column_bytes(spans, LINES);
    lines = skip_lines(lines, lines_end, first - sqlite3_column_int64(spans, BLOCK));
    struct store_row row = {
        .offset = request->text.size,
        .first_id = (double)first,
        .pushed_ms = sqlite3_column_double(spans, PUSHED_MS),
        .count = (int32_t)count,
        .attempts = sqlite3_column_int(spans, ATTEMPTS),
        .state = state_of(leases, sqlite3_column_int64(spans, CONSUMER), sqlite3_column_int64(spans, DUE_MS),
                          request->now_ms),
        .interrupted = sqlite3_column_int(spans, INTERRUPTED) != 0,
        .had_ended = sqlite3_column_int(spans, INTERRUPTED) == 2,
    };
    bytes_append(&request->text, lines, (size_t)(skip_lines(lines, lines_end, count) - lines));
    request_add_row(request, row);
    wanted -= count;
  }
  sqlite3_reset(spans);
  return true;
}

static void lease_rows(struct database *database, struct request *request) {
  struct consumer *consumer = request->consumer;
  struct store_row *rows = (struct store_row *)request->rows.data;
  for (int32_t index = 0; index < request->answer.row_count; index++) {
    struct store_row *row = &rows[index];
    int64_t id = (int64_t)row->first_id;
    if (index == request->answer.row_count - 1) cut(database, id + row->count);
    database_run(database, database_query(database, "UPDATE spans SET consumer = ?, turn = ? WHERE id = ?", "iii",
                                          (int64_t)consumer->slot.number, consumer->last_turn + 1, id));
    row->first_turn = (double)consumer->last_turn + 1;
    consumer->last_turn += row->count;
  }
}

static void take(struct database *database, struct lease_table *leases, struct request *request) {
  static const char end_delays[] =
      "UPDATE spans SET due_ms = 0 WHERE consumer = 0 AND queue = ? AND due_ms BETWEEN 1 AND ?";
  static const char ready[] = SPANS_WITH_LINES "WHERE consumer = 0 AND queue = ? AND due_ms = 0 ORDER BY spans.id";
  static const char next_due[] = "SELECT min(due_ms) FROM spans WHERE consumer = 0 AND queue = ? AND due_ms > 0";
  static const char any_leased[] = "SELECT 1 FROM spans WHERE consumer > 0 AND queue = ? LIMIT 1";
  database_check_structure(database);
  int error = consumer_prepare(request->consumer);
  if (error) return database_fail_system(database, "add a consumer in", error);
  end_lost_leases(database, leases, request->consumer);
  database_run(database, database_query(database, end_delays, "si", request->name, request->now_ms));

  struct store_answer *answer = &request->answer;
  answer->more = add_messages(database, leases, request, database_query(database, ready, "s", request->name));
  lease_rows(database, request);
  if (answer->more) return;
  answer->next_due_ms = (double)database_run(database, database_query(database, next_due, "s", request->name));
  answer->empty =
      !answer->next_due_ms && !database_run(database, database_query(database, any_leased, "s", request->name));
}

const struct store_answer *store_take(struct store_transaction *transaction, struct consumer *consumer, int32_t count,
                                      double now_ms, store_preparation *prepare) {
  struct request *request = transaction_add(transaction, take, DATABASE_CHANGE, consumer->queue);
  request->consumer = consumer;
  request->prepare = prepare;
  request->count = count;
  request->now_ms = (int64_t)now_ms;
  // The answer stays so if there is no file.
  request->answer.empty = true;
  return &request->answer;
}

void queue_confirm(struct store_transaction *transaction) {
  for (struct request *request = transaction->first; request; request = request->next) {
    if (request->consumer) request->consumer->owns_slot = true;
    if (request->prepare && request->text.size > 0)
      request->answer.prepared = request->prepare(request->text.data, request->text.size);
  }
}

static void peek(struct database *database, struct lease_table *leases, struct request *request) {
  static const char from_id[] = SPANS_WITH_LINES
      "WHERE spans.id >= coalesce((SELECT max(id) FROM spans WHERE id <= ?), 0) AND +queue = ? ORDER BY spans.id";
  add_messages(database, leases, request, database_query(database, from_id, "is", request->after_id, request->name));
}

const struct store_answer *store_peek(struct store_transaction *transaction, const char *queue, double after_id,
                                      int32_t count, double now_ms) {
  struct request *request = transaction_add(transaction, peek, DATABASE_READ, queue);
  request->after_id = (int64_t)after_id;
  request->count = count;
  request->now_ms = (int64_t)now_ms;
  return &request->answer;
}

static void count_messages(struct database *database, struct lease_table *leases, struct request *request) {
  static const char by_state[] = "SELECT consumer, max(due_ms), sum(count), min(block) FROM spans "
                                 "WHERE +queue = ?1 GROUP BY consumer, due_ms > ?2";
  int64_t oldest = INT64_MAX;
  sqlite3_stmt *groups = database_query(database, by_state, "si", request->name, request->now_ms);
  while (database_next(database, groups)) {
    enum message_state state =
        state_of(leases, sqlite3_column_int64(groups, 0), sqlite3_column_int64(groups, 1), request->now_ms);
    request->answer.totals[state] += sqlite3_column_double(groups, 2);
    if (sqlite3_column_int64(groups, 3) < oldest) oldest = sqlite3_column_int64(groups, 3);
  }
  request->answer.oldest_ms = (double)database_run(
      database, database_query(database, "SELECT pushed_ms FROM blocks WHERE id = ?", "i", oldest));
}

const struct store_answer *store_count(struct store_transaction *transaction, const char *queue, double now_ms) {
  struct request *request = transaction_add(transaction, count_messages, DATABASE_READ, queue);
  request->now_ms = (int64_t)now_ms;
  return &request->answer;
}

static void name_queues(struct database *database, struct lease_table *leases, struct request *request) {
  (void)leases;
  sqlite3_stmt *names = database_query(database, "SELECT DISTINCT queue FROM spans ORDER BY queue", "");
  while (database_next(database, names)) {
    struct store_row row = {.offset = request->text.size};
    const unsigned char *name = sqlite3_column_text(names, 0);
    bytes_append(&request->text, name, (size_t)sqlite3_column_bytes(names, 0));
    request_add_row(request, row);
  }
}

const struct store_answer *store_name_queues(struct store_transaction *transaction) {
  return &transaction_add(transaction, name_queues, DATABASE_READ, "")->answer;
}

static void purge(struct database *database, struct lease_table *leases, struct request *request) {
  static const char drop_blocks[] = "DELETE FROM blocks WHERE id IN (SELECT block FROM spans WHERE queue = ?)";
  count_messages(database, leases, request);
  database_run(database, database_query(database, drop_blocks, "s", request->name));
  database_run(database, database_query(database, "DELETE FROM spans WHERE queue = ?", "s", request->name));
}

const struct store_answer *store_purge(struct store_transaction *transaction, const char *queue) {
  return &transaction_add(transaction, purge, DATABASE_CHANGE, queue)->answer;
}
