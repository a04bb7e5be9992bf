/*
 * Taking a lease. First the heartbeats of the last holder, if it has left any, must stand still for
 * twice its lease. Then two hosts may still come at once, and Lamport's splitter lets at most one
 * through, with no reliance on time. Each writes its name as the claim; goes on only if the
 * heartbeat has not changed; writes its own heartbeat; and has won only if the claim is still its
 * own. Every step ends on all metadata devices before the next begins, and any two hosts have one
 * in common.
 */
#include "membership/lease.h"
#include "membership/private.h"

#include <unistd.h>

#define LOOKS_A_LEASE 10

struct claim {
    struct array *array;
    struct lease *lease;
    struct disk *disks[MAX_PATHS]; /* by candidate; NULL unless it takes part, and has not failed */
    bool counts[MAX_PATHS];
    unsigned count;
    uint64_t offset;                   /* of the step in hand */
    struct heartbeat first[MAX_PATHS]; /* as they were at first */
    struct heartbeat old_claims[MAX_PATHS];
    struct heartbeat found[MAX_PATHS];
};

static bool takes_part(const struct finding *finding, const struct candidate *candidate)
{
    return !candidate->error && same_array(candidate->labels.newest, finding->label) &&
           candidate->labels.newest->self != SELF_SPARE && candidate->disk->writable;
}

/* Whether it is one of those of which a quorum is made. */
static bool votes(const struct finding *finding, const struct candidate *candidate)
{
    const struct label *own = candidate->labels.newest, *label = finding->label;

    return takes_part(finding, candidate) && label_keeps_up(own, label) &&
           own->self < label->k + label->m && label->entries[own->self].flags & ENTRY_HOLDS_RECORDS;
}

static unsigned count_holders(const struct label *label)
{
    unsigned holders = 0;

    for (unsigned c = 0; c < label->k + label->m; c++)
        holders += (label->entries[c].flags & ENTRY_HOLDS_RECORDS) != 0;
    return holders;
}

static unsigned count_present(const struct array *array, const struct finding *finding)
{
    unsigned present = 0;

    for (unsigned n = 0; n < array->paths - array->first_metadev; n++)
        present += votes(finding, &finding->candidates[n]);
    return present;
}

/* With no more than half of them there, a claim is made on all that are. The array then has no
 * quorum, so only the operator's `fail` can make use of it. */
static unsigned votes_needed(const struct array *array, const struct finding *finding)
{
    return MIN(count_present(array, finding), count_holders(finding->label) / 2 + 1);
}

bool lease_can_be_claimed(const struct array *array, const struct finding *finding)
{
    return count_present(array, finding);
}

/* The lock on a local member would show such a host. */
static bool may_be_in_local_use(const struct array *array, const struct finding *finding)
{
    bool locked = false;

    for (unsigned n = 0; n < array->paths - array->first_metadev; n++)
        locked |= votes(finding, &finding->candidates[n]) &&
                  !path_is_remote(finding->candidates[n].disk->path);
    return !locked && !label_has_remote_metadev(finding->label) &&
           (finding->label->live || finding->label->job);
}

/* A claim without a quorum keeps nobody out. The true holder may have taken those members back, and
 * then our heartbeats would hide its own. */
static bool may_hide_holder(const struct lease *lease, const struct label *label)
{
    return lease->held && lease->lacks_quorum && lease->token != label->token;
}

bool lease_covers(const struct array *array, const struct finding *finding)
{
    const struct lease *lease = &array->membership->lease;
    unsigned covered = 0;

    for (unsigned n = 0; n < array->paths - array->first_metadev; n++)
        covered += votes(finding, &finding->candidates[n]) && finding->candidates[n].disk->leased;
    return lease->held && loop_now(array->loop) < lease->until &&
           memcmp(lease->uuid, finding->label->uuid, UUID_BYTES) == 0 &&
           covered >= votes_needed(array, finding) && !may_be_in_local_use(array, finding) &&
           !may_hide_holder(lease, finding->label);
}

