#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

// Starts a thread under a name that debuggers and `top` show. The host cannot go on without it, so failure ends the
// process.
pthread_t thread_start(const char *name, void *(*run)(void *), void *argument);

// Ends the process while other threads may be running. exit() would destroy the static objects of C++ libraries, such
// as the JSON parser's, under those threads.
_Noreturn void thread_exit_process(int status);

// For a lock that is held only for moments: a thread spins for it a little before it sleeps.
void thread_init_brief_lock(pthread_mutex_t *lock);

// Watches `flag` for about as long as a sleep and a wake-up would take, and tells whether it was raised.
bool thread_linger(const atomic_int *flag);
