#include "net/socket.h"

#include <errno.h>
#include <math.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/memory.h"
#include "net/tls.h"

#include "net/tcp_ffi.h"

enum { WINDOW_BYTES = 64 * 1024, LONGEST_TIMER_MS = 3600000, LONGEST_SILENCE_MS = 150000 };

// Bytes that are added at the back and taken from the front.
struct queue {
  struct bytes bytes;
  size_t taken;
};

struct socket {
  struct socket_state state;
  struct queue input, output;
  struct tls_session *tls;  // NULL for plain TCP
  struct bytes unencrypted; // written, and not yet in `output`
  struct cell *cell;
  double token;
  int watched; // libuv's events
  int open_handles;
  bool resting, has_sent_end, is_patient;
  bool blocked;                          // the kernel has no room for more output
  double alarm_ms, stalled_ms, timer_ms; // deadlines
  double stall_limit_ms;
  uv_poll_t poll;
  uv_timer_t timer;
  struct socket *other_end; // the other end, if it is in this process and the clock is virtual
  size_t sent, received;    // the end of the stream counts as one byte
  LIST_ENTRY(socket) link;
};

// Those under the virtual clock, where all cells share one thread.
static LIST_HEAD(, socket) virtual_sockets;

static void set_in_process(struct socket *socket, bool is_in_process) {
  if (socket->state.is_in_process == is_in_process) return;
  socket->state.is_in_process = is_in_process;
  cell_post(socket->cell, socket->token, 0, NULL);
}

static void compare_with_other_end(struct socket *socket) {
  struct socket *other_end = socket->other_end;
  if (!other_end) return;
  bool is_quiet = socket->sent == other_end->received && other_end->sent == socket->received;
  set_in_process(socket, is_quiet);
  set_in_process(other_end, is_quiet);
}

static void find_other_end(struct socket *accepted) {
  struct tcp_name peer, name;
  tcp_name(accepted->state.descriptor, true, &peer);
  for (struct socket *each = LIST_FIRST(&virtual_sockets); each; each = LIST_NEXT(each, link)) {
    if (each->other_end) continue;
    tcp_name(each->state.descriptor, false, &name);
    if (peer.port == 0 || name.port != peer.port || strcmp(name.host, peer.host) != 0) continue;
    each->other_end = accepted;
    accepted->other_end = each;
    compare_with_other_end(accepted);
    return;
  }
}

static void leave_other_end(struct socket *socket) {
  LIST_REMOVE(socket, link);
  if (!socket->other_end) return;
  socket->other_end->other_end = NULL;
  set_in_process(socket->other_end, false);
}

static size_t queue_size(const struct queue *queue) {
  return queue->bytes.size - queue->taken;
}

// Gives the bytes to append to, after dropping the taken ones if they are the larger part.
static struct bytes *queue_back(struct queue *queue) {
  struct bytes *bytes = &queue->bytes;
  if (queue->taken > bytes->size / 2) {
    bytes->size -= queue->taken;
    memmove(bytes->data, bytes->data + queue->taken, bytes->size);
    queue->taken = 0;
  }
  return bytes;
}

static size_t queue_take(struct queue *queue, size_t size) {
  queue->taken += size;
  if (queue->taken < queue->bytes.size) return queue->bytes.size - queue->taken;
  bytes_free(&queue->bytes);
  queue->taken = 0;
  return 0;
}

static void on_ready(uv_poll_t *poll, int status, int events);

static void watch(struct socket *socket) {
  const struct socket_state *state = &socket->state;
  bool reads = !state->ended && !socket->resting && state->input_size < WINDOW_BYTES;
  int events = (reads ? UV_READABLE : 0) | (socket->blocked ? UV_WRITABLE : 0);
  if (events == socket->watched) return;
  socket->watched = events;
  uv_poll_start(&socket->poll, events, on_ready);
}

static void fail(struct socket *socket, int code) {
  if (!socket->state.error) socket->state.error = code;
  socket->state.unsent = queue_take(&socket->output, queue_size(&socket->output));
  bytes_free(&socket->unencrypted);
  socket->state.ended = true;
  socket->blocked = false;
  socket->stalled_ms = INFINITY;
}

static void on_timer(uv_timer_t *timer);

// The timer is moved only to make it earlier; one that rings too early is set again.
static void keep_deadlines(struct socket *socket) {
  double deadline_ms = socket->alarm_ms < socket->stalled_ms ? socket->alarm_ms : socket->stalled_ms;
  if (deadline_ms >= socket->timer_ms) return;
  socket->timer_ms = deadline_ms;
  double delay_ms = fmin(fmax(ceil(deadline_ms - clock_coarse_ms()), 1), LONGEST_TIMER_MS);
  uv_timer_start(&socket->timer, on_timer, (uint64_t)delay_ms, 0);
}

static void count_unsent(struct socket *socket) {
  socket->state.unsent = queue_size(&socket->output) + socket->unencrypted.size;
}

