#include "app/peers.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"

enum { MOST_PEERS = 256, READ_SIZE = 16384, FAR_BEHIND_BYTES = 1 << 20, REST_MS = 100 };

struct connection {
  struct peer peer;
  struct connection *next;
  uv_poll_t poll;
  uv_timer_t alarm;
  int open_handles;
  bool is_finishing;
  struct bytes sending;
  size_t sent;
  struct bytes output; // what follows that; under the lock
};

struct peers {
  uv_loop_t *loop;
  const struct protocol *protocol;
  void *owner;
  int listener;
  uv_poll_t acceptor;
  uv_timer_t rest;
  uv_async_t has_output;
  int count;
  int32_t last_id;
  pthread_mutex_t lock; // other threads read the list under it
  struct connection *first;
};

static struct connection *connection_of(struct peer *peer) {
  return (struct connection *)peer;
}

struct peer *peers_find(struct peers *peers, int32_t id) {
  struct connection *connection = peers->first;
  while (connection && connection->peer.id != id)
    connection = connection->next;
  return connection ? &connection->peer : NULL;
}

static void release(uv_handle_t *handle) {
  struct connection *connection = handle->data;
  if (--connection->open_handles > 0) return;
  close(connection->peer.descriptor);
  bytes_free(&connection->peer.input);
  bytes_free(&connection->sending);
  bytes_free(&connection->output);
  free(connection->peer.state);
  free(connection);
}

static bool is_dropped(struct connection *connection) {
  return uv_is_closing((uv_handle_t *)&connection->poll);
}

void peer_drop(struct peer *peer) {
  struct connection *connection = connection_of(peer);
  struct peers *peers = peer->peers;
  if (is_dropped(connection)) return;
  pthread_mutex_lock(&peers->lock);
  struct connection **link = &peers->first;
  while (*link != connection)
    link = &(*link)->next;
  *link = connection->next;
  pthread_mutex_unlock(&peers->lock);
  peers->count--;
  uv_close((uv_handle_t *)&connection->poll, release);
  uv_close((uv_handle_t *)&connection->alarm, release);
  if (peers->protocol->on_close) peers->protocol->on_close(peer);
}

static bool has_more_to_send(struct connection *connection) {
  if (connection->sent < connection->sending.size) return true;
  connection->sent = connection->sending.size = 0;
  pthread_mutex_lock(&connection->peer.peers->lock);
  bytes_swap(&connection->sending, &connection->output);
  pthread_mutex_unlock(&connection->peer.peers->lock);
  return connection->sending.size > 0;
}

static void on_ready(uv_poll_t *poll, int status, int events);

static void flush(struct connection *connection) {
  while (has_more_to_send(connection)) {
    ssize_t sent = send(connection->peer.descriptor, connection->sending.data + connection->sent,
                        connection->sending.size - connection->sent, MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN) {
      uv_poll_start(&connection->poll, UV_WRITABLE | (connection->is_finishing ? 0 : UV_READABLE), on_ready);
      return;
    }
    connection->is_finishing |= sent < 0;
    if (sent < 0) break;
    connection->sent += sent;
  }
  if (connection->is_finishing) {
    peer_drop(&connection->peer);
  } else {
    uv_poll_start(&connection->poll, UV_READABLE, on_ready);
  }
}

void peer_finish(struct peer *peer) {
  connection_of(peer)->is_finishing = true;
  if (!is_dropped(connection_of(peer))) flush(connection_of(peer));
}

static void take_input(struct peer *peer) {
  const struct protocol *protocol = peer->peers->protocol;
  ssize_t size = recv(peer->descriptor, bytes_reserve(&peer->input, READ_SIZE), READ_SIZE, 0);
  if (size > 0) {
    peer->input.size += size;
    protocol->take_input(peer);
  }
  if (size == 0) peer_finish(peer);
  if ((size < 0 && errno != EAGAIN) || peer->input.size > protocol->most_input) peer_drop(peer);
}

static void on_ready(uv_poll_t *poll, int status, int events) {
  struct connection *connection = poll->data;
  if (status < 0) peer_drop(&connection->peer);
  if (events & UV_READABLE && !connection->is_finishing && !is_dropped(connection)) take_input(&connection->peer);
  if (events & UV_WRITABLE && !is_dropped(connection)) flush(connection);
}

static void flush_all(uv_async_t *request) {
  const struct peers *peers = request->data;
  for (struct connection *connection = peers->first; connection; connection = connection->next) {
    flush(connection);
  }
}

bool peers_send(struct peers *peers, int32_t id, const char *data, size_t size, bool may_drop) {
  pthread_mutex_lock(&peers->lock);
  struct connection *connection = connection_of(peers_find(peers, id));
  bool is_taken = connection && (!may_drop || connection->output.size < FAR_BEHIND_BYTES);
  if (is_taken) bytes_append(&connection->output, data, size);
  pthread_mutex_unlock(&peers->lock);
  if (is_taken) uv_async_send(&peers->has_output);
  return is_taken;
}

static void drop_when_due(uv_timer_t *alarm) {
  peer_drop(alarm->data);
}

void peer_drop_after(struct peer *peer, uint64_t delay_ms) {
  uv_timer_start(&connection_of(peer)->alarm, drop_when_due, delay_ms, 0);
}

void peers_adopt(struct peers *peers, int descriptor) {
  struct connection *connection = memory_new(sizeof *connection);
  if (peers->count == MOST_PEERS || uv_poll_init(peers->loop, &connection->poll, descriptor) != 0) {
    close(descriptor);
    free(connection);
    return;
  }
  uv_timer_init(peers->loop, &connection->alarm);
  connection->poll.data = connection->alarm.data = connection;
  connection->open_handles = 2;
  connection->peer =
      (struct peer){peers, peers->owner, ++peers->last_id, descriptor, {0}, memory_new(peers->protocol->state_size)};
  pthread_mutex_lock(&peers->lock);
  connection->next = peers->first;
  peers->first = connection;
  pthread_mutex_unlock(&peers->lock);
  peers->count++;
  uv_poll_start(&connection->poll, UV_READABLE, on_ready);
  peers->protocol->on_open(&connection->peer);
}

static void admit(uv_poll_t *acceptor, int status, int events);

static void listen_again(uv_timer_t *rest) {
  struct peers *peers = rest->data;
  uv_poll_start(&peers->acceptor, UV_READABLE, admit);
}

static void admit(uv_poll_t *acceptor, int status, int events) {
  (void)status, (void)events;
  struct peers *peers = acceptor->data;
  int descriptor = accept4(peers->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (descriptor >= 0) {
    peers_adopt(peers, descriptor);
  } else if (errno != EAGAIN) {
    // With no descriptor to spare, the same client would be reported again at once.
    uv_poll_stop(acceptor);
    uv_timer_start(&peers->rest, listen_again, REST_MS, 0);
  }
}

void peers_listen(struct peers *peers, int listener) {
  peers->listener = listener;
  uv_poll_init(peers->loop, &peers->acceptor, listener);
  listen_again(&peers->rest);
}

struct peers *peers_new(uv_loop_t *loop, const struct protocol *protocol, void *owner) {
  struct peers *peers = memory_new(sizeof *peers);
  peers->loop = loop;
  peers->protocol = protocol;
  peers->owner = owner;
  pthread_mutex_init(&peers->lock, NULL);
  uv_async_init(loop, &peers->has_output, flush_all);
  uv_timer_init(loop, &peers->rest);
  peers->acceptor.data = peers->rest.data = peers->has_output.data = peers;
  return peers;
}
