/* The inside of `compute`, for its scheduler and the benchmark. Loop thread only. */
#pragma once

#include "engine/compute.h"
#include "engine/pace.h"
#include "runtime/histogram.h"

#define CPU 0 /* its place among the engines */

/* An engine, and what is known about it. */
struct instance {
    struct engine *engine;
    struct arena *arena;
    size_t lent;        /* the bytes of the slots that are out or waited for */
    bool on_trial;      /* a slot is out for its trial */
    int64_t next_trial; /* at the soonest */
    unsigned offers;    /* in flight */
    double
        offer_time; /* for each byte of an offer, and each turn that it takes: see offer_turns() */
    int64_t last_offer; /* when it ended */
    unsigned hung;      /* works given up on that it still holds */
    struct pace pace;   /* of the works in slots */
    bool proven;        /* one whole work has been checked */
    bool dropped, caught;
    char cause[160];
    _Atomic uint64_t bytes; /* shards add to it too */
    uint64_t checked_bytes, errors;
    int64_t check_time;
    struct histogram latency;
};

struct compute {
    struct loop *loop;
    struct pool *pool;
    struct compute_options options;
    unsigned count;
    struct instance instances[1 + MAX_DEVICES];
    bool cpu_is_missed; /* the latest work found its device behind */
    int64_t slot_time;  /* for how long the latest slot to come back was out */
    struct waiters trial_ended;
};

/* Who is to do a work of `bytes` in `slot`: its device, or the CPU. */
struct instance *schedule_begin(struct compute *compute, struct slot *slot, size_t bytes);
/* That work has ended, well or not. */
void schedule_end(struct compute *compute, struct slot *slot, struct instance *instance,
                  size_t bytes);