static void read_one(void *arg, unsigned n)
{
    struct claim *claim = arg;
    uint8_t page[PAGE_BYTES];

    if (claim->disks[n] && disk_read_page(claim->disks[n], page, claim->offset))
        claim->disks[n] = NULL;
    if (claim->disks[n])
        claim->found[n] = heartbeat_decode(claim->lease->uuid, page);
}

static void write_one(void *arg, unsigned n)
{
    struct claim *claim = arg;
    uint8_t page[PAGE_BYTES];

    claim->lease->beat.count++;
    heartbeat_encode(claim->lease->uuid, &claim->lease->beat, page);
    if (claim->disks[n] && disk_write_page(claim->disks[n], page, claim->offset, true))
        claim->disks[n] = NULL;
}

static void on_all(struct claim *claim, void (*step)(void *arg, unsigned n), uint64_t offset)
{
    claim->offset = offset;
    parallel(claim->array->loop, claim->count, step, claim);
}

static bool is_foreign(const struct claim *claim, unsigned n)
{
    return claim->disks[n] && claim->found[n].holder &&
           claim->found[n].holder != claim->lease->beat.holder;
}

static bool same_beat(const struct heartbeat *a, const struct heartbeat *b)
{
    return a->holder == b->holder && a->count == b->count;
}

/* The heartbeat of a host that has written one since the claim began, or NULL. */
static const struct heartbeat *find_rival(struct claim *claim)
{
    on_all(claim, read_one, HEARTBEAT_OFFSET);
    for (unsigned n = 0; n < claim->count; n++)
        if (is_foreign(claim, n) && !same_beat(&claim->found[n], &claim->first[n]))
            return &claim->found[n];
    return NULL;
}

static void wait_until(struct array *array, int64_t time)
{
    struct lease *lease = &array->membership->lease;

    while (!lease->unwanted && loop_now(array->loop) < time)
        loop_wait(array->loop, &lease->changed, time);
}

static bool any_is_foreign(const struct claim *claim)
{
    bool any = false;

    for (unsigned n = 0; n < claim->count; n++)
        any |= is_foreign(claim, n) || (!claim->disks[n] && claim->first[n].holder);
    return any;
}

/* The wait ends early if the holder erases every heartbeat, as at a clean stop.
 * It has a random end, so that two hosts which have met do not meet again. */
static const struct heartbeat *outwait(struct claim *claim)
{
    struct array *array = claim->array;
    const struct heartbeat *rival = NULL, *last = NULL;
    int64_t lease = claim->lease->beat.lease;

    on_all(claim, read_one, HEARTBEAT_OFFSET);
    memcpy(claim->first, claim->found, sizeof claim->first);
    for (unsigned n = 0; n < claim->count; n++)
        if (is_foreign(claim, n)) {
            last = &claim->first[n];
            lease = MAX(lease, MIN(last->lease, LONGEST_LEASE));
        }

    int64_t gap = lease / LOOKS_A_LEASE, began = loop_now(array->loop);
    int64_t end = began + 2 * lease + (int64_t)(loop_random(array->loop) % (uint64_t)gap);

    for (unsigned looks = 0; last && !rival && any_is_foreign(claim) && loop_now(array->loop) < end;
         looks++) {
        if (looks == 2)
            snprintf(own_view(array)->awaited_host, sizeof array->view->awaited_host, "%s",
                     last->host);
        if (looks == 3)
            array_event(
                array, EVENT_NOTICE, NULL,
                "%s has not let it go; it is taken over unless that host writes within %d s",
                last->host, (int)divide_up((uint64_t)(end - loop_now(array->loop)), SECOND));
        wait_until(array, MIN(loop_now(array->loop) + gap, end));
        rival = claim->lease->unwanted ? last : find_rival(claim);
    }
    own_view(array)->awaited_host[0] = '\0';
    if (last && !rival)
        array_event(array, EVENT_NOTICE, NULL, "the lease of %s has ended", last->host);
    return rival;
}

static unsigned count_voters(const struct claim *claim)
{
    unsigned voters = 0;

    for (unsigned n = 0; n < claim->count; n++)
        voters += claim->disks[n] && claim->counts[n];
    return voters;
}

