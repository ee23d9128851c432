// $EDDY_RUNTIME_DIR, else /tmp/eddy-UID.
const char *control_socket_folder(void);

// A negative result of these is an error code for this.
const char *control_socket_explain(int code);

// Fills in the ids of up to `most` running hosts, and gives their count. Removes the sockets of dead ones.
int control_socket_list(int32_t *pids, int most);
// A descriptor that is connected to that host and does not block.
int control_socket_dial(int32_t pid);
// Two such descriptors, connected to each other. Gives 0 if it could make them.
int control_socket_pair(int *ends);
