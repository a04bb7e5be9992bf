/* fail takes one member out of service, and destroy takes them all. */
#include "array/assemble.h"
#include "array/blank.h"
#include "array/labels.h"
#include "array/member.h"
#include "array/status.h"
#include "array/tally.h"
#include "job/job.h"

#include <strings.h>

/* Why the array cannot do without it, or NULL. */
static const char *why_needed(struct array *array, struct member *member)
{
    unsigned homes = 0;
    unsigned edited = 0;

    FOR_EACH_MEMBER (array, other) {
        homes += holds_records(array, other) && other->home != member->disk;
        edited += other->state == MEMBER_OK && other->trust == TRUST_CHANGED;
    }
    if (!homes)
        return "it holds the only checksums";
    if (member->state != MEMBER_OK)
        return NULL;
    if (member->trust == TRUST_CHANGED ||
        (is_data(array, member) && array->tally.unknown[member->column]))
        return "it differs from the last sync; run gpuraid sync first";

    struct tally *without = NEW(struct tally, 1);
    bool data_out = false;

    member->state = MEMBER_FAILED;
    tally_take(array, without);
    FOR_EACH_DATA (array, other)
        data_out |= other->state != MEMBER_OK;

    bool loses = members_out(array) + (data_out ? edited : 0) > array->m ||
                 tally_lost_bytes(array, without) > tally_lost_bytes(array, &array->tally);

    member->state = MEMBER_OK;
    tally_clear(without);
    free(without);
    return loses ? "parity could not make up for it; sync, repair or rebuild first, as gpuraid "
                   "status advises"
                 : NULL;
}

int run_fail(struct job *job)
{
    struct array *array = job->array;
    struct member *member = array->members;

    while (member < array->members + array->columns - 1 && !job->request.named[member->column])
        member++;

    const char *cause = why_needed(array, member);

    if (cause)
        return job_fail(job, "taking %s out would lose data: %s", member->name, cause);
    job_accept(job);
    if (assemble_begin_writes(array))
        return -1;

    struct entry *entry = entry_of(array, member);

    /* A half-built data member must never pass for a whole one that was only taken out. */
    if (entry->state != ENTRY_REBUILDING || !is_data(array, member))
        entry->state = ENTRY_FAILED;
    if (member->home != member->disk)
        return 0;

    /* It hears of this too, and only then stops taking writes. */
    if (labels_commit(array))
        return -1;
    entry->flags &= ~ENTRY_HOLDS_RECORDS;
    member->active = false;
    return 0;
}

static int erase(struct job *job, const struct member *member, struct disk *disk)
{
    int result = disk_make_blank(job->array->env, disk);

    if (!result && disk != member->disk && disk->info.is_file)
        result = disk_remove(disk);
    if (!result)
        return 0;
    return job_fail(job, "cannot erase %s (%s): %s; run the command again once that is put right",
                    member->name, disk->path, strerror(-result));
}

int run_destroy(struct job *job)
{
    struct array *array = job->array;
    json_t *uuid = uuid_json(array->label);
    bool confirmed = strcasecmp(json_string_value(uuid), job->request.uuid) == 0;

    json_decref(uuid);
    if (!confirmed)
        return job_fail(job, "%s is not the UUID of array %s; gpuraid status shows it",
                        job->request.uuid, job->name);
    job_accept(job);
    FOR_COLUMNS (array, member, array->first_home, array->paths) {
        if (member->disk != member->home && member->identified && member->disk->writable &&
            erase(job, member, member->disk))
            return -1;
        if (!member->labelled && !member->spare && !(member->identified && is_striped(array)))
            job_warn(job, "%s (%s) was left as it is: %s", member->name, member->home->path,
                     member->detail);
        else if (erase(job, member, member->home))
            return -1;
    }
    array->known = false;
    array->reported = (struct reported){0};
    return 0;
}
