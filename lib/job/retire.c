/* retire: takes a data member, or the last parity, out of an inplace array for good. */
#include "job/shape.h"
#include "layout/geometry.h"
#include "membership/blank.h"
#include "membership/find.h"
#include "membership/health.h"
#include "membership/label_notes.h"
#include "membership/labels.h"
#include "membership/listed.h"
#include "membership/member.h"
#include "membership/mirror.h"
#include "membership/quorum.h"
#include "membership/transitions.h"
#include "policy/condition.h"
#include "policy/protection.h"
#include "policy/seen.h"
#include "policy/tally.h"
#include "volume/volume.h"

#include <inttypes.h>

static int check_data(struct job *job, const struct member *member)
{
    const struct array *array = job->array;
    const struct entry *entry = entry_of(array, member);
    bool is_new = entry->flags & ENTRY_JOINING && !entry->synced_size;
    unsigned others = 0;

    FOR_EACH_BARE_DATA (array, other)
        others += other != member && !is_retired(array, other);
    if (!others)
        return job_fail(job, "%s is the last data member of %s; destroy the array instead",
                        member->name, job->name);
    if (job->volume->clients[member->index])
        return job_fail(job, "the export of %s has clients; disconnect them first", member->name);
    /* Parity is about to forget it, so the disk must have all of it. A new member never had less.
     */
    if (!is_new && (shape_check(job, NULL) || tally_of(array)->damaged[member->index] ||
                    is_unknown(array, member) || member_is_suspect(array, member)))
        return job_refuse(job, ADVISE_SEE_STATUS, NULL,
                          "%s is damaged, or may be, and only parity can repair it", member->name);
    if (!is_new && has_lost(array, member) && !job->request.accept_lost)
        return job_fail(job,
                        "%s has lost ranges, and their list would go with it; copy that, and then "
                        "add --accept-lost",
                        member->name);
    if (member->state == MEMBER_OK && is_ahead_of_parity(array, member))
        return job_refuse(job, ADVISE_SYNC_FIRST, NULL, "%s differs from the last sync",
                          member->name);
    return shape_check_start(job, member);
}

/* A client's write gives such a row its parity, with the leaving member in it, and the pass may
 * have gone by. Clients do not reach the rows that only a joining or leaving member has. */
static int refuse_rows_without_parity(struct job *job, const struct member *member)
{
    const struct array *array = job->array;
    const struct label *label = array->label;
    bool any = label->suspect_after ||
               tally_of(array)->unsynced_rows + label->recorded_rows > geometry_rows(label);

    FOR_EACH_BARE_DATA (array, other)
        any |= other != member && geometry_served_bytes(label, other->index) >
                                      label->recorded_rows * label->block_size;
    return any ? job_refuse(job, ADVISE_SYNC_FIRST, NULL, "some rows of %s have no parity yet",
                            job->name)
               : 0;
}

/* While it is out, parity is the only copy of what the pass has not reached. */
static int check_leaving(struct job *job, const struct member *member)
{
    if (member->state != MEMBER_OK && !job->request.accept_lost) {
        job->awaits_member = true;
        return job_refuse(job, ADVISE_REBUILD_OR_ABANDON, member,
                          "%s is out, and parity still has some of it", member->name);
    }
    return shape_check(job, member);
}

/* The state folder comes first, since udev goes by it. */
static void let_data_go(struct job *job, const struct member *member)
{
    evidence_of(job->array, member)->protection = PROTECTION_OFF;
    seen_note_protection(job->array);

    int error = member->state == MEMBER_OK ? protection_lift(job->array, member) : 0;

    if (error)
        job_advise(job, ADVISE_SET_WRITABLE, NULL, "%s (%s) is still write-protected: %s",
                   member->name, member->disk->path, strerror(-error));
}

static int retire_data(struct job *job, const struct member *member)
{
    struct array *array = job->array;
    const struct entry *entry = entry_of(array, member);
    /* If the checks allow that. One that goes after them is not given up. */
    bool given_up = member->state != MEMBER_OK;

    if ((entry->flags & ENTRY_LEAVING ? check_leaving : check_data)(job, member) ||
        refuse_rows_without_parity(job, member))
        return -1;
    job_act(job,
            "take %s (%s) out of parity: read at most %" PRIu64
            " bytes of it, and rewrite as much of each parity",
            member->name, member->disk->path, entry->size);
    if (job->request.dry_run)
        return 0;
    member_change(array, member, ON_RETIREMENT_START);
    member_note_size(array, member, entry->size, 0);
    job_accept(job);
    if (cover_begin(job) || cover_run(job, member, given_up) || shape_stop(job, member))
        return -1;
    let_data_go(job, member);

    struct label *next = label_copy(array->label);
    struct entry *retired = &next->entries[member->index];

    *retired = (struct entry){.flags = ENTRY_RETIRED};
    memcpy(retired->path, entry->path, sizeof retired->path);
    return shape_switch(job, next);
}

static int check_parity(struct job *job, const struct member *member)
{
    const struct array *array = job->array;

    if (array->m == 1)
        return job_fail(job, "%s is the only parity of %s; destroy the array instead", member->name,
                        job->name);
    if (member->index + 1 < array->columns)
        return job_fail(job,
                        "only the last parity, %s, can retire; to free the disk of %s, replace it",
                        array->members[array->columns - 1].name, member->name);
    return shape_check_start(job, member);
}

/* With its labels it could be taken for the array, if the others were away. */
static void erase(struct job *job, const struct member *member, struct disk *disk)
{
    int error = path_lock(disk) ?: labels_erase(job->array, disk);

    if (error)
        job_warn(job, "the labels of %s (%s) cannot be erased: %s", member->name, disk->path,
                 strerror(-error));
}

/* The records keep its slot, so nothing has to be written but the labels. */
static int retire_parity(struct job *job, const struct member *member)
{
    struct array *array = job->array;
    const struct mirror *mirror = mirror_of(array, member);

    if (check_parity(job, member))
        return -1;
    job_act(job, "take %s (%s) out, erase its labels, and survive one loss less", member->name,
            member->disk->path);
    if (job->request.dry_run)
        return 0;
    job_accept(job);
    label_outdate_copies(array);
    if (job_begin_writes(job, LABEL_JOB_NONE) || shape_stop(job, member))
        return -1;

    struct label *next = label_recast(array->label, array->k, array->m - 1);

    next->table_k = array->k;
    next->table_m = record_slots(array->label) - array->k;
    if (shape_switch(job, next))
        return -1;
    job_warn(job, "delete the keys of %s from the file, and reload; a grow would take it in again",
             member->name);
    if (member->labelled)
        erase(job, member, member->metadev);
    if (member->labelled && mirror && mirror->labelled)
        erase(job, member, mirror->disk);
    return 0;
}

int run_retire(struct job *job)
{
    const struct array *array = job->array;
    const struct member *leaving = NULL, *named = job_named_member(job);

    if (!array->layout->bare_data)
        return job_fail(
            job,
            "only a member of an inplace array can retire; a striped volume never gets shorter");
    FOR_EACH_BARE_DATA (array, member)
        leaving = entry_of(array, member)->flags & ENTRY_LEAVING ? member : leaving;
    if (job->switches && !leaving)
        return 0;
    if (job->unattended)
        return leaving ? retire_data(job, leaving) : 0;
    if (leaving && leaving != named)
        return job_refuse(job, ADVISE_FINISH_RETIRE, leaving, "another member is being retired");
    return is_bare_data(array, named) ? retire_data(job, named) : retire_parity(job, named);
}
