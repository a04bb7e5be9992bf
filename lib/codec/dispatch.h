/* Sends each call to the device or the CPU, and has the CPU finish what a dropped device left. */
#pragma once

#include "codec/account.h"
#include "codec/buffers.h"
#include "gpuraid.h"

/* A call that the device has, or has done, and that nobody has waited for. */
struct pending {
    struct call call;
    uint64_t ticket;
    struct account *account; /* NULL unless the engine is "auto" */
    int64_t time;            /* for which it has held up the caller */
};

struct dispatch {
    struct feeder *feeder; /* NULL on the CPU */
    bool automatic;
    struct buffers buffers;
    uint64_t last_ticket;
    unsigned oldest, count; /* of the ring */
    struct pending ring[GPURAID_MAX_PENDING];
    struct accounts accounts;
    struct tables tables;
};

/* `dispatch` is all zeros. The engines and the errors are those of gpuraid_open(). */
int dispatch_open(struct dispatch *dispatch, const char *engine);
void dispatch_close(struct dispatch *dispatch);

/* Starts `call`, which it does not keep, and stores its `ticket`. If that is NULL, it waits too. */
void dispatch_call(struct dispatch *dispatch, struct call *call, uint64_t *ticket);
/* Finishes every call up to `ticket`. */
void dispatch_wait(struct dispatch *dispatch, uint64_t ticket);
