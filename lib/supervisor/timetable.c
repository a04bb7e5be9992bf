#include "supervisor/timetable.h"

#include "runtime/util.h"

#define LONG_AGO (INT64_MIN / 2)
/* In the year 2200. A label may hold any number, and later ones would overflow. */
#define LAST_SECOND ((int64_t)7258118400)

void timetable_note_end(struct timetable *timetable, enum job_result result, int64_t now)
{
    timetable->tried = true;
    timetable->ended = now;
    timetable->result = result;
    timetable->failures = result == RESULT_FAILED ? timetable->failures + 1 : 0;
}

static int64_t interval_end(struct timetable *timetable, int64_t every, int64_t last,
                            struct moment moment)
{
    if (last <= 0)
        return LONG_AGO;

    int64_t age = moment.wall - MIN(last, LAST_SECOND) * SECOND;

    /* A success in the future shows a clock that was set back. If that was by a whole interval or
     * more, its true age is anyone's guess, and only another run gives the labels a good time. */
    if (last != timetable->last) {
        timetable->last = last;
        timetable->anchor = moment.now - (age <= -every ? every : MAX(age, 0));
    }
    return MIN(timetable->anchor, moment.now - MAX(age, 0)) + every;
}

/* However it ended, the next does not follow at once. */
static int64_t rest_end(const struct timetable *timetable, int64_t every)
{
    int64_t rest = timetable->result == RESULT_CANCELLED ? every : FIRST_RETRY;

    for (unsigned failure = 1; failure < timetable->failures && rest < every; failure++)
        rest *= 2;
    return timetable->tried ? timetable->ended + MIN(rest, every) : LONG_AGO;
}

int64_t timetable_due(struct timetable *timetable, int64_t every, int64_t last,
                      struct moment moment)
{
    return MAX(interval_end(timetable, every, last, moment), rest_end(timetable, every));
}
