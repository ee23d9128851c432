// nats.c, loaded when first used: it brings OpenSSL, which would slow every start.
#pragma once

#include <nats/nats.h>

#include "base/library.h"

#define LIBNATS_FUNCTIONS(EACH)                                                                                        \
  EACH(nats_GetLastError)                                                                                              \
  EACH(natsStatus_GetText)                                                                                             \
  EACH(natsOptions_Create)                                                                                             \
  EACH(natsOptions_Destroy)                                                                                            \
  EACH(natsOptions_SetServers)                                                                                         \
  EACH(natsOptions_UseGlobalMessageDelivery)                                                                           \
  EACH(natsOptions_SetName)                                                                                            \
  EACH(natsOptions_SetUserInfo)                                                                                        \
  EACH(natsOptions_SetToken)                                                                                           \
  EACH(natsOptions_SetUserCredentialsFromFiles)                                                                        \
  EACH(natsOptions_SetSecure)                                                                                          \
  EACH(natsOptions_LoadCATrustedCertificates)                                                                          \
  EACH(natsOptions_LoadCertificatesChain)                                                                              \
  EACH(natsOptions_SetMaxReconnect)                                                                                    \
  EACH(natsOptions_SetReconnectWait)                                                                                   \
  EACH(natsOptions_SetPingInterval)                                                                                    \
  EACH(natsOptions_SetWriteDeadline)                                                                                   \
  EACH(natsOptions_SetDisconnectedCB)                                                                                  \
  EACH(natsOptions_SetErrorHandler)                                                                                    \
  EACH(natsConnection_Connect)                                                                                         \
  EACH(natsConnection_Close)                                                                                           \
  EACH(natsConnection_Destroy)                                                                                         \
  EACH(natsConnection_Status)                                                                                          \
  EACH(natsConnection_GetLastError)                                                                                    \
  EACH(natsConnection_GetMaxPayload)                                                                                   \
  EACH(natsConnection_Subscribe)                                                                                       \
  EACH(natsConnection_PublishMsg)                                                                                      \
  EACH(natsSubscription_SetPendingLimits)                                                                              \
  EACH(natsSubscription_SetOnCompleteCB)                                                                               \
  EACH(natsSubscription_Destroy)                                                                                       \
  EACH(natsMsg_Create)                                                                                                 \
  EACH(natsMsg_Destroy)                                                                                                \
  EACH(natsMsg_GetSubject)                                                                                             \
  EACH(natsMsg_GetReply)                                                                                               \
  EACH(natsMsg_GetData)                                                                                                \
  EACH(natsMsg_GetDataLength)                                                                                          \
  EACH(natsMsgHeader_Keys)                                                                                             \
  EACH(natsMsgHeader_Values)                                                                                           \
  EACH(natsMsgHeader_Get)                                                                                              \
  EACH(natsMsgHeader_Set)

struct libnats {
  LIBNATS_FUNCTIONS(LIBRARY_POINTER)
};

// Any thread. NULL if the library is not installed.
const struct libnats *libnats_load(void);
