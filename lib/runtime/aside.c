#include "runtime/aside.h"

#include "runtime/util.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

struct aside {
    struct loop *loop;
    void (*call)(void *arg);
    void *arg;
    atomic_bool settled; /* set by the call's return or by the timeout; the second one frees this */
    struct completion done;
    bool arrived; /* `done` has run */
    struct waiters waiters;
};

/* A driver's compiler may replace the thread's signal stack, which sanitizers free at exit. */
void call_into_driver(void (*call)(void *arg), void *arg)
{
    stack_t signal_stack;

    sigaltstack(NULL, &signal_stack);
    call(arg);
    sigaltstack(&signal_stack, NULL);
}

static void *aside_main(void *arg)
{
    struct aside *aside = arg;

    call_into_driver(aside->call, aside->arg);
    if (atomic_exchange(&aside->settled, true))
        free(aside);
    else
        loop_post(aside->loop, &aside->done);
    return NULL;
}

static void aside_done(struct completion *completion)
{
    struct aside *aside = CONTAINER_OF(completion, struct aside, done);

    aside->arrived = true;
    loop_wake(&aside->waiters);
}

int run_aside(struct loop *loop, void (*call)(void *arg), void *arg, int64_t timeout)
{
    struct aside *aside = NEW(struct aside, 1);
    int64_t deadline = loop_now(loop) + timeout;
    pthread_t thread;

    *aside = (struct aside){.loop = loop, .call = call, .arg = arg, .done.run = aside_done};

    int failure = pthread_create(&thread, NULL, aside_main, aside);

    if (failure) {
        free(aside);
        return -failure;
    }
    if (!loop_wait(loop, &aside->waiters, deadline) && !atomic_exchange(&aside->settled, true)) {
        pthread_detach(thread);
        return -ETIMEDOUT;
    }
    while (!aside->arrived)
        loop_wait(loop, &aside->waiters, NEVER);
    pthread_join(thread, NULL);
    free(aside);
    return 0;
}
