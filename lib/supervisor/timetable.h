/*
 * When one kind of job is next due on one array. The labels remember its last success by the time
 * of day, which can be set; so a process also counts from there on its own, monotonic clock, and
 * whichever of the two says that the interval has passed decides. No I/O. Its owner's thread only.
 */
#pragma once

#include "runtime/loop.h"

#define FIRST_RETRY (3600 * SECOND)

enum job_result {
    RESULT_FINISHED,
    RESULT_FAILED, /* or refused */
    RESULT_CANCELLED,
    RESULT_COUNT,
};

/* All zeros is one that knows of no job. Times are monotonic unless they say otherwise. */
struct timetable {
    int64_t last;   /* the success that `anchor` stands for, in seconds since 1970 */
    int64_t anchor; /* when that was */
    bool tried;     /* one has ended in this process, whoever started it; and so: */
    int64_t ended;
    enum job_result result;
    unsigned failures; /* in a row */
};

/* One moment on both clocks. */
struct moment {
    int64_t now, wall;
};

void timetable_note_end(struct timetable *timetable, enum job_result result, int64_t now);

/* The time at which it is due, which may be long past. `last` is the label's, or 0 for never. */
int64_t timetable_due(struct timetable *timetable, int64_t every, int64_t last,
                      struct moment moment);
