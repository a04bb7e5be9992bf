#include "membership/slowness.h"

#include "membership/private.h"

#define LEAST_LAG (40 * MILLISECOND) /* more than any sound hard disk's */
#define TIMES_THE_OTHERS 4
#define PROBES 4
#define FIRST_PROBATION (2 * SECOND)
#define LONGEST_PROBATION (600 * SECOND)
#define EVENT_GAP (3600 * SECOND)

/* It is the disk, and not the load or the bus, if half of the others are much quicker. */
static bool stands_out(const struct array *array, const struct member *member, int64_t lag)
{
    unsigned others = 0, quicker = 0;

    FOR_EACH_MEMBER (array, other)
        if (other != member && other->state == MEMBER_OK) {
            others++;
            quicker += other->disk->lag * TIMES_THE_OTHERS <= lag;
        }
    return lag >= LEAST_LAG && quicker && 2 * quicker >= others;
}

void member_set_slow(struct array *array, const struct member *member, bool slow)
{
    own_member(array, member)->slow = slow;
    view_announce(array);
}

/* One that turns slow again within the hour stays flagged for twice as long each time. */
static void flag(struct array *array, const struct member *member)
{
    struct troubles *troubles = &array->membership->troubles[member->path];
    int64_t now = loop_now(array->loop);
    bool again = troubles->probation && now - troubles->told_slow_at < EVENT_GAP;

    troubles->probation = again ? MIN(2 * troubles->probation, LONGEST_PROBATION) : FIRST_PROBATION;
    troubles->slow_until = now + troubles->probation;
    member_set_slow(array, member, true);
    if (again)
        return;
    troubles->told_slow_at = now;
    array_event(array, EVENT_MEMBER_SLOW, member,
                "%s (%s) answers far more slowly than the others, so reads go round it; writes "
                "still wait for it. Check the disk and its cable",
                member->name, member->disk->path);
}

/* At random places, so that no cache has them. */
static bool is_quick_again(struct array *array, const struct member *member)
{
    struct disk *disk = member->disk;
    uint64_t pages = MAX(disk->info.stamp.size / PAGE_BYTES, 1);
    void *page = arena_take_surely(array->env->metadata, PAGE_BYTES);
    bool quick = true;

    for (unsigned n = 0; quick && n < PROBES && member->serving; n++) {
        int64_t began = loop_now(array->loop);

        quick = !disk_read(disk, page, loop_random(array->loop) % pages * PAGE_BYTES, PAGE_BYTES) &&
                !stands_out(array, member, loop_now(array->loop) - began);
    }
    arena_give(array->env->metadata, page, PAGE_BYTES);
    return quick;
}

void members_judge_speed(struct array *array, bool probe)
{
    FOR_EACH_MEMBER (array, member) {
        const struct troubles *troubles = &array->membership->troubles[member->path];

        if (member->state != MEMBER_OK)
            continue;
        if (!member->slow && stands_out(array, member, member->disk->lag)) {
            flag(array, member);
        } else if (member->slow && probe && loop_now(array->loop) >= troubles->slow_until &&
                   is_quick_again(array, member)) {
            disk_forget_lag(member->disk);
            member_set_slow(array, member, false);
            array_event(array, EVENT_NOTICE, member, "%s answers quickly again", member->name);
        }
    }
}
