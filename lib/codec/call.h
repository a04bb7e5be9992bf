/* One call of the library, whose arguments have been checked, and how the CPU does it. */
#pragma once

#include "engine/tables.h"

enum call_kind {
    CALL_PRODUCT,
    /* A product whose sources are the old bytes, the new bytes, and then its own outputs. */
    CALL_UPDATE,
    CALL_CHECKSUM, /* of the blocks of one input */
};

struct call {
    enum call_kind kind;
    /* The caller's columns, and the matrix. `rows` is unused, and `sums` is only for checksums. */
    struct work work;
    size_t bytes; /* of each column */
    size_t done;  /* the results of so many are with the caller, and the rest are untouched */

    /* For a call that goes to a device. */
    bool direct;   /* every input lies in memory that the device can reach */
    size_t loaded; /* how many of `bytes` it has been given */
    STAILQ_ENTRY(call) link;
};

/* The call has no columns yet. Most of it is unused room, which this does not touch. */
static inline void call_begin(struct call *call, enum call_kind kind, size_t bytes)
{
    work_begin(&call->work, PAGE_BYTES, 0, false);
    call->work.sums = NULL;
    call->kind = kind;
    call->bytes = bytes;
    call->done = call->loaded = 0;
    call->direct = false;
}

/* Does whatever is not yet done, on the calling thread, and allocates nothing. */
void call_finish_on_cpu(struct call *call, struct tables *kept);
