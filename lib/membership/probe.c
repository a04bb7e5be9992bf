#include "membership/probe.h"

#include "membership/admit.h"
#include "membership/former.h"
#include "membership/label_check.h"
#include "membership/lease.h"
#include "membership/listed.h"
#include "membership/private.h"
#include "membership/service.h"

#include <errno.h>

#define MOST_CLAIMS 3

static void halt_locked_out(struct array *array, const struct disk *disk)
{
    own_view(array)->locked_out = true;
    array_halt(array, OUTCOME_FAILED,
               "array %s is in use: another process has locked %s; wait for it, or stop it",
               array->spec.name, disk->path);
}

/* Returns true if it took a new lock, since labels read without one may be out of date. */
static bool lock_metadevs(struct array *array, struct finding *finding)
{
    bool took = false;

    for (struct candidate *candidate = finding->candidates;
         candidate < finding->candidates + array->paths - array->first_metadev; candidate++) {
        if (!same_array(candidate->labels.newest, finding->label) || candidate->disk->writable ||
            candidate->unwritable)
            continue;

        int result = path_lock(candidate->disk);

        took |= result == 0;
        candidate->read_unlocked = result == 0;
        candidate->unwritable = result;
        candidate->error = result ? disk_open(candidate->disk, OPEN_READ) : 0;
        if (result == -EBUSY) {
            halt_locked_out(array, candidate->disk);
            return false;
        }
    }
    return took;
}

static bool is_of_another_shape(const struct array *array, const struct finding *finding)
{
    return !array->membership->waivers.shape && array_needs_fitting(array, finding->label);
}

/*
 * Every label that counts is read under its lock. The first locks keep other processes out, and all
 * paths are then read again. A flaky disk may show its label only in that second reading. It is
 * locked and read by itself, since one more reading of all could turn up yet another.
 */
static void find_and_lock(struct array *array, struct finding *finding)
{
    find_labels(array, finding);
    if (is_of_another_shape(array, finding) || !lock_metadevs(array, finding))
        return;
    finding_clear(finding);
    find_labels(array, finding);
    while (lock_metadevs(array, finding))
        finding_renew(array, finding);
}

/* Likewise under the lease. It is claimed anew at each assembly, since the last claim may have been
 * made on other disks. */
static void find_and_lease(struct array *array, struct finding *finding)
{
    find_and_lock(array, finding);
    for (unsigned claims = 0; !array->view->suspended && !is_of_another_shape(array, finding);
         claims++) {
        if (!finding->label || !lease_is_needed(array, finding->label) ||
            !lease_can_be_claimed(array, finding)) {
            lease_release(array);
            return;
        }
        if (claims && lease_covers(array, finding))
            return;
        if (claims == MOST_CLAIMS) {
            array_halt(array, OUTCOME_FAILED,
                       "cannot claim %s on enough of its members; check their servers",
                       array->spec.name);
            lease_drop(array);
            return;
        }
        lease_claim(array, finding);
        if (array->view->suspended)
            return;
        finding_clear(finding);
        find_and_lock(array, finding);
    }
}

/* The newest candidate with the member's label. Meta files and whole members cannot trade
 * places. */
static int candidate_by_label(const struct array *array, const struct finding *finding, unsigned r)
{
    int best = -1;

    for (unsigned s = 0; s < array->paths - array->first_metadev; s++) {
        const struct label *label = finding->candidates[s].labels.newest;

        if (!finding->candidates[s].error && same_array(label, array->label) &&
            label->self == array->first_metadev + r &&
            !array->membership->metas[s] == !array->membership->metas[r] &&
            !candidate_is_displaced(array, &finding->candidates[s]) &&
            (best < 0 || label_newer(label, finding->candidates[best].labels.newest)))
            best = (int)s;
    }
    return best;
}

enum preference {
    PREFER_LAST_PATH, /* a spare that has taken over is not at its column's own path */
    PREFER_OWN_PATH,
    PREFER_UNLABELLED, /* the key of that spare may name a new disk by now */
    PREFER_ABSENT_OWN_PATH,
    PREFER_ANY,
};

static bool suits(const struct array *array, const struct finding *finding, unsigned r, unsigned s,
                  enum preference preference)
{
    const struct candidate *candidate = &finding->candidates[s];
    bool is_disk = array->layout->interchangeable && array->label && r < array->columns;

