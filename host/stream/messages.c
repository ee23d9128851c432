#include "stream/messages.h"

#include "format/format.h"
#include "stream/batch.h"

static int32_t size_or_none(struct span span) {
  return span.data ? (int32_t)span.size : MESSAGES_NONE;
}

static size_t size_of(int32_t size) {
  return size > 0 ? (size_t)size : 0;
}

void messages_append(struct bytes *list, const struct message_parts *parts) {
  struct listed_message head = {
      .id = parts->id,
      .received_ms = parts->received_ms,
      .key_size = size_or_none(parts->key),
      .topic_size = (int32_t)parts->topic.size,
      .headers_size = (int32_t)parts->headers.size,
      .value_size = size_or_none(parts->value),
      .is_retained = parts->is_retained,
  };
  bytes_append(list, &head, sizeof head);
  bytes_append(list, parts->key.data, size_of(head.key_size));
  bytes_append(list, parts->topic.data, parts->topic.size);
  bytes_append(list, parts->headers.data, parts->headers.size);
  bytes_append(list, parts->value.data, size_of(head.value_size));
}

void messages_append_header(struct bytes *headers, struct span name, struct span value) {
  struct listed_header header = {(int32_t)name.size, size_or_none(value)};
  bytes_append(headers, &header, sizeof header);
  bytes_append(headers, name.data, name.size);
  bytes_append(headers, value.data, size_of(header.value_size));
}

bool messages_take_header(struct span *headers, struct span *name, struct span *value) {
  if (headers->size == 0) return false;
  const struct listed_header *header = (const struct listed_header *)headers->data;
  *name = (struct span){headers->data + sizeof *header, size_of(header->name_size)};
  *value = (struct span){header->value_size >= 0 ? name->data + name->size : NULL, size_of(header->value_size)};
  size_t size = sizeof *header + name->size + value->size;
  *headers = (struct span){headers->data + size, headers->size - size};
  return true;
}

static size_t size_without_value(const struct listed_message *head) {
  return sizeof *head + size_of(head->key_size) + head->topic_size + head->headers_size;
}

size_t messages_skip(const char *list, size_t size, double id) {
  size_t at = 0;
  while (at < size) {
    const struct listed_message *head = (const struct listed_message *)(list + at);
    if (head->id >= id) break;
    at += size_without_value(head) + size_of(head->value_size);
  }
  return at;
}

static int32_t append_events(struct batch *batch, const struct listed_message *head, const char *value,
                             const struct format *format, const struct selection *selection) {
  if (head->value_size >= 0) return batch_append_message(batch, value, head->value_size, format, selection);
  return batch_append_message(batch, "null", strlen("null"), format_json(), format->kind->is_json ? selection : NULL);
}

static void number_events(struct batch_event *events, int32_t count, double id) {
  double scale = 10;
  while (scale < count)
    scale *= 10;
  for (int32_t place = 0; place < count; place++) {
    events[place].line = id + place / scale;
    events[place].position = id + (double)(place + 1) / count;
  }
}

void messages_parse(struct parsed_messages *parsed, const char *list, size_t size, size_t enough_bytes,
                    const struct format *format, const struct selection *selection) {
  struct bytes details = {0}, starts = {0}, heads = {0};
  struct batch *batch = batch_new();
  *parsed = (struct parsed_messages){.batch = batch};
  // The text counts as well as the list, since a message may be compressed.
  for (size_t text_size = 0;
       parsed->list_size < size && parsed->list_size < enough_bytes && text_size < enough_bytes;) {
    const struct listed_message *head = (const struct listed_message *)(list + parsed->list_size);
    size_t head_size = size_without_value(head);
    int32_t count = append_events(batch, head, (const char *)head + head_size, format, selection);
    uint32_t start = (uint32_t)heads.size;
    double received_ms = head->received_ms;
    for (int32_t place = 0; place < count; place++) {
      bytes_append(&details, &received_ms, sizeof received_ms);
      bytes_append(&starts, &start, sizeof start);
    }
    if (count > 0) {
      number_events(batch->events + batch->count - count, count, head->id);
      text_size = batch->events[batch->count - 1].text_start + batch->events[batch->count - 1].text_size;
      bytes_append(&heads, head, head_size);
    }
    parsed->list_size += head_size + size_of(head->value_size);
    parsed->next_id = head->id + 1;
  }
  for (size_t index = 0; index < starts.size / sizeof(uint32_t); index++) {
    ((uint32_t *)starts.data)[index] += (uint32_t)(details.size + starts.size);
  }
  bytes_append(&details, starts.data, starts.size);
  bytes_append(&details, heads.data, heads.size);
  bytes_free(&starts);
  bytes_free(&heads);
  parsed->details = details.data;
  parsed->details_size = details.size;
}
