// A descriptor on a cell's loop, with a buffer each way and an alarm. Used only on that cell's turn.
//
//   peer ──> input (reading pauses while 64 KiB are waiting) ──> socket_consume
//   peer <── socket_flush, and later as there is room <── socket_write
//
// It posts a notice with no payload whenever its state has changed by itself. Its times are real, whatever the clock
// of the cell, since the peer's are. An idle socket holds no buffer.
struct socket;
struct tls_session;

enum socket_mode {
  SOCKET_CONNECTED,
  SOCKET_CONNECTING, // becomes connected, or gets an error
  SOCKET_LISTENING,  // posts a notice while a connection is waiting
};

struct socket_state {
  const char *input;
  size_t input_size;
  size_t unsent;
  const char *tls_fault; // NULL unless the error is one of TLS
  int descriptor;
  int mode;            // enum socket_mode
  int error;           // for tcp_explain; from then on output is dropped
  bool ended;          // no more input will come
  bool is_handshaking; // what is written waits for the TLS handshake to end
  bool alarmed;        // until the alarm is set again
  bool is_in_process;  // under the virtual clock: the peer is this process, and nothing is on its way between the two
};

// Takes the descriptor. A peer that takes no output for `stall_ms` is an error; 0 is no limit.
struct socket *socket_new(struct cell *cell, int descriptor, enum socket_mode mode, double stall_ms, double token);
// Stays valid, and up to date, as long as the socket.
const struct socket_state *socket_state(const struct socket *socket);

// Takes the session, on a connected socket. From then on, the input and what is written are the decrypted bytes.
// The handshake may take `stall_ms`.
void socket_use_tls(struct socket *socket, struct tls_session *session);
// For moving the connection to another socket: encrypts what is unsent, and gives the session back. NULL without TLS.
struct tls_session *socket_take_tls(struct socket *socket);

void socket_consume(struct socket *socket, size_t size);
// Adds to the input what was read from the descriptor elsewhere.
void socket_add_input(struct socket *socket, const char *data, size_t size);
// Copies the bytes. The caller keeps `unsent` bounded.
void socket_write(struct socket *socket, const char *data, size_t size);
void socket_flush(struct socket *socket);
// Not with TLS.
const char *socket_unsent(const struct socket *socket);
// Tells the peer that no more will come. Nothing may be unsent.
void socket_end(struct socket *socket);

// From now on, a peer that takes no output is an error only if its host has stopped answering too.
void socket_be_patient(struct socket *socket);
// Infinity clears it. Setting it later than before costs a few nanoseconds.
void socket_set_alarm(struct socket *socket, double delay_ms);
// Stops watching for input until the alarm rings.
void socket_rest(struct socket *socket, double delay_ms);

// Drops what is unsent. With `keep_descriptor` the caller owns that again.
void socket_free(struct socket *socket, bool keep_descriptor);
