#include "store/transaction.h"

#include <stdlib.h>

#include "base/memory.h"

struct store_transaction *store_transaction_new(void) {
  return memory_new(sizeof(struct store_transaction));
}

void store_transaction_free(struct store_transaction *transaction) {
  while (transaction->first) {
    struct request *request = transaction->first;
    transaction->first = request->next;
    free(request->name);
    free(request->key);
    free(request->data);
    bytes_free(&request->rows);
    bytes_free(&request->text);
    free(request);
  }
  bytes_free(&transaction->settlements);
  free(transaction);
}

const char *store_transaction_error(const struct store_transaction *transaction) {
  return transaction->error;
}

struct request *transaction_add(struct store_transaction *transaction, request_action *action,
                                enum database_access access, const char *name) {
  struct request *request = memory_new(sizeof *request);
  request->action = action;
  request->name = memory_copy_string(name);
  *(transaction->last ? &transaction->last->next : &transaction->first) = request;
  transaction->last = request;
  if (access > transaction->access) transaction->access = access;
  return request;
}

void transaction_run(struct store_transaction *transaction, struct database *database, struct lease_table *leases) {
  for (struct request *request = transaction->first; request; request = request->next) {
    request->answer = (struct store_answer){0};
    request->rows.size = request->text.size = 0;
    request->action(database, leases, request);
    request->answer.rows = (const struct store_row *)request->rows.data;
    request->answer.text = request->text.data;
  }
}

void request_add_row(struct request *request, struct store_row row) {
  row.size = request->text.size - row.offset;
  bytes_append(&request->rows, &row, sizeof row);
  request->answer.row_count++;
}
