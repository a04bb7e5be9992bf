#include "volume/gate.h"

#include "runtime/util.h"

static bool overlap(struct range a, struct range b)
{
    return MAX(a.start, b.start) < MIN(a.end, b.end);
}

void gate_enter(struct loop *loop, struct gate *gate, struct passage *passage, struct range bytes)
{
    while (overlap(bytes, gate->closed))
        loop_wait(loop, &gate->opened, NEVER);
    passage->bytes = bytes;
    LIST_INSERT_HEAD(&gate->passages, passage, link);
}

void gate_leave(struct gate *gate, struct passage *passage)
{
    LIST_REMOVE(passage, link);
    if (gate->closed.end)
        loop_wake(&gate->left);
}

static bool is_clear(const struct gate *gate)
{
    const struct passage *passage;

    LIST_FOREACH (passage, &gate->passages, link)
        if (overlap(passage->bytes, gate->closed))
            return false;
    return true;
}

/* The requests that the last opening has woken go first, or step after step could keep them out. */
void gate_close(struct loop *loop, struct gate *gate, struct range bytes)
{
    loop_yield(loop);
    gate->closed = bytes;
    while (!is_clear(gate))
        loop_wait(loop, &gate->left, NEVER);
}

void gate_open(struct gate *gate)
{
    gate->closed = (struct range){0};
    loop_wake(&gate->opened);
}
