// libmosquitto, loaded when first used.
#pragma once

#include <mosquitto.h>
#include <mqtt_protocol.h>

#include "base/library.h"

#define LIBMOSQUITTO_FUNCTIONS(EACH)                                                                                   \
  EACH(mosquitto_connack_string)                                                                                       \
  EACH(mosquitto_connect_bind_v5)                                                                                      \
  EACH(mosquitto_connect_v5_callback_set)                                                                              \
  EACH(mosquitto_destroy)                                                                                              \
  EACH(mosquitto_disconnect)                                                                                           \
  EACH(mosquitto_disconnect_v5_callback_set)                                                                           \
  EACH(mosquitto_int_option)                                                                                           \
  EACH(mosquitto_lib_init)                                                                                             \
  EACH(mosquitto_log_callback_set)                                                                                     \
  EACH(mosquitto_loop_misc)                                                                                            \
  EACH(mosquitto_loop_read)                                                                                            \
  EACH(mosquitto_loop_write)                                                                                           \
  EACH(mosquitto_message_v5_callback_set)                                                                              \
  EACH(mosquitto_new)                                                                                                  \
  EACH(mosquitto_property_add_int32)                                                                                   \
  EACH(mosquitto_property_free_all)                                                                                    \
  EACH(mosquitto_property_read_string_pair)                                                                            \
  EACH(mosquitto_publish)                                                                                              \
  EACH(mosquitto_publish_v5_callback_set)                                                                              \
  EACH(mosquitto_reason_string)                                                                                        \
  EACH(mosquitto_socket)                                                                                               \
  EACH(mosquitto_strerror)                                                                                             \
  EACH(mosquitto_subscribe_v5)                                                                                         \
  EACH(mosquitto_subscribe_callback_set)                                                                               \
  EACH(mosquitto_threaded_set)                                                                                         \
  EACH(mosquitto_tls_set)                                                                                              \
  EACH(mosquitto_unsubscribe)                                                                                          \
  EACH(mosquitto_username_pw_set)                                                                                      \
  EACH(mosquitto_want_write)

struct libmosquitto {
  LIBMOSQUITTO_FUNCTIONS(LIBRARY_POINTER)
};

// For use once mqtt_load has succeeded.
extern struct libmosquitto mosquitto;