static void fail_tls(struct socket *socket) {
  socket->state.tls_fault = tls_explain(socket->tls);
  // This is the alert that tells the peer why.
  send(socket->state.descriptor, socket_unsent(socket), queue_size(&socket->output), MSG_NOSIGNAL);
  fail(socket, UV_EPROTO);
}

static void encrypt_output(struct socket *socket) {
  struct bytes *plain = &socket->unencrypted;
  if (plain->size == 0 || socket->state.is_handshaking) return;
  if (!tls_encrypt(socket->tls, plain->data, plain->size, queue_back(&socket->output))) fail_tls(socket);
  bytes_free(plain);
}

static void send_output(struct socket *socket) {
  struct socket_state *state = &socket->state;
  encrypt_output(socket);
  count_unsent(socket);
  if (queue_size(&socket->output) == 0) return;
  ssize_t sent = send(state->descriptor, socket_unsent(socket), queue_size(&socket->output), MSG_NOSIGNAL);
  if (sent < 0 && errno != EAGAIN) {
    fail(socket, -errno);
    return;
  }
  bool has_moved = sent > 0 || !socket->blocked;
  if (sent > 0) {
    queue_take(&socket->output, sent);
    count_unsent(socket);
    socket->sent += sent;
    compare_with_other_end(socket);
  }
  socket->blocked = queue_size(&socket->output) > 0;
  // Until then, `stalled_ms` is the deadline of the whole handshake.
  if (state->is_handshaking) return;
  if (!socket->blocked) {
    socket->stalled_ms = INFINITY;
  } else if (has_moved && socket->stall_limit_ms > 0) {
    socket->stalled_ms = clock_coarse_ms() + socket->stall_limit_ms;
    keep_deadlines(socket);
  }
}

