#include "stream/outgoing.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/memory.h"

struct owned_outgoing {
  struct outgoing shared;
  struct bytes text;
  struct bytes messages;
  struct bytes next_headers;
  atomic_int more_references; // than the first
};

struct outgoing *outgoing_new(void) {
  struct owned_outgoing *owned = memory_new(sizeof *owned);
  // So that an empty key or value has an address, which tells it from a missing one.
  bytes_reserve(&owned->text, 1);
  return &owned->shared;
}

void outgoing_retain(struct outgoing *outgoing) {
  atomic_fetch_add(&((struct owned_outgoing *)outgoing)->more_references, 1);
}

void outgoing_release(struct outgoing *outgoing) {
  struct owned_outgoing *owned = (struct owned_outgoing *)outgoing;
  if (atomic_fetch_sub(&owned->more_references, 1) > 0) return;
  bytes_free(&owned->text);
  bytes_free(&owned->messages);
  bytes_free(&owned->next_headers);
  free(owned);
}

void outgoing_add_header(struct outgoing *outgoing, const char *name, size_t name_size, const char *value,
                         size_t size) {
  struct owned_outgoing *owned = (struct owned_outgoing *)outgoing;
  messages_append_header(&owned->next_headers, (struct span){name, name_size}, (struct span){value, size});
}

void outgoing_add(struct outgoing *outgoing, const char *key, size_t key_size, const char *value, size_t size) {
  struct owned_outgoing *owned = (struct owned_outgoing *)outgoing;
  struct outgoing_message message = {
      .start = owned->text.size,
      .key_size = key ? (int32_t)key_size : MESSAGES_NONE,
      .headers_size = (int32_t)owned->next_headers.size,
      .value_size = value ? (int32_t)size : MESSAGES_NONE,
  };
  if (key) bytes_append(&owned->text, key, key_size);
  bytes_append(&owned->text, owned->next_headers.data, owned->next_headers.size);
  if (value) bytes_append(&owned->text, value, size);
  bytes_append(&owned->messages, &message, sizeof message);
  owned->next_headers.size = 0;
  *outgoing = (struct outgoing){outgoing->count + 1, (struct outgoing_message *)owned->messages.data, owned->text.data};
}

static struct span take(const char **text, int32_t size) {
  if (size == MESSAGES_NONE) return (struct span){0};
  *text += size;
  return (struct span){*text - size, size};
}

struct message_parts outgoing_parts(const struct outgoing *outgoing, int32_t index) {
  const struct outgoing_message *message = &outgoing->messages[index];
  const char *text = outgoing->text + message->start;
  struct message_parts parts = {.key = take(&text, message->key_size)};
  parts.headers = take(&text, message->headers_size);
  parts.value = take(&text, message->value_size);
  return parts;
}

void recipient_post_text(struct recipient recipient, int64_t news, const char *text) {
  cell_post(recipient.cell, recipient.token, news, text ? memory_copy_string(text) : NULL);
}