/* Returns the rival that is in the way, or NULL with the time of the first heartbeat. A disk that
 * has not kept the claim has not taken part. */
static const struct heartbeat *contend(struct claim *claim, int64_t *began)
{
    const struct heartbeat *rival = outwait(claim);

    if (rival)
        return rival;
    on_all(claim, read_one, CLAIM_OFFSET);
    memcpy(claim->old_claims, claim->found, sizeof claim->old_claims);
    on_all(claim, write_one, CLAIM_OFFSET);
    if ((rival = find_rival(claim)))
        return rival;
    *began = loop_now(claim->array->loop);
    on_all(claim, write_one, HEARTBEAT_OFFSET);
    on_all(claim, read_one, CLAIM_OFFSET);
    for (unsigned n = 0; n < claim->count; n++)
        if (!claim->found[n].holder || same_beat(&claim->found[n], &claim->old_claims[n]))
            claim->disks[n] = NULL;
        else if (is_foreign(claim, n))
            return &claim->found[n];
    return NULL;
}

static void name_holder(struct array *array, const struct label *label)
{
    struct lease *lease = &array->membership->lease;

    if (lease->held && memcmp(lease->uuid, label->uuid, UUID_BYTES) != 0)
        lease_release(array);
    memcpy(lease->uuid, label->uuid, UUID_BYTES);
    lease->beat.holder = lease->beat.holder ?: loop_random(array->loop) | 1;
    lease->beat.lease = lease->held ? lease->beat.lease : array->spec.lease ?: DEFAULT_LEASE;
    lease->suspended = lease->held ? lease->suspended : loop_suspended(array->loop);
    gethostname(lease->beat.host, sizeof lease->beat.host - 1);
}

void lease_claim(struct array *array, const struct finding *finding)
{
    const struct label *label = finding->label;
    struct claim *claim = NEW(struct claim, 1);
    struct lease *lease = &array->membership->lease;
    int64_t began = 0;

    if (may_be_in_local_use(array, finding)) {
        own_view(array)->locked_out = true;
        array_halt(
            array, OUTCOME_FAILED,
            "array %s may be in use on a host that has its disks for itself, and so writes no "
            "heartbeat; stop it there, or if it has crashed, start and stop it once with "
            "local paths",
            array->spec.name);
        lease_drop(array);
        free(claim);
        return;
    }
    if (may_hide_holder(lease, label)) {
        lease_drop(array);
        lease->quiet_at = loop_now(array->loop) + 2 * lease->beat.lease;
    }
    /* Its own late writes are as harmful as another host's. */
    wait_until(array, lease->quiet_at);
    if (loop_now(array->loop) < lease->quiet_at) {
        array_halt(array, OUTCOME_FAILED, "array %s is being let go", array->spec.name);
        free(claim);
        return;
    }
    name_holder(array, label);
    claim->array = array;
    claim->lease = lease;
    claim->count = array->paths - array->first_metadev;
    for (unsigned n = 0; n < claim->count; n++) {
        const struct candidate *candidate = &finding->candidates[n];

        claim->disks[n] = takes_part(finding, candidate) ? candidate->disk : NULL;
        claim->counts[n] = votes(finding, candidate);
    }

    const struct heartbeat *rival = contend(claim, &began);

    if (rival) {
        own_view(array)->locked_out = true;
        array_halt(array, OUTCOME_FAILED,
                   "array %s is in use: a process on %s holds its lease; stop it there",
                   array->spec.name, rival->host);
        lease_drop(array);
    } else if (count_voters(claim) < votes_needed(array, finding)) {
        lease_drop(array);
    } else {
        for (unsigned n = 0; n < claim->count; n++) {
            finding->candidates[n].disk->leased = claim->disks[n];
            lease->counts[array->first_metadev + n] = claim->counts[n];
        }
        lease->needed = MIN(count_present(array, finding), (count_holders(label) + 1) / 2);
        lease->lacks_quorum = 2 * count_voters(claim) <= count_holders(label);
        lease->token = label->token;
        lease_begin(array, began);
    }
    free(claim);
}
