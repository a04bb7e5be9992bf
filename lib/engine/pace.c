/*
 * Works overlap inside an engine, so a work's cost is the time since the one before it finished.
 *
 * An engine that seems slow gets no work, and so would seem slow for ever, though its first works
 * paid for allocations, or the code has changed since. So it gets a short trial now and then.
 */
#include "engine/pace.h"

#include "runtime/loop.h"
#include "runtime/util.h"

#include <math.h>

#define DECAY 0.875
#define FIRST_TRIAL_BYTES MIB /* for each thread */
#define TRIAL_TIME (5 * MILLISECOND)
#define EARLY_TRIALS 3 /* these follow each other at once */
#define TRIAL_ONE_IN 32

double pace_time(const struct pace *pace, size_t bytes)
{
    return pace_is_known(pace) ? (double)bytes * pace->nanoseconds / pace->bytes : INFINITY;
}

bool pace_wants_trial(const struct pace *pace, int64_t now, size_t bytes)
{
    double time = pace_time(pace, bytes);

    if (pace->queued || !pace_is_known(pace))
        return !pace->queued;
    if (pace->works < EARLY_TRIALS && time <= 4 * TRIAL_TIME)
        return true;
    return (double)(now - pace->since) > TRIAL_ONE_IN * MAX(time, (double)TRIAL_TIME);
}

size_t pace_trial_bytes(const struct pace *pace, size_t threads)
{
    if (!pace_is_known(pace))
        return threads * FIRST_TRIAL_BYTES;
    return (size_t)MIN((double)TRIAL_TIME * pace->bytes / MAX(pace->nanoseconds, 1.0), (double)GIB);
}

void pace_begin(struct pace *pace, int64_t now, size_t bytes)
{
    if (!pace->queued)
        pace->since = now;
    pace->queued += bytes;
}

void pace_end(struct pace *pace, int64_t now, size_t bytes, bool trial)
{
    double kept = trial ? 0 : DECAY;

    pace->bytes = pace->bytes * kept + (double)bytes;
    pace->nanoseconds = pace->nanoseconds * kept + (double)(now - pace->since);
    pace->busy += now - pace->since;
    pace->since = now;
    pace->queued -= bytes;
    pace->works++;
}
