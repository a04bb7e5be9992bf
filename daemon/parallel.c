#include "daemon/parallel.h"

#include "engine/aside.h"

#include <stddef.h>

struct team {
    void (*run)(void *arg, unsigned index);
    void *arg;
    unsigned started, finished;
    struct waiters waiters;
};

static void run_in_fiber(void *arg)
{
    struct team *team = arg;

    team->run(team->arg, team->started++);
    team->finished++;
    loop_wake(&team->waiters);
}

void in_fibers(struct loop *loop, unsigned count, void (*run)(void *arg, unsigned index), void *arg)
{
    struct team team = {.run = run, .arg = arg};

    for (unsigned i = 0; i < count; i++)
        loop_spawn(loop, run_in_fiber, &team);
    while (team.finished < count)
        loop_wait(loop, &team.waiters, NEVER);
}

void in_thread(struct loop *loop, void (*run)(void *arg), void *arg)
{
    while (run_aside(loop, run, arg, NEVER / 2))
        loop_wait(loop, NULL, loop_now(loop) + 100 * MILLISECOND);
}
