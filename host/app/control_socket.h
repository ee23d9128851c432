// How commands find running hosts: there is a folder that only its owner may change, with a socket
// `PID.sock` for each host. Both ends of a connection check that the other is the same user.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "app/control_socket_ffi.h"

// A listening descriptor that does not block, or an error code.
int control_socket_open(void);
// Removes this process's socket. Any thread.
void control_socket_close(void);

bool control_socket_is_same_user(int connection);
