/* Raises an event for each turn for the worse in an array's state. */
#include "membership/listed.h"
#include "membership/member.h"
#include "membership/mirror.h"
#include "policy/condition.h"
#include "supervisor/private.h"

#include <inttypes.h>

/* The array has never counted on it. */
static bool is_new_parity(const struct array *array, const struct member *member)
{
    return array->label && member->index >= array->k && member->index < array->columns &&
           entry_of(array, member)->flags & ENTRY_JOINING;
}

/* A path that has only just been listed as a spare, and awaits `add-spare`, is no loss. */
static enum standing standing_of(const struct array *array, const struct member *member,
                                 enum standing before)
{
    if (member_waits(array, member) || is_new_parity(array, member))
        return STANDING_FINE;
    if (member->index < array->columns)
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

static void tell_of_member(struct supervisor *supervisor, const struct member *member)
{
    struct array *array = supervisor->array;
    enum standing before = supervisor->reported.standing[member->path];
    enum standing now = standing_of(array, member, before);

    supervisor->reported.standing[member->path] = now;
    if ((now == STANDING_OUT && before != STANDING_OUT) ||
        (now == STANDING_JOINING && before == STANDING_FINE))
        array_event_with(array, EVENT_MEMBER_FAILED, member,
                         advise(array, standby_advice(array, member), member),
                         "%s (%s) is out (%s): %s", member->name, member->disk->path,
                         member_state_word(array, member), member->detail);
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

static void tell_of_exposure(struct supervisor *supervisor, const struct member *member)
{
    struct array *array = supervisor->array;
    static const char *const words[] = {
        [EXPOSURE_EDITED] =
            "has changed since the last sync, and counts as one loss until the next",
        [EXPOSURE_RELEASED] = "is released, and counts as one loss until the next sync",
        [EXPOSURE_MOUNTED] = "is mounted read-write, and counts as one loss",
        [EXPOSURE_UNCOVERED] = "is larger than the part of it that parity covers",
        [EXPOSURE_NO_ROOM] = "has bytes that parity has no room for",
    };
    enum exposure before = supervisor->reported.exposure[member->index];
    enum exposure now = supervisor->reported.exposure[member->index] = exposure_of(array, member);

    if (now > before)
        array_event_with(array, EVENT_UNPROTECTED, member, advise(array, ADVISE_SEE_STATUS, NULL),
                         "%s (%s) %s", member->name, member->disk->path, words[now]);
}

void events_raise_exposures(struct supervisor *supervisor)
{
    struct array *array = supervisor->array;
    FOR_EACH_BARE_DATA (array, member)
        if (array->label && !array->view->suspended)
            tell_of_exposure(supervisor, member);
}

static void tell_of_members(struct supervisor *supervisor)
{
    struct array *array = supervisor->array;
    struct reported *reported = &supervisor->reported;
    uint64_t lost_bytes = tally_lost_bytes(array, tally_of(array));
    unsigned out = members_out(array);

    FOR_EACH_MEMBER (array, member)
        out -= is_new_parity(array, member) && member_is_out(member);
    FOR_EACH_PATH (array, member)
        if (array->label || member->index < array->columns)
            tell_of_member(supervisor, member);
    if (out > reported->members_out)
        array_event(array, EVENT_DEGRADED, NULL, "members out: %u, of the %u that parity covers",
                    out, array_tolerance(array));
    if (lost_bytes > reported->lost_bytes)
        array_event_with(array, EVENT_DATA_LOST, NULL, advise(array, ADVISE_SEE_LOST, NULL),
                         "%" PRIu64 " bytes cannot be restored", lost_bytes);

    if (!out && reported->members_out)
        array_event(array, EVENT_NOTICE, NULL, "all members are in again");

    /* Jobs that failed for want of a member deserve neither a long rest nor an alert now. */
    for (unsigned kind = 0; !out && reported->members_out && kind < JOB_KINDS; kind++) {
        supervisor->status.history[kind].timetable.failures = 0;
        supervisor->status.history[kind].failure_told = false;
    }
    reported->members_out = out;
    reported->lost_bytes = lost_bytes;
    reported->unreachable = false;
}

/* With no label there is no member to call out, but after a restart this is the worst news. */
static void tell_unreachable(struct supervisor *supervisor)
{
    struct array *array = supervisor->array;
    const struct array_verdict *verdict = &supervisor->status.verdict;
    bool unreachable = !array->view->locked_out && verdict->state == ARRAY_FAILED;

    if (unreachable && !supervisor->reported.unreachable && !supervisor->job)
        array_event_with(array, EVENT_DEGRADED, NULL, verdict->advice.advice,
                         "it cannot be used: %s", verdict->advice.text);
    supervisor->reported.unreachable = unreachable;
}

static void tell_of_mirrors(struct supervisor *supervisor)
{
    struct array *array = supervisor->array;

    FOR_EACH_METADEV (array, member) {
        const struct mirror *mirror = mirror_of(array, member);
        bool *told = &supervisor->reported.mirror_amiss[member->index];

        if (mirror_is_amiss(array, member) && !*told)
            array_event(array, EVENT_DEGRADED, member, "the meta file %s of %s %s",
                        mirror->disk->path, member->name, mirror->detail);
        *told = mirror_is_amiss(array, member);
    }
}

void events_raise(struct supervisor *supervisor)
{
    struct array *array = supervisor->array;
    if (array->label || array->view->known)
        tell_of_members(supervisor);
    else
        tell_unreachable(supervisor);
    if (!supervisor->job)
        events_raise_exposures(supervisor);
    if (array->label)
        tell_of_mirrors(supervisor);
}
