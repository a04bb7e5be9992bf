/* A stack, and switching to and from it. Only the loop uses this. */
#pragma once

struct context;

/* A context that calls `entry(arg)` when first switched to. `entry` must never return. */
struct context *context_new(void (*entry)(void *arg), void *arg);
/* Stands for the calling thread's own stack. */
struct context *context_of_thread(void);
void context_switch(struct context *from, struct context *to);
void context_free(struct context *context);
