/*
 * Keeps clients' requests out of some bytes of the exports while a job changes where those lie. A
 * request that meets the closed range waits, and sees no error. Only one job closes it at a time.
 * Loop thread only.
 */
#pragma once

#include "runtime/loop.h"
#include "runtime/ranges.h"

#define ALL_BYTES ((struct range){0, UINT64_MAX})

/* A request that has passed. Its owner keeps it until gate_leave(). */
struct passage {
    struct range bytes;
    LIST_ENTRY(passage) link;
};

/* Start from zeros. */
struct gate {
    struct range closed;
    LIST_HEAD(, passage) passages;
    struct waiters opened, left;
};

/* Waits while any of the bytes are closed. */
void gate_enter(struct loop *loop, struct gate *gate, struct passage *passage, struct range bytes);
void gate_leave(struct gate *gate, struct passage *passage);

/* Waits until no request has any of the bytes. */
void gate_close(struct loop *loop, struct gate *gate, struct range bytes);
void gate_open(struct gate *gate);
