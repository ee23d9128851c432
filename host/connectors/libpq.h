// libpq, loaded when first used: it brings OpenSSL, Kerberos and LDAP, which would slow every start.
#pragma once

#include <openssl/ssl.h>
#include <postgresql/libpq-fe.h>

#include "base/library.h"

// SSL_pending is found in the OpenSSL that libpq has loaded.
#define LIBPQ_FUNCTIONS(EACH)                                                                                          \
  EACH(PQconninfoParse)                                                                                                \
  EACH(PQconninfoFree)                                                                                                 \
  EACH(PQconnectdbParams)                                                                                              \
  EACH(PQreset)                                                                                                        \
  EACH(PQfinish)                                                                                                       \
  EACH(PQstatus)                                                                                                       \
  EACH(PQpass)                                                                                                         \
  EACH(PQsocket)                                                                                                       \
  EACH(PQsslStruct)                                                                                                    \
  EACH(PQerrorMessage)                                                                                                 \
  EACH(PQsetErrorVerbosity)                                                                                            \
  EACH(PQsetNoticeReceiver)                                                                                            \
  EACH(PQsetnonblocking)                                                                                               \
  EACH(PQtransactionStatus)                                                                                            \
  EACH(PQgetCancel)                                                                                                    \
  EACH(PQcancel)                                                                                                       \
  EACH(PQfreeCancel)                                                                                                   \
  EACH(PQsendQuery)                                                                                                    \
  EACH(PQsendPrepare)                                                                                                  \
  EACH(PQsendDescribePrepared)                                                                                         \
  EACH(PQsendQueryParams)                                                                                              \
  EACH(PQsendQueryPrepared)                                                                                            \
  EACH(PQsetSingleRowMode)                                                                                             \
  EACH(PQenterPipelineMode)                                                                                            \
  EACH(PQexitPipelineMode)                                                                                             \
  EACH(PQpipelineStatus)                                                                                               \
  EACH(PQpipelineSync)                                                                                                 \
  EACH(PQputCopyData)                                                                                                  \
  EACH(PQputCopyEnd)                                                                                                   \
  EACH(PQflush)                                                                                                        \
  EACH(PQconsumeInput)                                                                                                 \
  EACH(PQisBusy)                                                                                                       \
  EACH(PQgetResult)                                                                                                    \
  EACH(PQnotifies)                                                                                                     \
  EACH(PQfreemem)                                                                                                      \
  EACH(PQresultStatus)                                                                                                 \
  EACH(PQresultErrorField)                                                                                             \
  EACH(PQresultErrorMessage)                                                                                           \
  EACH(PQcmdTuples)                                                                                                    \
  EACH(PQntuples)                                                                                                      \
  EACH(PQnfields)                                                                                                      \
  EACH(PQfname)                                                                                                        \
  EACH(PQftype)                                                                                                        \
  EACH(PQnparams)                                                                                                      \
  EACH(PQparamtype)                                                                                                    \
  EACH(PQgetvalue)                                                                                                     \
  EACH(PQgetlength)                                                                                                    \
  EACH(PQgetisnull)                                                                                                    \
  EACH(PQclear)                                                                                                        \
  EACH(SSL_pending)

struct libpq {
  LIBPQ_FUNCTIONS(LIBRARY_POINTER)
};

// Set once postgres_load has succeeded.
extern struct libpq libpq;
