#include <limits.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <wslay/wslay.h>

#include "base/bytes.h"
#include "base/memory.h"
#include "net/inbound.h"
#include "net/socket.h"

#include "net/websocket_ffi.h"

// wslay allocates for each fragment, so a message of tiny ones would take many times its size.
enum { MOST_FRAGMENTS = 256 * 1024 };
enum { TRY_AGAIN_LATER = 1013 };
enum { LAST_FRAGMENT = 0x80, SIZE_IN_TWO_BYTES = 126, SIZE_IN_EIGHT_BYTES = 127 };

struct websocket {
  struct socket *socket;
  wslay_event_context_ptr context;
  struct bytes messages;
  size_t taken;
  size_t fragments;
  struct inbound held; // the message that is arriving
  size_t most_buffered_bytes;
  bool in_control_frame;
};

static ssize_t give_input(wslay_event_context_ptr context, uint8_t *to, size_t room, int flags, void *owner) {
  (void)flags;
  struct websocket *websocket = owner;
  const struct socket_state *state = socket_state(websocket->socket);
  size_t size = state->input_size < room ? state->input_size : room;
  if (size == 0) {
    wslay_event_set_error(context, WSLAY_ERR_WOULDBLOCK);
    return -1;
  }
  memcpy(to, state->input, size);
  socket_consume(websocket->socket, size);
  return (ssize_t)size;
}

static ssize_t take_output(wslay_event_context_ptr context, const uint8_t *data, size_t size, int flags, void *owner) {
  (void)context;
  (void)flags;
  socket_write(((struct websocket *)owner)->socket, (const char *)data, size);
  return (ssize_t)size;
}

static void refuse(wslay_event_context_ptr context, uint16_t code) {
  wslay_event_queue_close(context, code, NULL, 0);
  wslay_event_shutdown_read(context);
}

static void count_fragment(wslay_event_context_ptr context, const struct wslay_event_on_frame_recv_start_arg *frame,
                           void *owner) {
  struct websocket *websocket = owner;
  websocket->in_control_frame = wslay_is_ctrl_frame(frame->opcode);
  if (frame->opcode == WSLAY_TEXT_FRAME || frame->opcode == WSLAY_BINARY_FRAME) websocket->fragments = 0;
  if (frame->opcode != WSLAY_CONTINUATION_FRAME || ++websocket->fragments < MOST_FRAGMENTS) return;
  refuse(context, WSLAY_CODE_MESSAGE_TOO_BIG);
}

static void count_bytes(wslay_event_context_ptr context, const struct wslay_event_on_frame_recv_chunk_arg *chunk,
                        void *owner) {
  struct websocket *websocket = owner;
  if (websocket->in_control_frame) return;
  if (!inbound_grow(&websocket->held, chunk->data_length, websocket->most_buffered_bytes))
    refuse(context, TRY_AGAIN_LATER);
}

static size_t room_for(size_t size) {
  size_t unit = alignof(struct websocket_message);
  return sizeof(struct websocket_message) + (size + unit - 1) / unit * unit;
}

static void keep_message(wslay_event_context_ptr context, const struct wslay_event_on_msg_recv_arg *got, void *owner) {
  (void)context;
  if (wslay_is_ctrl_frame(got->opcode)) return;
  struct websocket *websocket = owner;
  inbound_release(&websocket->held);
  struct bytes *messages = &websocket->messages;
  struct websocket_message *message = (struct websocket_message *)bytes_reserve(messages, room_for(got->msg_length));
  *message = (struct websocket_message){.size = got->msg_length, .kind = got->opcode};
  if (message->size > 0) memcpy(message + 1, got->msg, message->size);
  messages->size += room_for(message->size);
}

struct websocket *websocket_new(struct socket *socket, size_t most_message_bytes, size_t most_buffered_bytes) {
  static const struct wslay_event_callbacks callbacks = {
      .recv_callback = give_input,
      .send_callback = take_output,
      .on_frame_recv_start_callback = count_fragment,
      .on_frame_recv_chunk_callback = count_bytes,
      .on_msg_recv_callback = keep_message,
  };
  struct websocket *websocket = memory_new(sizeof *websocket);
  websocket->socket = socket;
  websocket->most_buffered_bytes = most_buffered_bytes;
  if (wslay_event_context_server_init(&websocket->context, &callbacks, websocket) != 0) memory_run_out();
  wslay_event_config_set_max_recv_msg_length(websocket->context, most_message_bytes);
  return websocket;
}

void websocket_free(struct websocket *websocket) {
  wslay_event_context_free(websocket->context);
  bytes_free(&websocket->messages);
  inbound_release(&websocket->held);
  free(websocket);
}

bool websocket_read(struct websocket *websocket) {
  wslay_event_context_ptr context = websocket->context;
  return wslay_event_recv(context) == 0 && wslay_event_send(context) == 0 && wslay_event_want_read(context);
}

const struct websocket_message *websocket_take(struct websocket *websocket) {
  if (websocket->taken == websocket->messages.size) {
    bytes_free(&websocket->messages);
    websocket->taken = 0;
    return NULL;
  }
  const struct websocket_message *message = (void *)(websocket->messages.data + websocket->taken);
  websocket->taken += room_for(message->size);
  return message;
}

size_t websocket_header(char *to, enum websocket_kind kind, size_t size) {
  size_t extra = size < SIZE_IN_TWO_BYTES ? 0 : size <= UINT16_MAX ? sizeof(uint16_t) : sizeof(uint64_t);
  to[0] = (char)(LAST_FRAGMENT | kind);
  to[1] = (char)(extra == 0 ? size : extra == sizeof(uint16_t) ? SIZE_IN_TWO_BYTES : SIZE_IN_EIGHT_BYTES);
  for (size_t place = 0; place < extra; place++) {
    to[2 + place] = (char)(size >> (CHAR_BIT * (extra - 1 - place)));
  }
  return 2 + extra;
}

// wslay's own output is always written whole, so this cannot land inside a frame of its.
void websocket_send(struct websocket *websocket, enum websocket_kind kind, const char *data, size_t size) {
  char header[WEBSOCKET_MOST_HEADER_BYTES];
  socket_write(websocket->socket, header, websocket_header(header, kind, size));
  socket_write(websocket->socket, data, size);
}

void websocket_close(struct websocket *websocket, int code, const char *reason, size_t reason_size) {
  wslay_event_queue_close(websocket->context, code, (const uint8_t *)reason, reason_size);
  wslay_event_send(websocket->context);
}
