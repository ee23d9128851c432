#include "net/tls.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "net/libssl.h"

enum { LARGEST_RECORD = 16384 };

struct tls_session {
  SSL *connection;
  // These three are valid only during a call.
  const char *input;
  size_t input_size;
  struct bytes *output;
};

static const struct libssl *ssl;
// Connects OpenSSL to a session's `input` and `output`.
static BIO_METHOD *session_bio;

static int read_input(BIO *bio, char *to, size_t most, size_t *size) {
  struct tls_session *session = ssl->BIO_get_data(bio);
  *size = most < session->input_size ? most : session->input_size;
  ssl->BIO_clear_retry_flags(bio);
  if (*size == 0) {
    ssl->BIO_set_retry_read(bio);
    return 0;
  }
  memcpy(to, session->input, *size);
  session->input += *size;
  session->input_size -= *size;
  return 1;
}

static int write_output(BIO *bio, const char *data, size_t size, size_t *written) {
  const struct tls_session *session = ssl->BIO_get_data(bio);
  bytes_append(session->output, data, size);
  *written = size;
  return 1;
}

static long control(BIO *bio, int command, long number, void *pointer) {
  (void)bio, (void)number, (void)pointer;
  return command == BIO_CTRL_FLUSH;
}

static void set_up(void) {
  ssl = libssl_load();
  if (!ssl) return;
  session_bio = memory_checked(ssl->BIO_meth_new(BIO_TYPE_SOURCE_SINK, "eddy"));
  ssl->BIO_meth_set_read_ex(session_bio, read_input);
  ssl->BIO_meth_set_write_ex(session_bio, write_output);
  ssl->BIO_meth_set_ctrl(session_bio, control);
}

static SSL_CTX *native(struct tls_context *context) {
  return (SSL_CTX *)context;
}

struct tls_context *tls_context_new(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, set_up);
  if (!ssl) return NULL;
  SSL_CTX *context = memory_checked(ssl->SSL_CTX_new(ssl->TLS_method()));
  ssl->SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  ssl->SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
  // So that an idle connection holds no buffer.
  ssl->SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
  return (struct tls_context *)context;
}

void tls_context_free(struct tls_context *context) {
  ssl->SSL_CTX_free(native(context));
}

// Also empties this thread's queue of errors, which libcurl shares.
static const char *take_reason(void) {
  const char *reason = ssl->ERR_reason_error_string(ssl->ERR_peek_error());
  ssl->ERR_clear_error();
  return reason ? reason : "it cannot be read";
}

// With no password given, OpenSSL would ask for one on the terminal.
static char no_password[] = "";

