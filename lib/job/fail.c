/* fail: takes a member of a direct array out of service, unless that would lose data. */
#include "array/assemble.h"
#include "array/labels.h"
#include "array/member.h"
#include "array/tally.h"
#include "job/survey.h"
#include "job/writers.h"

/* Why the array cannot do without it, or NULL. */
static const char *why_needed(struct array *array, struct member *member)
{
    unsigned edited = 0;

    FOR_EACH_MEMBER (array, other)
        edited += other->state == MEMBER_OK && other->trust == TRUST_CHANGED;
    if (!homes_count(array, member->disk))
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

/* Only reading tells whether a block device has been edited. That takes long, so it is done only if
 * the answer could matter, and never to a device that is to be taken out: it may be dying. */
static int find_edits(struct job *job, const struct member *leaving)
{
    struct array *array = job->array;
    struct survey survey = {0};
    unsigned at_risk = members_out(array) + 1;

    if (array->volume || array->label->live || leaving->state != MEMBER_OK)
        return 0;
    writers_find_all(array);
    FOR_EACH_DATA (array, member)
        at_risk += member != leaving && member->state == MEMBER_OK && member->trust != TRUST_CLEAN;
    FOR_EACH_DATA (array, member)
        survey.pass.reads[member->column] =
            member->state == MEMBER_OK && member->trust == TRUST_UNKNOWN &&
            (member == leaving ? member->disk->info.is_file : at_risk > array->m);
    if (is_data(array, leaving) && !leaving->disk->info.is_file)
        job_warn(job,
                 "any edits to %s since the last sync are on that disk alone; keep it until you "
                 "have checked its replacement",
                 leaving->name);
    if (!memchr(survey.pass.reads, true, array->k))
        return 0;

    int result = (array->logged && assemble_begin_writes(array)) || survey_run(&survey, job);

    FOR_EACH_DATA (array, member)
        if (survey.counts.unknown[member->column])
            member->trust = TRUST_CHANGED;
    survey_free(&survey);
    return result;
}

int run_fail(struct job *job)
{
    struct array *array = job->array;
    struct member *member = job_named_member(job);
    const char *cause = why_needed(array, member);

    if (!cause) {
        job_accept(job);
        if (find_edits(job, member))
            return -1;
        cause = why_needed(array, member);
    }
    if (cause)
        return job_fail(job, "taking %s out would lose data: %s", member->name, cause);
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
