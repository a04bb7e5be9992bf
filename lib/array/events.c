#include "array/events.h"

#include "array/condition.h"
#include "array/member.h"
#include "array/protection.h"
#include "array/status.h"
#include "array/tally.h"
#include "base/fields.h"

/* A path that has only just been listed as a spare, and awaits `add-spare`, is no loss. */
static enum standing standing_of(const struct array *array, const struct member *member,
                                 enum standing before)
{
    if (member->column < array->columns)
        return !member_is_out(member) ? STANDING_FINE
               : member->state == MEMBER_REBUILDING || member->state == MEMBER_SPARE
                   ? STANDING_JOINING
                   : STANDING_OUT;
    if (member->spare)
        return STANDING_SPARE;
    return before != STANDING_FINE || (member->path >= array->columns && !member->readable)
               ? STANDING_OUT
               : STANDING_FINE;
}

static void tell_of_member(struct array *array, const struct member *member)
{
    enum standing before = array->reported.standing[member->path];
    enum standing now = standing_of(array, member, before);

    array->reported.standing[member->path] = now;
    if ((now == STANDING_OUT && before != STANDING_OUT) ||
        (now == STANDING_JOINING && before == STANDING_FINE))
        array_event(array, EVENT_MEMBER_FAILED, member, "%s (%s) is out (%s): %s", member->name,
                    member->disk->path, member_state_word(array, member), member->detail);
}

static enum exposure exposure_of(const struct array *array, const struct member *member)
{
    if (is_uncovered(array, member))
        return outgrows_parity(array, member) ? EXPOSURE_NO_ROOM : EXPOSURE_UNCOVERED;
    if (is_mounted(array, member))
        return EXPOSURE_MOUNTED;
    if (is_released(array, member))
        return EXPOSURE_RELEASED;
    return array->label->last_sync && is_ahead_of_parity(array, member) ? EXPOSURE_EDITED
                                                                        : EXPOSURE_NONE;
}

static void tell_of_exposure(struct array *array, const struct member *member)
{
    static const char *const words[] = {
        [EXPOSURE_EDITED] =
            "has changed since the last sync, and counts as one loss until the next",
        [EXPOSURE_RELEASED] = "is released, and counts as one loss until the next sync",
        [EXPOSURE_MOUNTED] = "is mounted read-write, and counts as one loss",
        [EXPOSURE_UNCOVERED] = "is larger than the part of it that parity covers",
        [EXPOSURE_NO_ROOM] = "has bytes that parity has no room for",
    };
    enum exposure before = array->reported.exposure[member->column];
    enum exposure now = array->reported.exposure[member->column] = exposure_of(array, member);

    if (now > before)
        array_event(array, EVENT_UNPROTECTED, member, "%s (%s) %s; gpuraid status says what to do",
                    member->name, member->disk->path, words[now]);
}

void events_raise_exposures(struct array *array)
{
    FOR_EACH_DATA (array, member)
        if (array->label && !array->halted)
            tell_of_exposure(array, member);
}

static void tell_of_members(struct array *array)
{
    struct reported *reported = &array->reported;
    uint64_t lost_bytes = tally_lost_bytes(array, &array->tally);
    unsigned out = members_out(array);

    FOR_EACH_PATH (array, member)
        if (array->label || member->column < array->columns)
            tell_of_member(array, member);
    if (out > reported->members_out)
        array_event(array, EVENT_DEGRADED, NULL, "members out: %u, of the %u that parity covers",
                    out, array->m);
    if (lost_bytes > reported->lost_bytes)
        array_event(array, EVENT_DATA_LOST, NULL,
                    "%" PRIu64 " bytes cannot be restored; gpuraid status lists them", lost_bytes);

    /* Jobs that failed for want of a member deserve neither a long rest nor an alert now. */
    for (unsigned kind = 0; !out && reported->members_out && kind < JOB_KINDS; kind++) {
        array->history[kind].timetable.failures = 0;
        array->history[kind].failure_told = false;
    }
    reported->members_out = out;
    reported->lost_bytes = lost_bytes;
    reported->unreachable = false;
}

/* With no label there is no member to call out, but after a restart this is the worst news. */
static void tell_unreachable(struct array *array)
{
    bool unreachable = !array->locked_out && text_is(array->snapshot, "state", "failed");

    if (unreachable && !array->reported.unreachable && !array->job)
        array_event(array, EVENT_DEGRADED, NULL, "it cannot be used: %s",
                    text_at(array->snapshot, "advice"));
    array->reported.unreachable = unreachable;
}

void events_raise(struct array *array)
{
    if (array->label || array->known)
        tell_of_members(array);
    else
        tell_unreachable(array);
    if (!array->job)
        events_raise_exposures(array);
}