static const char *add_chain(SSL_CTX *context, BIO *text) {
  for (X509 *issuer; (issuer = ssl->PEM_read_bio_X509(text, NULL, NULL, no_password));) {
    bool is_added = ssl->SSL_CTX_add1_chain_cert(context, issuer);
    ssl->X509_free(issuer);
    if (!is_added) return take_reason();
  }
  bool is_at_end = ERR_GET_REASON(ssl->ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  ssl->ERR_clear_error();
  return is_at_end ? NULL : "a certificate of its chain is damaged";
}

const char *tls_context_use_certificate(struct tls_context *context, const char *pem, int size) {
  BIO *text = memory_checked(ssl->BIO_new_mem_buf(pem, size));
  X509 *certificate = ssl->PEM_read_bio_X509(text, NULL, NULL, no_password);
  const char *fault = "it holds no certificate in PEM form";
  if (certificate) {
    fault =
        ssl->SSL_CTX_use_certificate(native(context), certificate) ? add_chain(native(context), text) : take_reason();
  }
  ssl->X509_free(certificate);
  ssl->BIO_free(text);
  ssl->ERR_clear_error();
  return fault;
}

const char *tls_context_use_key(struct tls_context *context, const char *pem, int size) {
  BIO *text = memory_checked(ssl->BIO_new_mem_buf(pem, size));
  EVP_PKEY *key = ssl->PEM_read_bio_PrivateKey(text, NULL, NULL, no_password);
  const char *fault = "it holds no private key in PEM form without a password";
  if (key) {
    bool fits = ssl->SSL_CTX_use_PrivateKey(native(context), key) && ssl->SSL_CTX_check_private_key(native(context));
    fault = fits ? NULL : "it is not the key of the certificate";
  }
  ssl->EVP_PKEY_free(key);
  ssl->BIO_free(text);
  ssl->ERR_clear_error();
  return fault;
}

const char *tls_context_trust(struct tls_context *context, const char *ca_file) {
  ssl->SSL_CTX_set_verify(native(context), SSL_VERIFY_PEER, NULL);
  int is_loaded = ca_file ? ssl->SSL_CTX_load_verify_file(native(context), ca_file)
                          : ssl->SSL_CTX_set_default_verify_paths(native(context));
  return is_loaded ? NULL : take_reason();
}

static void expect_host(SSL *connection, const char *host) {
  if (ssl->X509_VERIFY_PARAM_set1_ip_asc(ssl->SSL_get0_param(connection), host)) return;
  ssl->SSL_set_tlsext_host_name(connection, host);
  // It fails only for lack of memory, and the name must not go unverified.
  if (!ssl->SSL_set1_host(connection, host)) memory_run_out();
}

struct tls_session *tls_session_new(struct tls_context *context, const char *host) {
  struct tls_session *session = memory_new(sizeof *session);
  BIO *bio = memory_checked(ssl->BIO_new(session_bio));
  session->connection = memory_checked(ssl->SSL_new(native(context)));
  ssl->BIO_set_data(bio, session);
  ssl->SSL_set_bio(session->connection, bio, bio);
  if (host) {
    expect_host(session->connection, host);
    ssl->SSL_set_connect_state(session->connection);
  } else {
    ssl->SSL_set_accept_state(session->connection);
  }
  return session;
}

enum tls_status tls_decrypt(struct tls_session *session, const char *data, size_t size, struct bytes *plain,
                            struct bytes *output) {
  char record[LARGEST_RECORD];
  size_t record_size = 0;
  *session = (struct tls_session){session->connection, data, size, output};
  // SSL_get_error would take an error that another library has left on this thread for the session's.
  if (ssl->ERR_peek_error()) ssl->ERR_clear_error();
  while (ssl->SSL_read_ex(session->connection, record, sizeof record, &record_size)) {
    bytes_append(plain, record, record_size);
    if (session->input_size == 0 && !ssl->SSL_has_pending(session->connection)) return TLS_OPEN;
  }
  int error = ssl->SSL_get_error(session->connection, 0);
  if (error == SSL_ERROR_WANT_READ) return TLS_OPEN;
  return error == SSL_ERROR_ZERO_RETURN ? TLS_ENDED : TLS_FAILED;
}

bool tls_encrypt(struct tls_session *session, const char *data, size_t size, struct bytes *output) {
  *session = (struct tls_session){.connection = session->connection, .output = output};
  return ssl->SSL_write_ex(session->connection, data, size, &size);
}

void tls_end(struct tls_session *session, struct bytes *output) {
  *session = (struct tls_session){.connection = session->connection, .output = output};
  if (ssl->SSL_shutdown(session->connection) < 0) ssl->ERR_clear_error();
}

bool tls_is_established(const struct tls_session *session) {
  return ssl->SSL_is_init_finished(session->connection);
}

const char *tls_explain(const struct tls_session *session) {
  long verdict = ssl->SSL_get_verify_result(session->connection);
  const char *reason = take_reason();
  return verdict == X509_V_OK ? reason : ssl->X509_verify_cert_error_string(verdict);
}

void tls_session_free(struct tls_session *session) {
  ssl->SSL_free(session->connection);
  free(session);
}
