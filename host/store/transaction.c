#include "store/batch.h"

#include <stdlib.h>

#include "base/memory.h"

struct store_batch *store_batch_new(void) {
  return memory_new(sizeof(struct store_batch));
}

void store_batch_free(struct store_batch *batch) {
  while (batch->first) {
    struct request *request = batch->first;
    batch->first = request->next;
    free(request->name);
    free(request->key);
    free(request->data);
    bytes_free(&request->rows);
    bytes_free(&request->text);
    free(request);
  }
  bytes_free(&batch->settlements);
  free(batch);
}

const char *store_batch_error(const struct store_batch *batch) {
  return batch->error;
}

struct request *batch_add(struct store_batch *batch, request_action *action, enum database_access access,
                          const char *name) {
  struct request *request = memory_new(sizeof *request);
  request->action = action;
  request->name = memory_copy_string(name);
  *(batch->last ? &batch->last->next : &batch->first) = request;
  batch->last = request;
  if (access > batch->access) batch->access = access;
  return request;
}

void batch_run(struct store_batch *batch, struct database *database, struct roster *roster) {
  for (struct request *request = batch->first; request; request = request->next) {
    request->answer = (struct store_answer){0};
    request->rows.size = request->text.size = 0;
    request->action(database, roster, request);
    request->answer.rows = (const struct store_row *)request->rows.data;
    request->answer.text = request->text.data;
  }
}

void request_add_row(struct request *request, struct store_row row) {
  row.size = request->text.size - row.offset;
  bytes_append(&request->rows, &row, sizeof row);
  request->answer.row_count++;
}
