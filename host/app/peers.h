// Connections that the control thread serves, whatever they speak. Only peers_send may be called off that thread.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

#include "base/bytes.h"

struct peers;

struct peer {
  struct peers *peers;
  void *owner; // what peers_new was given
  int32_t id;  // never reused
  int descriptor;
  struct bytes input; // the protocol removes what it has dealt with
  void *state;        // the protocol's own, zeroed at first
};

struct protocol {
  size_t state_size;
  size_t most_input; // a peer that sends more without it being dealt with is dropped
  void (*on_open)(struct peer *peer);
  void (*take_input)(struct peer *peer);
  void (*on_close)(struct peer *peer); // may be NULL
};

// These three may also be called before the loop runs. The last two take the descriptor, which must not block.
struct peers *peers_new(uv_loop_t *loop, const struct protocol *protocol, void *owner);
void peers_listen(struct peers *peers, int listener);
void peers_adopt(struct peers *peers, int descriptor);

// NULL if it is gone.
struct peer *peers_find(struct peers *peers, int32_t id);
// Copies the bytes. False if the peer is gone, or with `may_drop` if it is too far behind.
bool peers_send(struct peers *peers, int32_t id, const char *data, size_t size, bool may_drop);

// Closes it once its output is written.
void peer_finish(struct peer *peer);
// Closes it now. Its memory stays until the callback in progress has returned.
void peer_drop(struct peer *peer);
void peer_drop_after(struct peer *peer, uint64_t delay_ms);
