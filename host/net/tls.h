// A session does no I/O: it turns bytes into other bytes, and its socket moves them. One thread at a time may use it.
#pragma once

#include <stdbool.h>

#include "base/bytes.h"

#include "net/tls_ffi.h"

enum tls_status { TLS_OPEN, TLS_ENDED, TLS_FAILED };

// Takes what has arrived, which may be nothing, and goes on with the handshake. Appends what it could decrypt to
// `plain`, and any answer for the peer to `output`.
enum tls_status tls_decrypt(struct tls_session *session, const char *data, size_t size, struct bytes *plain,
                            struct bytes *output);
// Once the session is established. Appends to `output`, and returns false if the session has failed.
bool tls_encrypt(struct tls_session *session, const char *data, size_t size, struct bytes *output);
// Appends the record that tells the peer that no more will come.
void tls_end(struct tls_session *session, struct bytes *output);

bool tls_is_established(const struct tls_session *session);
// Just after a failure, on the same thread. The text is constant.
const char *tls_explain(const struct tls_session *session);
void tls_session_free(struct tls_session *session);
