// libcurl, loaded when first used: linking it and its thirty libraries would take longer than the rest of the start.
#pragma once

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>

#define LIBCURL_FUNCTIONS(EACH)                                                                                        \
  EACH(global_init)                                                                                                    \
  EACH(version_info)                                                                                                   \
  EACH(slist_append)                                                                                                   \
  EACH(slist_free_all)                                                                                                 \
  EACH(easy_init)                                                                                                      \
  EACH(easy_setopt)                                                                                                    \
  EACH(easy_getinfo)                                                                                                   \
  EACH(easy_pause)                                                                                                     \
  EACH(easy_strerror)                                                                                                  \
  EACH(easy_cleanup)                                                                                                   \
  EACH(multi_init)                                                                                                     \
  EACH(multi_setopt)                                                                                                   \
  EACH(multi_add_handle)                                                                                               \
  EACH(multi_remove_handle)                                                                                            \
  EACH(multi_assign)                                                                                                   \
  EACH(multi_socket_action)                                                                                            \
  EACH(multi_info_read)
#define LIBCURL_POINTER(name) __typeof__(curl_##name)(*(name));

struct libcurl {
  LIBCURL_FUNCTIONS(LIBCURL_POINTER)
};

// Any thread. NULL if the library is not installed.
const struct libcurl *libcurl_load(void);
