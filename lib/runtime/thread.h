/* Threads that take no signals. Those are for the main thread, or for a library user's own. */
#pragma once

#include <pthread.h>

/* `stack_bytes` may be 0, for the default. Returns 0 or an errno. Any thread. */
int thread_start(pthread_t *thread, size_t stack_bytes, void *(*run)(void *arg), void *arg);
