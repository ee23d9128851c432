// What a batch holds, for the code that carries it out.
#pragma once

#include "base/bytes.h"
#include "store/database.h"
#include "store/roster.h"

struct request;
typedef void request_action(struct database *database, struct roster *roster, struct request *request);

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

struct store_batch {
  struct bytes settlements;
  struct request *first;
  struct request *last;
  enum database_access access;
  void *recipient;
  double token;
  char error[DATABASE_ERROR_SIZE];
  struct store_batch *next;
};

struct request *batch_add(struct store_batch *batch, request_action *action, enum database_access access,
                          const char *name);
// Inside a transaction.
void batch_run(struct store_batch *batch, struct database *database, struct roster *roster);
// Adds a row to the answer. Its text is what the request's has gained from `row.offset` on.
void request_add_row(struct request *request, struct store_row row);
