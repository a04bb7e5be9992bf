/*
 * A piece of a call on its way through a device: loaded, run, audited, sampled and delivered. Used
 * by the thread that has the device.
 *
 * The device writes only to the piece's own pinned memory, and the CPU copies outputs from there
 * once they have passed their checks. OpenCL cannot take back a download. So if the device were
 * given the caller's addresses, one that hung could write to them long after the call had returned.
 *
 * Each function either calls the driver, and so may hang, or touches the call and its memory. None
 * does both.
 */
#pragma once

#include "codec/call.h"
#include "engine/check.h"
#include "engine/lane.h"

#define PIECE_HOST_BYTES                                                                           \
    (8 * MIB)                  /* for its outputs, and for its inputs unless they are direct       \
                                */
#define PIECE_BYTES (32 * MIB) /* for all its columns, on the device */

enum piece_state {
    PIECE_IDLE,
    PIECE_RUNNING,
    PIECE_IN_AUDIT,
    PIECE_AUDITED,
};

struct piece {
    enum piece_state state;
    struct call *call;
    size_t offset, bytes; /* in each of the call's columns */
    struct work work;
    struct check audit;
    struct lane lanes[CHECK_PARTS]; /* the first also has the first run */
    struct pinned host;
    uint64_t sums[PIECE_BYTES / PAGE_BYTES];
};

/* These call the driver. Those that return text give why the device must be dropped, or NULL. */

/* `piece` is all zeros. piece_free() must follow, come what may. */
cl_int piece_init(struct piece *piece, struct device *device);
void piece_free(struct piece *piece, struct device *device);
/* Sends a loaded piece to the device. */
const char *piece_start(struct piece *piece, struct device *device);
/* Moves it to its next state, if the device is ready. */
const char *piece_advance(struct piece *piece, struct device *device);
/* Makes it idle, from any state. Blocks until the device has let go of it. */
void piece_discard(struct piece *piece, struct device *device);

/* These touch the call. */

/* Gives an idle piece as much as fits of what is left of `call`, and adds to `call->loaded`. */
void piece_load(struct piece *piece, struct call *call);
/* The CPU recomputes a sample of an audited piece, or `all` of it. If that agrees, the results are
 * copied to the caller, the piece is idle, and this returns true. */
bool piece_deliver(struct piece *piece, bool all);
