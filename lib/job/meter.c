#include "job/meter.h"

/* So that a few empty rows at the start do not pass for an empty array. */
#define PRIOR_BYTES MIB

/* The rows to come are taken to be as full as those that are done. */
static void estimate(struct meter *meter)
{
    double fullness = (double)(meter->read + PRIOR_BYTES) / (double)(meter->behind + PRIOR_BYTES);

    meter->job->total_bytes -= meter->estimate;
    meter->estimate = (uint64_t)(fullness * (double)meter->ahead);
    meter->job->total_bytes += meter->estimate;
}

void meter_start(struct meter *meter, struct job *job, uint64_t resumed, uint64_t ahead)
{
    *meter = (struct meter){.job = job, .counted = job->read_bytes, .ahead = ahead};
    job->total_bytes += resumed;
    job->done_bytes += resumed;
    job->resumed_bytes += resumed;
    estimate(meter);
}

static int64_t time_for(const struct job *job, uint64_t bytes)
{
    uint64_t rate = job->array->spec.rate_limit;

    return rate ? (int64_t)((double)bytes / (double)rate * SECOND) : 0;
}

void meter_book(struct meter *meter, uint64_t bytes)
{
    meter->job->next_read = loop_now(meter->job->loop) + time_for(meter->job, bytes);
}

void meter_advance(struct meter *meter, uint64_t covered, uint64_t booked)
{
    struct job *job = meter->job;
    uint64_t read = job->read_bytes - meter->counted;

    meter->counted += read;
    meter->read += read;
    meter->behind += covered;
    meter->ahead -= MIN(meter->ahead, covered);
    job->done_bytes += read;
    job->total_bytes += read;
    estimate(meter);
    job->next_read += time_for(job, read) - time_for(job, booked);
    if (read < booked && job->array->spec.rate_limit)
        loop_wake(&job->controls);
}
