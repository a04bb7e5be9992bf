/*
 * A change of shape in the model of volumes. The rest of the model knows members and rows by
 * number, so this is one long step, with faults of its own, that ends with a whole array in the new
 * shape. Its faults stay within the lesser of the old and the new m, so no client's call may fail.
 * live_reshape.c chooses the change, and live_reshape_run.c sees it through.
 */
#pragma once

#include "tests/rig/live_model.h"

enum absence {
    PRESENT,
    VANISHED,
    REFUSING, /* writes */
    LOST,
    REPLACED, /* by a blank, and not yet rebuilt */
    ROTTEN,
};

/* By its place in the configuration's paths. */
struct reshaped_member {
    enum absence absence;
    struct medium *medium;
    uint64_t size;
    bool is_file;
    bool irreplaceable; /* parity may lack some of what it holds */
    bool ever_faulted;
};

struct reshape {
    struct live_model *model;
    struct job_request request;
    unsigned tolerance;
    unsigned metadevs; /* the fewest that the array has, before or after */
    bool offline;      /* the array is not exported meanwhile */
    struct reshaped_member members[LIVE_MAX_PATHS];
};

/* Runs the request, through faults, until the change has ended and every member is in service. */
void reshape_run(struct reshape *reshape);
/* The paths that have the columns, by the array's own account. */
member_set reshape_holders(const struct live_model *model);
uint64_t reshape_largest_disk(const struct live_model *model);
/* Gives the process the bed's configuration. */
void reshape_reload(struct live_model *model);
