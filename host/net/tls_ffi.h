// TLS 1.2 and 1.3. A context holds the certificates, and a session is one connection's state.
struct tls_context;
struct tls_session;

// NULL if OpenSSL is not installed.
struct tls_context *tls_context_new(void);
// Sessions that were made from it go on.
void tls_context_free(struct tls_context *context);

// Each of these three gives NULL, or a constant text that says what is wrong.
// `pem` has the certificate, and then those of its chain.
const char *tls_context_use_certificate(struct tls_context *context, const char *pem, int size);
// After the certificate.
const char *tls_context_use_key(struct tls_context *context, const char *pem, int size);
// For a client: the certificates to trust, or with NULL the system's.
const char *tls_context_trust(struct tls_context *context, const char *ca_file);

// With a `host`, a client's session, which verifies that name or IP address. With NULL, a server's.
// Give it to socket_use_tls.
struct tls_session *tls_session_new(struct tls_context *context, const char *host);
