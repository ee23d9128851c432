#include "app/control_socket.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/files.h"

enum { BACKLOG = 128, NAME_SIZE = 32, STREAM = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC };

static const char LISTENING[] = ".sock";

const char *control_socket_folder(void) {
  static _Thread_local char usual[NAME_SIZE];
  const char *chosen = getenv("EDDY_RUNTIME_DIR");
  if (chosen && *chosen) return chosen;
  (void)snprintf(usual, sizeof usual, "/tmp/eddy-%u", geteuid());
  return usual;
}

const char *control_socket_explain(int code) {
  return code == -EPERM ? "it is another user's, or others may write to it" : strerror(-code);
}

static int open_folder(void) {
  int folder = open(control_socket_folder(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (folder < 0) return -errno;
  struct stat status;
  if (fstat(folder, &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH)))
    return folder;
  close(folder);
  return -EPERM;
}

// Going through the descriptor reaches the very folder that was checked, even if its path is too long for an address.
static struct sockaddr_un address_of(int folder, int32_t pid, const char *ending) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  (void)snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%d%s", folder, pid, ending);
  return address;
}

bool control_socket_is_same_user(int connection) {
  struct ucred other;
  return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &other, &(socklen_t){sizeof other}) == 0 &&
         other.uid == geteuid();
}

static int dial_in(int folder, int32_t pid) {
  struct sockaddr_un address = address_of(folder, pid, LISTENING);
  int connection = socket(AF_UNIX, STREAM, 0);
  if (connection < 0) return -errno;
  if (connect(connection, (struct sockaddr *)&address, sizeof address) != 0) {
    int code = files_close_after_error(connection);
    if (code == -ECONNREFUSED) unlink(address.sun_path);
    return code == -ECONNREFUSED ? -ENOENT : code;
  }
  if (control_socket_is_same_user(connection)) return connection;
  close(connection);
  return -EPERM;
}

int control_socket_dial(int32_t pid) {
  int folder = open_folder();
  if (folder < 0) return folder;
  int connection = dial_in(folder, pid);
  close(folder);
  return connection;
}

int control_socket_pair(int *ends) {
  return socketpair(AF_UNIX, STREAM, 0, ends) == 0 ? 0 : -errno;
}

static bool is_listening(int folder, int32_t pid) {
  int connection = dial_in(folder, pid);
  if (connection >= 0) close(connection);
  // The backlog of a suspended host fills up.
  return connection >= 0 || connection == -EAGAIN;
}

int control_socket_list(int32_t *pids, int most) {
  int folder = open_folder();
  if (folder < 0) return folder == -ENOENT ? 0 : folder;
  DIR *entries = fdopendir(folder);
  if (!entries) return files_close_after_error(folder);
  int count = 0;
  for (const struct dirent *entry = readdir(entries); entry && count < most; entry = readdir(entries)) {
    char *ending = NULL;
    int32_t pid = (int32_t)strtol(entry->d_name, &ending, 10);
    if (pid > 0 && strcmp(ending, LISTENING) == 0 && is_listening(folder, pid)) pids[count++] = pid;
  }
  closedir(entries);
  return count;
}

// The socket gets its name only once it listens. Otherwise a command could take it for a dead host's.
static int listen_in(int folder) {
  // In another PID namespace, a host can have this one's id.
  if (is_listening(folder, getpid())) return -EADDRINUSE;
  struct sockaddr_un draft = address_of(folder, getpid(), ".new");
  struct sockaddr_un final = address_of(folder, getpid(), LISTENING);
  int listener = socket(AF_UNIX, STREAM, 0);
  if (listener < 0) return -errno;
  unlink(draft.sun_path);
  bool listens = fchmod(listener, S_IRUSR | S_IWUSR) == 0 &&
                 bind(listener, (struct sockaddr *)&draft, sizeof draft) == 0 && listen(listener, BACKLOG) == 0 &&
                 rename(draft.sun_path, final.sun_path) == 0;
  return listens ? listener : files_close_after_error(listener);
}

static int own_folder = -1;

int control_socket_open(void) {
  int folder = open_folder();
  if (folder == -ENOENT) {
    int error = files_make_private_folder(control_socket_folder());
    folder = error ? -error : open_folder();
  }
  if (folder < 0) return folder;
  int listener = listen_in(folder);
  if (listener >= 0) {
    own_folder = folder;
  } else {
    close(folder);
  }
  return listener;
}

void control_socket_close(void) {
  if (own_folder < 0) return;
  struct sockaddr_un address = address_of(own_folder, getpid(), LISTENING);
  unlink(address.sun_path);
}