    /* These wait to widen the array. */
    if (is_disk && preference == PREFER_UNLABELLED && s < array->listed.k + array->listed.m)
        return false;
    if (preference == PREFER_LAST_PATH)
        return is_disk &&
               strcmp(array->label->entries[r].path, array->membership->disks[s]->path) == 0;
    if (preference == PREFER_OWN_PATH)
        return r == s && r < array->columns && !candidate_is_displaced(array, candidate) &&
               !(is_disk && candidate->error && array->label->entries[r].state == ENTRY_OK);
    if (preference == PREFER_ABSENT_OWN_PATH)
        return r == s && r < array->columns && candidate->error;
    if (preference == PREFER_UNLABELLED)
        return is_disk && s >= array->columns &&
               !(candidate->error && finding->candidates[r].error) &&
               !same_array(candidate->labels.newest, array->label);
    return !array->membership->metas[s] == !array->membership->metas[r];
}

/* Labels decide first. The other members share out the paths that are left. */
static void assign_metadevs(struct array *array, const struct finding *finding)
{
    unsigned count = array->paths - array->first_metadev;
    int chosen[MAX_PATHS] = {0};
    bool taken[MAX_PATHS] = {0};

    for (unsigned r = 0; r < count; r++)
        if ((chosen[r] = candidate_by_label(array, finding, r)) >= 0)
            taken[chosen[r]] = true;
    for (enum preference preference = 0; preference <= PREFER_ANY; preference++)
        for (unsigned r = 0; r < count; r++)
            for (unsigned s = 0; chosen[r] < 0 && s < count; s++)
                if (!taken[s] && suits(array, finding, r, s, preference)) {
                    chosen[r] = (int)s;
                    taken[s] = true;
                }
    for (unsigned r = 0; r < count; r++)
        member_attach(array, own_member(array, &array->members[array->first_metadev + r]),
                      array->first_metadev + (unsigned)chosen[r]);
    for (unsigned r = 0; r < count; r++)
        admit_candidate(array, own_member(array, &array->members[array->first_metadev + r]),
                        &finding->candidates[chosen[r]]);
}

/* Only a volume can read what another volume has left unfinished, and it has to write for that. */
static bool is_readable_as_it_lies(const struct label *label)
{
    bool missed = false;

    for (unsigned c = 0; c < label_first_metadev(label); c++)
        missed |=
            label->entries[c].state == ENTRY_STALE || label->entries[c].flags & ENTRY_MISSED_WRITES;
    return layout_of(label->layout)->bare_data && !label->live && !label->map_bytes && !missed;
}

/* Why none of the current metadata devices can be written to, or 0. While one can, the others have
 * failed. */
static int read_only_cause(const struct array *array, const struct finding *finding)
{
    const struct label *label = array->label;
    int cause = 0;

    if (array->view->locked_out || !is_readable_as_it_lies(label))
        return 0;
    for (const struct candidate *candidate = finding->candidates;
         candidate < finding->candidates + array->paths - array->first_metadev; candidate++) {
        const struct label *own = candidate->labels.newest;

        if (candidate->error || !same_array(own, label) || own->self >= array->columns ||
            !label_keeps_up(own, label) || !(label->entries[own->self].flags & ENTRY_HOLDS_RECORDS))
            continue;
        if (!candidate->unwritable)
            return 0;
        cause = candidate->unwritable;
    }
    return cause;
}

static void adopt(struct array *array, struct finding *finding)
{
    const struct label *label = finding->label;

    if (finding->tie) {
        array_halt_with(
            array, advise(array, ADVISE_EXAMINE_EACH, NULL),
            "the parity members of %s carry the labels of different arrays with the same members",
            array->spec.name);
    } else if (label && spec_contradiction(&array->listed, label, &own_view(array)->fault)) {
        own_view(array)->suspended = true;
    } else if (array_needs_fitting(array, label)) {
        array_halt(array, OUTCOME_FAILED, "the labels of %s differ from its configuration in shape",
                   array->spec.name);
    } else if (label) {
        array->label = label_copy(label);
        for (unsigned r = 0; r < array->paths - array->first_metadev; r++)
            candidate_recast(array, &finding->candidates[r]);
        own_view(array)->read_only = read_only_cause(array, finding);
    }
}

static void halt_on_host_errors(struct array *array, const struct finding *finding)
{
    for (unsigned path = 0; path < array->paths; path++) {
        if (path < array->first_metadev || array->membership->metas[path - array->first_metadev])
            path_halts(array, array->membership->disks[path], array->membership->open_error[path]);
        if (path < array->first_metadev)
            continue;

        const struct candidate *candidate = &finding->candidates[path - array->first_metadev];

        path_halts(array, candidate->disk, candidate->error);
        path_halts(array, candidate->disk, candidate->unwritable);
    }
}

