// Messages on their way to a broker, and the notices of the clients that carry them.
#pragma once

#include "cell/cell.h"
#include "stream/messages.h"

#include "stream/outgoing_ffi.h"

// Gives its key, headers and value.
struct message_parts outgoing_parts(const struct outgoing *outgoing, int32_t index);

// Where a client's notices go.
struct recipient {
  struct cell *cell;
  double token;
};

// Any thread. Posts a copy of the text, which may be NULL.
void recipient_post_text(struct recipient recipient, int64_t news, const char *text);
