/* Holding a lease: the heartbeats, and the fence that they push ahead of the writes. */
#include "membership/lease.h"

#include "membership/access.h"
#include "membership/private.h"

#define BEATS_A_LEASE 10

bool lease_is_held(const struct array *array)
{
    return array->membership->lease.held;
}

bool label_has_remote_metadev(const struct label *label)
{
    bool remote = false;

    for (unsigned c = label_first_metadev(label); c < label->k + label->m; c++) {
        const struct entry *entry = &label->entries[c];

        remote |= path_is_remote(entry->flags & ENTRY_HAS_META ? entry->meta : entry->path);
    }
    return remote;
}

/* The label counts too: a host that now has the disks for itself must still wait for the last. */
bool lease_is_needed(const struct array *array, const struct label *label)
{
    bool remote = label_has_remote_metadev(label);

    for (unsigned path = array->first_metadev; path < array->paths; path++)
        remote |= path_is_remote((array->membership->metas[path - array->first_metadev]
                                      ?: array->membership->configured[path])
                                     ->path);
    return remote;
}

static void set_fence(struct array *array, int64_t deadline)
{
    struct membership *own = array->membership;
    int64_t patience = own->lease.beat.lease;

    own->lease.until = deadline;
    for (unsigned path = 0; path < array->paths; path++) {
        disk_fence(own->configured[path], deadline, patience);
        if (own->formers[path])
            disk_fence(own->formers[path], deadline, patience);
        if (own->metas[path])
            disk_fence(own->metas[path], deadline, patience);
        if (path < array->m && own->mirrors[path].disk)
            disk_fence(own->mirrors[path].disk, deadline, patience);
    }
}

void lease_check(struct array *array)
{
    struct lease *lease = &array->membership->lease;

    if (!lease->held)
        return;

    int64_t now = loop_now(array->loop), slept = loop_suspended(array->loop) - lease->suspended;

    if (now + MAX(slept, 0) < lease->until)
        return;
    set_fence(array, MIN(now, lease->until));
    lease->quiet_at = lease->until + lease->beat.lease;
    lease->held = false;
    loop_wake(&lease->changed);
    array_halt(array, OUTCOME_FAILED,
               "%s has not reached half of its members within its lease, so another host may take "
               "it; nothing is written until it has been claimed again",
               array->spec.name);
    view_announce(array);
}

/* Each heartbeat vouches for its own time, and so for the times of all earlier ones. */
static void extend(struct array *array)
{
    struct lease *lease = &array->membership->lease;
    int64_t until = lease->until;

    for (unsigned path = array->first_metadev; path < array->paths; path++) {
        unsigned since = 0;

        for (unsigned other = array->first_metadev; other < array->paths; other++)
            since += lease->counts[other] && lease->beat_at[other] >= lease->beat_at[path];
        if (since >= lease->needed)
            until = MAX(until, lease->beat_at[path] + lease->beat.lease);
    }
    if (until > lease->until)
        set_fence(array, until);
}

/* A fiber for each path, so that one which hangs holds up no other. */
static void beat_on_path(void *arg)
{
    struct array *array = arg;
    struct lease *lease = &array->membership->lease;
    unsigned path = array->first_metadev + lease->started++;
    uint8_t page[PAGE_BYTES];

    for (lease_check(array); lease->held; lease_check(array)) {
        struct disk *disk = metadev_at(array, path);
        int64_t began = loop_now(array->loop);

        lease->beat.count++;
        heartbeat_encode(lease->uuid, &lease->beat, page);
        if (disk->leased && !disk_write_page(disk, page, HEARTBEAT_OFFSET, false)) {
            lease_check(array);
            lease->beat_at[path] = began;
            if (lease->held)
                extend(array);
        }
        while (lease->held &&
               loop_wait(array->loop, &lease->changed, began + lease->beat.lease / BEATS_A_LEASE))
            continue;
    }
    if (!--lease->fibers)
        loop_wake(&lease->changed);
}

int lease_mark(struct array *array, struct disk *disk)
{
    struct lease *lease = &array->membership->lease;
    uint8_t page[PAGE_BYTES];

    if (!lease->held)
        return 0;
    lease->beat.count++;
    heartbeat_encode(lease->uuid, &lease->beat, page);
    return disk_write_page(disk, page, HEARTBEAT_OFFSET, false);
}

static void stop_beating(struct array *array)
{
    struct lease *lease = &array->membership->lease;

    lease->held = false;
    loop_wake(&lease->changed);
    while (lease->fibers)
        loop_wait(array->loop, &lease->changed, NEVER);
}

void lease_begin(struct array *array, int64_t began)
{
    struct lease *lease = &array->membership->lease;

    if (lease->held) {
        set_fence(array, MAX(lease->until, began + lease->beat.lease));
        return;
    }
    stop_beating(array);
    set_fence(array, began + lease->beat.lease);
    for (unsigned path = array->first_metadev; path < array->paths; path++)
        lease->beat_at[path] = INT64_MIN / 2;
    lease->held = true;
    lease->started = 0;
    for (lease->fibers = 0; lease->fibers < array->paths - array->first_metadev; lease->fibers++)
        loop_spawn(array->loop, beat_on_path, array);
}

void lease_drop(struct array *array)
{
    set_fence(array, loop_now(array->loop));
    stop_beating(array);
}

static void erase(void *arg, unsigned n)
{
    static const uint8_t zeros[PAGE_BYTES];
    struct array *array = arg;
    struct disk *disk = metadev_at(array, array->first_metadev + n);

    if (disk->leased && !disk_write_page(disk, zeros, CLAIM_OFFSET, false) && disk->leased)
        disk_write_page(disk, zeros, HEARTBEAT_OFFSET, false);
    disk->leased = false;
}

/* A claim without a quorum keeps nobody out, so those pages may be the true holder's by now. */
void lease_release(struct array *array)
{
    bool ours = lease_is_held(array) && !array->membership->lease.lacks_quorum;

    stop_beating(array);
    if (ours)
        parallel(array->loop, array->paths - array->first_metadev, erase, array);
    set_fence(array, NEVER);
}

void lease_release_if_local(struct array *array)
{
    if (lease_is_held(array) && array->label && !lease_is_needed(array, array->label))
        lease_release(array);
}

void lease_pause(struct array *array)
{
    (lease_is_held(array) ? lease_drop : lease_release)(array);
}

void lease_stop_waiting(struct array *array)
{
    array->membership->lease.unwanted = true;
    loop_wake(&array->membership->lease.changed);
}

/* Those that have left keep their last heartbeat. Erasing it could hide another host's. */
void lease_follow_members(struct array *array)
{
    struct lease *lease = &array->membership->lease;

    for (unsigned path = array->first_metadev; lease->held && path < array->paths; path++) {
        struct disk *disk = metadev_at(array, path);

        disk->leased = lease->counts[path] = false;
        FOR_EACH_METADEV (array, member)
            if (member->metadev == disk) {
                disk->leased = member->active;
                lease->counts[path] = holds_records(array, member);
            }
    }
    lease->lacks_quorum = false;
    lease->needed = MAX((array->membership->agreed_metadevs + 1) / 2, 1);
}