void probe_lock_bare_parity(struct array *array)
{
    FOR_EACH_METADEV (array, member) {
        if (array->view->suspended || array->view->read_only || member->metadev == member->disk ||
            !member->identified)
            continue;

        int result = path_lock(member->disk);

        if (result == -EBUSY)
            halt_locked_out(array, member->disk);
        else if (result && !path_halts(array, member->disk, result))
            member_note_unwritable(array, member, result);
        if (result)
            own_member(array, member)->readable = disk_open(member->disk, OPEN_READ) == 0;
    }
}

/* Links can be changed after the configuration was checked. */
static void refuse_aliases(struct array *array)
{
    FOR_EACH_METADEV (array, member)
        FOR_EACH_MEMBER (array, other)
            if (other != member && member->readable && other->readable &&
                same_disk(&member->disk->info, &other->disk->info))
                array_halt(array, OUTCOME_FAILED,
                           "%s (%s) is the same disk as %s; give each its own", member->name,
                           member->disk->path, other->name);
}

/* Gives up the locks on whatever has turned out not to be ours. */
void probe_unlock_strangers(struct array *array)
{
    FOR_EACH_PATH (array, member) {
        if (member->metadev && !member->labelled && !member->spare && member->metadev->open &&
            member->metadev->writable)
            disk_open(member->metadev, OPEN_READ);
        if (member->disk != member->metadev && !member->identified && member->disk->open &&
            member->disk->writable)
            disk_open(member->disk, OPEN_READ);
    }
}

void members_release(struct array *array)
{
    FOR_EACH_PATH (array, member) {
        if (member->disk != member->metadev && !member->serving &&
            (is_bare_data(array, member) || !member->disk->writable || !member->identified))
            disk_close(member->disk);
        if (member->metadev && !member->active &&
            (!member->metadev->writable || !(member->labelled || member->spare)))
            disk_close(member->metadev);
        if (!member->metadev)
            continue;
        /* The loss of a metadata device that is not in use is for the next assembly to find. */
        if (!array->view->online)
            member->metadev->mirror_stands_in = false;
        if (mirror_of(array, member) && !member->metadev->mirror)
            disk_close(mirror_of(array, member)->disk);
    }
}

void probe_labels(struct array *array, struct finding *finding, struct waivers waivers)
{
    array->membership->waivers = waivers;
    find_and_lease(array, finding);
    if (!is_of_another_shape(array, finding) && mirrors_replace_unwritable(array, finding)) {
        finding_clear(finding);
        find_and_lease(array, finding);
    }
    halt_on_host_errors(array, finding);
    adopt(array, finding);
}

void probe_members(struct array *array, const struct finding *finding)
{
    assign_metadevs(array, finding);
    FOR_EACH_MEMBER (array, member)
        if (member->metadev != member->disk)
            admit_unlabelled(array, own_member(array, member),
                             array->membership->open_error[member->index]);
}

bool probe_is_usable(struct array *array)
{
    const struct member *leader = &array->members[array->label->self];
    bool records = false;

    FOR_EACH_METADEV (array, member)
        records |= member->active;
    if (!records) {
        array_halt(array, OUTCOME_FAILED,
                   "no parity member of %s that has the checksums can be used (%s: %s); put that "
                   "right or reconnect another, or if all are gone for good, create the array anew",
                   array->spec.name, leader->name, leader->detail);
        return false;
    }
    refuse_aliases(array);
    mirrors_admit(array);
    return true;
}

void probe_end(struct array *array)
{
    if (array->label) {
        mirrors_drop_failed(array);
        mirrors_refuse_doubtful(array);
        own_view(array)->known = true;
        memcpy(array->membership->known_uuid, array->label->uuid, UUID_BYTES);
    }
    array->membership->waivers = (struct waivers){0};
}

int probe_absent(struct array *array, const struct member *member, struct candidate *candidate)
{
    const struct membership *own = array->membership;
    unsigned path = array->first_metadev;

    if (member->emptied)
        label_put_back(array, member);
    former_reconsider(array, member);

    int error = member->disk != member->metadev ? path_open(array, member->disk) : 0;

    if (!member->metadev || member->active)
        return error;
    while (own->disks[path] != member->metadev &&
           own->metas[path - array->first_metadev] != member->metadev)
        path++;
    candidate_read(array, candidate, path);
    candidate_recast(array, candidate);
    return error;
}
