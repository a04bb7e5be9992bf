#include "runtime/loop.h"

struct fork {
    void (*run)(void *arg, unsigned index);
    void *arg;
    unsigned started, unfinished;
    struct waiters parent;
};

static void run_branch(void *arg)
{
    struct fork *fork = arg;

    fork->run(fork->arg, fork->started++);
    if (!--fork->unfinished)
        loop_wake(&fork->parent);
}

void parallel(struct loop *loop, unsigned count, void (*run)(void *arg, unsigned index), void *arg)
{
    struct fork fork = {.run = run, .arg = arg, .unfinished = count};

    for (unsigned i = 0; i < count; i++)
        loop_spawn(loop, run_branch, &fork);
    while (fork.unfinished)
        loop_wait(loop, &fork.parent, NEVER);
}
