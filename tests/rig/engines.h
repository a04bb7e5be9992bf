/* Engines that work on the loop's own thread, at a simulated moment, and go wrong on request. */
#pragma once

#include "engine/engine.h"
#include "tests/rig/sim.h"

enum engine_fault {
    FAULT_NONE,
    FAULT_ERROR,
    FAULT_HANG,    /* until sim_engine_wake(), when it scribbles on its outputs */
    FAULT_NOTHING, /* reports success, and has done no work */
    FAULT_WRONG,   /* every output byte and every input's checksum */
    FAULT_ONE_BIT, /* once, of an output, and alike in its audit: only the CPU can catch it */
    FAULT_FLIP,    /* one bit, once, at any stage of a work or of an audit */
    FAULT_COUNT,
};

/* Owned by the test, so that its counts outlive the compute. */
struct sim_engine {
    struct engine engine;
    struct sim *sim;
    enum engine_fault fault;
    unsigned sound_works; /* how many more it does before the fault sets in */
    unsigned works, faulty_works;
    struct sim_work *hung;
    struct {
        const uint8_t *input; /* the first of the work that had FAULT_ONE_BIT, until its audit */
        size_t index;
        uint64_t sum;
    } lie;
};

/* Readies it for compute_new(), with `slots` slots of `slot_bytes`. */
void sim_engine_init(struct sim_engine *engine, struct sim *sim, enum engine_kind kind,
                     size_t slot_bytes, unsigned slots);
void sim_engine_wake(struct sim_engine *engine);
const char *fault_name(enum engine_fault fault);