// The kernel probes a peer that has no room, at least every two minutes.
static bool peer_answers(const struct socket *socket) {
  struct tcp_info info;
  socklen_t size = sizeof info;
  if (getsockopt(socket->state.descriptor, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return false;
  return info.tcpi_last_ack_recv < LONGEST_SILENCE_MS;
}

static void on_timer(uv_timer_t *timer) {
  struct socket *socket = timer->data;
  double now_ms = clock_coarse_ms();
  bool rings = now_ms >= socket->alarm_ms, stalls = now_ms >= socket->stalled_ms;
  socket->timer_ms = INFINITY;
  if (rings) {
    socket->alarm_ms = INFINITY;
    socket->state.alarmed = true;
    socket->resting = false;
  }
  // It may be this cell that was busy, or the peer may read too slowly for the kernel to report room.
  if (stalls) send_output(socket);
  if (now_ms >= socket->stalled_ms && socket->is_patient && peer_answers(socket)) {
    socket->stalled_ms = now_ms + socket->stall_limit_ms;
  }
  if (now_ms >= socket->stalled_ms) fail(socket, UV_ETIMEDOUT);
  keep_deadlines(socket);
  watch(socket);
  if (rings || stalls) cell_post(socket->cell, socket->token, 0, NULL);
}

static void show_input(struct socket *socket) {
  socket->state.input_size = queue_size(&socket->input);
  socket->state.input = socket->state.input_size ? socket->input.bytes.data + socket->input.taken : NULL;
}

static void decrypt_input(struct socket *socket, const char *data, size_t size) {
  struct socket_state *state = &socket->state;
  if (state->error) return;
  enum tls_status status =
      tls_decrypt(socket->tls, data, size, queue_back(&socket->input), queue_back(&socket->output));
  show_input(socket);
  if (status == TLS_FAILED) {
    fail_tls(socket);
    return;
  }
  // Nothing is read after the peer's closing record, so the end of the stream that follows it counts here.
  if (status == TLS_ENDED && !state->ended) socket->received++;
  state->ended |= status == TLS_ENDED;
  if (state->is_handshaking && tls_is_established(socket->tls)) {
    state->is_handshaking = false;
    socket->stalled_ms = INFINITY;
  }
  send_output(socket);
}

static bool receive(struct socket *socket) {
  char arrived[WINDOW_BYTES];
  ssize_t size = recv(socket->state.descriptor, arrived, sizeof arrived, 0);
  if (size < 0 && errno != EAGAIN) fail(socket, -errno);
  if (size > 0) (socket->tls ? decrypt_input : socket_add_input)(socket, arrived, size);
  if (size == 0) socket->state.ended = true;
  if (size == 0 && socket->state.is_handshaking) fail(socket, UV_ECONNRESET);
  if (size >= 0) socket->received += size ? size : 1;
  compare_with_other_end(socket);
  return size > 0;
}

static void on_ready(uv_poll_t *poll, int status, int events) {
  struct socket *socket = poll->data;
  if (status < 0) {
    // What came before the error still counts, and reading on to it tells which error it is.
    while (receive(socket))
      continue;
    fail(socket, UV_ECONNRESET);
  } else if (socket->state.mode != SOCKET_LISTENING) {
    if (socket->state.mode == SOCKET_CONNECTING) socket->blocked = false;
    socket->state.mode = SOCKET_CONNECTED;
    if (events & UV_WRITABLE) send_output(socket);
    if (events & UV_READABLE) receive(socket);
  }
  watch(socket);
  cell_post(socket->cell, socket->token, 0, NULL);
}

struct socket *socket_new(struct cell *cell, int descriptor, enum socket_mode mode, double stall_ms, double token) {
  struct socket *socket = memory_new(sizeof *socket);
  socket->state = (struct socket_state){.descriptor = descriptor, .mode = mode};
  socket->cell = cell;
  socket->token = token;
  socket->blocked = mode == SOCKET_CONNECTING;
  socket->alarm_ms = socket->stalled_ms = socket->timer_ms = INFINITY;
  socket->stall_limit_ms = stall_ms;
  socket->poll.data = socket->timer.data = socket;
  uv_timer_init(cell_loop(cell), &socket->timer);
  int status = uv_poll_init_socket(cell_loop(cell), &socket->poll, descriptor);
  socket->open_handles = status == 0 ? 2 : 1;
  if (status < 0) {
    fail(socket, status);
    cell_post(cell, token, 0, NULL);
  }
  if (cell_is_virtual(cell)) {
    if (mode == SOCKET_CONNECTED) find_other_end(socket);
    LIST_INSERT_HEAD(&virtual_sockets, socket, link);
  }
  watch(socket);
  return socket;
}

const struct socket_state *socket_state(const struct socket *socket) {
  return &socket->state;
}

void socket_use_tls(struct socket *socket, struct tls_session *session) {
  socket->tls = session;
  if (tls_is_established(session)) return;
  socket->state.is_handshaking = true;
  if (socket->stall_limit_ms > 0) socket->stalled_ms = clock_coarse_ms() + socket->stall_limit_ms;
  keep_deadlines(socket);
  decrypt_input(socket, NULL, 0);
  watch(socket);
}

struct tls_session *socket_take_tls(struct socket *socket) {
  struct tls_session *session = socket->tls;
  encrypt_output(socket);
  count_unsent(socket);
  socket->tls = NULL;
  return session;
}

void socket_add_input(struct socket *socket, const char *data, size_t size) {
  if (size == 0) return;
  bytes_append(queue_back(&socket->input), data, size);
  show_input(socket);
}

void socket_consume(struct socket *socket, size_t size) {
  queue_take(&socket->input, size);
  show_input(socket);
  watch(socket);
}

void socket_write(struct socket *socket, const char *data, size_t size) {
  if (socket->state.error) return;
  bytes_append(socket->tls ? &socket->unencrypted : queue_back(&socket->output), data, size);
  socket->state.unsent += size;
}

void socket_flush(struct socket *socket) {
  if (socket->blocked || socket->state.unsent == 0) return;
  send_output(socket);
  watch(socket);
  if (socket->state.error) cell_post(socket->cell, socket->token, 0, NULL);
}

const char *socket_unsent(const struct socket *socket) {
  return queue_size(&socket->output) ? socket->output.bytes.data + socket->output.taken : NULL;
}

void socket_end(struct socket *socket) {
  if (socket->tls && !socket->has_sent_end && !socket->state.error) {
    tls_end(socket->tls, queue_back(&socket->output));
    send_output(socket);
    // If the kernel has no room for the closing record, the end of the stream says the same.
    socket->state.unsent = queue_take(&socket->output, queue_size(&socket->output));
    socket->blocked = false;
    socket->stalled_ms = INFINITY;
  }
  shutdown(socket->state.descriptor, SHUT_WR);
  if (!socket->has_sent_end) socket->sent++;
  socket->has_sent_end = true;
  compare_with_other_end(socket);
}

void socket_be_patient(struct socket *socket) {
  socket->is_patient = true;
}

void socket_set_alarm(struct socket *socket, double delay_ms) {
  socket->state.alarmed = false;
  socket->alarm_ms = clock_coarse_ms() + delay_ms;
  keep_deadlines(socket);
}

void socket_rest(struct socket *socket, double delay_ms) {
  socket->resting = true;
  socket_set_alarm(socket, delay_ms);
  watch(socket);
}

static void on_closed(uv_handle_t *handle) {
  struct socket *socket = handle->data;
  if (--socket->open_handles == 0) free(socket);
}

void socket_free(struct socket *socket, bool keep_descriptor) {
  if (cell_is_virtual(socket->cell)) leave_other_end(socket);
  if (socket->open_handles == 2) uv_close((uv_handle_t *)&socket->poll, on_closed);
  uv_close((uv_handle_t *)&socket->timer, on_closed);
  if (!keep_descriptor) close(socket->state.descriptor);
  if (socket->tls) tls_session_free(socket->tls);
  bytes_free(&socket->unencrypted);
  bytes_free(&socket->input.bytes);
  bytes_free(&socket->output.bytes);
}
