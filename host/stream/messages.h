// Lists of messages as brokers deliver them, and how they become batches.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/bytes.h"
#include "value/packed.h"

#include "stream/messages_ffi.h"

// A key or a value whose `data` is NULL is missing, which is not the same as empty.
struct message_parts {
  double id;
  double received_ms;
  struct span key;
  struct span topic;
  struct span headers; // as messages_append_header has made them
  struct span value;
  bool is_retained;
};

void messages_append(struct bytes *list, const struct message_parts *parts);
void messages_append_header(struct bytes *headers, struct span name, struct span value);
// Takes the first header from `headers`. False if there is none.
bool messages_take_header(struct span *headers, struct span *name, struct span *value);
