// The limits of the container or the service that the process runs in. libuv before 1.45 reads only cgroup v1.
#pragma once

#include <stdint.h>

// The lowest `memory.max` of the process's cgroup v2 and of those above it, in bytes; 0 if there is none.
// `membership` is the path of /proc/self/cgroup, and `root` is where the hierarchy is mounted.
uint64_t cgroup_memory_limit(const char *membership, const char *root);
