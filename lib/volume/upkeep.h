/* Keeping a striped or exported array's volume running. The caller holds the array's lock. */
#pragma once

#include "array/state.h"

enum look {
    LOOK_ONLY,       /* stops the volume */
    LOOK_TO_SERVE,   /* starts it if the array is served */
    LOOK_TO_WORK,    /* also if a job needs it */
    LOOK_IN_PASSING, /* as LOOK_TO_SERVE, but reads nothing from members that seem as they were */
};

/* Brings what is known of any array up to date, and publishes its status. Waits. */
void upkeep_look(struct array *array, enum look look);
void upkeep_stop(struct array *array);
