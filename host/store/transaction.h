// What a transaction holds, for the code that carries it out.
#pragma once

#include "base/bytes.h"
#include "store/database.h"
#include "store/lease_table.h"

struct request;
typedef void request_action(struct database *database, struct lease_table *leases, struct request *request);

struct request {
  request_action *action;
  char *name; // of the queue or the space
  char *key;
  size_t key_size;
  char *data;
  size_t size;
  struct consumer *consumer;
  store_preparation *prepare;
  int64_t after_id;
  int64_t count;
  int64_t now_ms;
  int64_t due_ms;

  struct store_answer answer;
  struct bytes rows;
  struct bytes text;
  struct request *next;
};

struct settlement {
  struct consumer *consumer;
  int64_t id;
  int64_t count;
  int64_t due_ms;
  enum message_outcome outcome;
};

struct store_transaction {
  struct bytes settlements;
  struct request *first;
  struct request *last;
  enum database_access access;
  void *recipient;
  double token;
  char error[DATABASE_ERROR_SIZE];
  struct store_transaction *next;
};

struct request *transaction_add(struct store_transaction *transaction, request_action *action,
                                enum database_access access, const char *name);
// Call it between database_begin and database_commit.
void transaction_run(struct store_transaction *transaction, struct database *database, struct lease_table *leases);
// Adds a row to the answer. Its text is what the request's has gained from `row.offset` on.
void request_add_row(struct request *request, struct store_row row);
