/*
 * How fast an engine has been, and how much is waiting for it. All zeros is unmeasured. Its owner's
 * thread only.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct pace {
    double bytes, nanoseconds; /* of recent works, the latest counting most */
    size_t queued;             /* input bytes in flight */
    int64_t since;             /* when it last finished a work, or ceased to be idle */
    int64_t busy;              /* in all */
    unsigned works;
};

static inline bool pace_is_known(const struct pace *pace)
{
    return pace->works > 0;
}

/* The nanoseconds that `bytes` of input take; infinite while unmeasured. */
double pace_time(const struct pace *pace, size_t bytes);
/* Is it idle, and has it been so for long enough that a trial of `bytes` costs next to nothing? */
bool pace_wants_trial(const struct pace *pace, int64_t now, size_t bytes);
/* How much input a trial should have. */
size_t pace_trial_bytes(const struct pace *pace, size_t threads);

void pace_begin(struct pace *pace, int64_t now, size_t bytes);
/* A trial's result replaces the older ones. */
void pace_end(struct pace *pace, int64_t now, size_t bytes, bool trial);
