/* How much of the machine this process may use. Any thread. */
#pragma once

#include <sched.h>

static inline unsigned usable_cores(void)
{
    cpu_set_t cores;

    /* It fails only if there are more cores than the set can hold. */
    return sched_getaffinity(0, sizeof cores, &cores) < 0 ? CPU_SETSIZE : CPU_COUNT(&cores);
}
