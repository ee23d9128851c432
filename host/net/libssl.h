// OpenSSL, loaded when first used: linking it would add more than a millisecond to every start.
#pragma once

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include "base/library.h"

// Many of OpenSSL's calls are macros over its `ctrl` functions, and work through this struct all the same.
#define LIBSSL_FUNCTIONS(EACH)                                                                                         \
  EACH(BIO_clear_flags)                                                                                                \
  EACH(BIO_free)                                                                                                       \
  EACH(BIO_get_data)                                                                                                   \
  EACH(BIO_meth_new)                                                                                                   \
  EACH(BIO_meth_set_ctrl)                                                                                              \
  EACH(BIO_meth_set_read_ex)                                                                                           \
  EACH(BIO_meth_set_write_ex)                                                                                          \
  EACH(BIO_new)                                                                                                        \
  EACH(BIO_new_mem_buf)                                                                                                \
  EACH(BIO_set_data)                                                                                                   \
  EACH(BIO_set_flags)                                                                                                  \
  EACH(ERR_clear_error)                                                                                                \
  EACH(ERR_peek_error)                                                                                                 \
  EACH(ERR_peek_last_error)                                                                                            \
  EACH(ERR_reason_error_string)                                                                                        \
  EACH(EVP_PKEY_free)                                                                                                  \
  EACH(PEM_read_bio_PrivateKey)                                                                                        \
  EACH(PEM_read_bio_X509)                                                                                              \
  EACH(SSL_CTX_check_private_key)                                                                                      \
  EACH(SSL_CTX_ctrl)                                                                                                   \
  EACH(SSL_CTX_free)                                                                                                   \
  EACH(SSL_CTX_load_verify_file)                                                                                       \
  EACH(SSL_CTX_new)                                                                                                    \
  EACH(SSL_CTX_set_default_verify_paths)                                                                               \
  EACH(SSL_CTX_set_options)                                                                                            \
  EACH(SSL_CTX_set_verify)                                                                                             \
  EACH(SSL_CTX_use_PrivateKey)                                                                                         \
  EACH(SSL_CTX_use_certificate)                                                                                        \
  EACH(SSL_ctrl)                                                                                                       \
  EACH(SSL_free)                                                                                                       \
  EACH(SSL_get0_param)                                                                                                 \
  EACH(SSL_get_error)                                                                                                  \
  EACH(SSL_get_verify_result)                                                                                          \
  EACH(SSL_has_pending)                                                                                                \
  EACH(SSL_is_init_finished)                                                                                           \
  EACH(SSL_new)                                                                                                        \
  EACH(SSL_read_ex)                                                                                                    \
  EACH(SSL_set1_host)                                                                                                  \
  EACH(SSL_set_accept_state)                                                                                           \
  EACH(SSL_set_bio)                                                                                                    \
  EACH(SSL_set_connect_state)                                                                                          \
  EACH(SSL_shutdown)                                                                                                   \
  EACH(SSL_write_ex)                                                                                                   \
  EACH(OPENSSL_init_ssl)                                                                                               \
  EACH(TLS_method)                                                                                                     \
  EACH(X509_VERIFY_PARAM_set1_ip_asc)                                                                                  \
  EACH(X509_free)                                                                                                      \
  EACH(X509_verify_cert_error_string)

struct libssl {
  LIBSSL_FUNCTIONS(LIBRARY_POINTER)
};

// Any thread. NULL if the library is not installed.
const struct libssl *libssl_load(void);
