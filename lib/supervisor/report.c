/* The end of a job: its report, its events, and what the array remembers of it. */
#include "membership/counters.h"
#include "membership/member.h"
#include "policy/condition.h"
#include "supervisor/private.h"

#include <inttypes.h>

static uint64_t total(const uint64_t *by_column)
{
    uint64_t sum = 0;

    for (unsigned c = 0; c < MAX_COLUMNS; c++)
        sum += by_column[c];
    return sum;
}

/* Returns whether anything is lost. */
static bool gather_lost(struct job *job)
{
    bool any = false;

    for (unsigned c = 0; c < job->array->k; c++) {
        const struct ranges *recorded = &tally_of(job->array)->lost[c];

        for (unsigned i = 0; i < recorded->count; i++)
            ranges_add(&job->lost[c], recorded->items[i].start, recorded->items[i].end);
        any |= job->lost[c].count > 0;
    }
    return any;
}

static enum outcome judge(struct supervisor *supervisor, const struct ending *ending, bool lost)
{
    const struct job *job = supervisor->job;
    const struct counts *counts = &job->counts;
    enum job_kind kind = job->request.kind;
    enum outcome outcome = supervisor->status.verdict.confirmed;

    if (job->failed)
        return job->error.outcome;
    if (kind == JOB_CREATE || kind == JOB_FAIL || kind == JOB_DESTROY || kind == JOB_ADD_SPARE ||
        kind == JOB_PUT_BACK || kind == JOB_RELEASE || job->request.dry_run)
        return OUTCOME_OK;
    if (lost)
        return OUTCOME_LOST;
    if (ending->dropped || (kind == JOB_DIFF && total(counts->damaged) + total(counts->unknown)))
        outcome = outcome_gravest(outcome, OUTCOME_DEGRADED);
    if (kind == JOB_DIFF || kind == JOB_SCRUB)
        return outcome_gravest(outcome, total(counts->changed) ? OUTCOME_UNSYNCED : OUTCOME_OK);
    FOR_EACH_BARE_DATA (job->array, member)
        if (kind == JOB_SYNC && job->array->label && is_uncovered(job->array, member))
            return outcome_gravest(outcome, supervisor->status.verdict.advice.outcome);
    return outcome == OUTCOME_UNSYNCED ? OUTCOME_OK : outcome;
}

static bool is_refused_sync(const struct job *job)
{
    return job->request.kind == JOB_SYNC && job->failed && !job->in_label && !job_must_stop(job) &&
           !job->put_off;
}

/* A refusal changes no byte, so only this process can remember it. */
void report_refusal(struct supervisor *supervisor)
{
    const struct job *job = supervisor->job;
    struct array *array = job->array;
    enum job_kind kind = job->request.kind;
    bool settled = kind == JOB_SYNC ? job->in_label
                                    : !job->failed && !job->request.dry_run &&
                                          (kind == JOB_REBUILD || kind == JOB_CREATE || job->moves);

    if (is_refused_sync(job) && job->error.outcome == OUTCOME_FAILED && array->label &&
        !array->label->live && !array->view->suspended && !members_out(array))
        supervisor->refusal = job->error;
    else if (settled)
        supervisor->refusal.outcome = OUTCOME_OK;
}

static void note_history(struct supervisor *supervisor)
{
    const struct job *job = supervisor->job;
    struct array *array = job->array;
    enum job_kind kind = job->request.kind;
    enum job_result result = !job->failed                         ? RESULT_FINISHED
                             : job_must_stop(job) || job->put_off ? RESULT_CANCELLED
                                                                  : RESULT_FAILED;

    if (job->request.dry_run)
        return;
    if (kind == JOB_CREATE && !job->failed)
        supervisor->status.history[JOB_SYNC].timetable =
            supervisor->status.history[JOB_SCRUB].timetable = (struct timetable){0};
    supervisor->status.history[kind].results[result]++;
    /* The date of the last sync has not moved, but another at once would only read it all again. */
    timetable_note_end(&supervisor->status.history[kind].timetable,
                       job->left_differences && !job->failed ? RESULT_CANCELLED : result,
                       loop_now(job->loop));
    supervisor->status.history[kind].failure_told &= result == RESULT_FAILED;

    /* Nothing calls for another rebuild, so no success would ever end the count. */
    if (kind == JOB_REBUILD && !members_out(array))
        supervisor->status.history[kind].timetable.failures = 0;
}

static void count_blocks(const struct job *job)
{
    enum job_kind kind = job->request.kind;

    FOR_EACH_MEMBER (job->array, member) {
        struct block_counters *blocks = &job->array->counters->blocks[member->path];
        uint64_t repaired = job->counts.repaired[member->index];

        blocks->damaged += job->counts.damaged[member->index];
        *(kind == JOB_REBUILD || job->moves ? &blocks->rebuilt : &blocks->repaired) += repaired;
    }
}

/* Whoever started a job may be long gone once it has passed its checks. A volume tries a rebuild
 * again every few seconds, and one notice of that is enough. */
static void tell_of_failure(struct supervisor *supervisor, const struct ending *ending)
{
    const struct job *job = supervisor->job;
    struct array *array = job->array;
    enum job_kind kind = job->request.kind;
    bool *told = &supervisor->status.history[kind].failure_told;
    bool may_repeat = job->unattended && kind == JOB_REBUILD && !job_must_stop(job);

    if (may_repeat && *told) {
        array_event_with(array, EVENT_NOTICE, NULL, job->error.advice, "rebuild did not finish: %s",
                         job->error.text);
        return;
    }
    *told |= may_repeat;
    if (!job_must_stop(job) && (job->unattended || job->accepted))
        array_event_with(array, EVENT_JOB_FAILED, NULL, job->error.advice,
                         "the %s%s has failed: %s",
                         job->scheduled    ? "scheduled "
                         : job->unattended ? "unattended "
                                           : "",
                         job_word(kind), job->error.text);
    if (ending->wrote || job->unattended)
        array_event_with(array, EVENT_JOB_FINISHED, NULL, job->error.advice,
                         "%s did not finish: %s", job_word(kind), job->error.text);
}

/* The records do not hold what is lost only for as long as a member stays away. */
static void tell_of_unrecorded_loss(const struct job *job)
{
    struct array *array = job->array;
    uint64_t bytes = 0;

    for (unsigned c = 0; c < array->k; c++)
        bytes += ranges_bytes(&job->lost[c]);
    if (job->in_label && bytes > tally_lost_bytes(array, tally_of(array)))
        array_event_with(array, EVENT_DATA_LOST, NULL, advise(array, ADVISE_SCRUB_TO_LIST, NULL),
                         "%" PRIu64 " bytes cannot be restored unless a member returns", bytes);
}

static void raise_events(struct supervisor *supervisor, const struct ending *ending)
{
    const struct job *job = supervisor->job;
    struct array *array = job->array;
    enum job_kind kind = job->request.kind;
    int culprit = array_path_of(array, job->culprit);

    FOR_EACH_MEMBER (array, member)
        if (job->counts.damaged[member->index])
            array_event(array, EVENT_DAMAGE, member,
                        "%s has %" PRIu64 " damaged %s, of which %" PRIu64 " %s repaired",
                        member->name, job->counts.damaged[member->index],
                        plural(job->counts.damaged[member->index], "block", "blocks"),
                        job->counts.repaired[member->index],
                        plural(job->counts.repaired[member->index], "is", "are"));
    /* On a block device, all rot is of this kind. */
    FOR_EACH_BARE_DATA (array, member)
        if (job->in_label && job->counts.unknown[member->index] &&
            tally_of(array)->unknown[member->index])
            array_event_with(array, EVENT_DAMAGE, member, advise(array, ADVISE_SEE_STATUS, NULL),
                             "%s has %" PRIu64 " %s, by an edit or by damage", member->name,
                             tally_of(array)->unknown[member->index],
                             plural(tally_of(array)->unknown[member->index], "block that differs",
                                    "blocks that differ"));
    tell_of_unrecorded_loss(job);
    if (!job->failed && !supervisor->closing)
        events_raise_exposures(supervisor);
    if (is_refused_sync(job))
        array_event_with(array, EVENT_SYNC_REFUSED, culprit < 0 ? NULL : &array->members[culprit],
                         job->error.advice, "sync refused: %s", job->error.text);
    else if (job->failed && job->put_off)
        array_event_with(array, EVENT_NOTICE, NULL, job->error.advice, "the sync is put off: %s",
                         job->error.text);
    else if (job->failed)
        tell_of_failure(supervisor, ending);
    else if (job->in_label)
        array_event(array, EVENT_JOB_FINISHED, NULL, "%s finished with exit status %d",
                    job_word(kind), job->report.outcome);
}

/* A diff records nothing, and nor does a scrub of read-only parity, so the status does not know
 * what they found. */
static enum advice_kind own_advice(const struct job *job, const struct member *member)
{
    const struct counts *counts = &job->counts;
    enum job_kind kind = job->request.kind;
    unsigned c = member->index;

    if (kind == JOB_PUT_BACK && job->request.named[c])
        return ADVISE_SYNC_CHANGED;
    if (kind == JOB_SCRUB && job->array->view->read_only &&
        counts->damaged[c] + counts->unknown[c] > counts->repaired[c])
        return ADVISE_SCRUB_ONCE_WRITABLE;
    if (kind == JOB_DIFF && (counts->unknown[c] || counts->damaged[c]))
        return counts->unknown[c] ? ADVISE_KEEP_OR_REPAIR : ADVISE_REPAIR;
    return ADVISE_NOTHING;
}

static void choose_advice(const struct supervisor *supervisor, struct error *advice)
{
    const struct job *job = supervisor->job;

    if (job->failed || job->request.dry_run || job->request.kind == JOB_DESTROY)
        return;
    FOR_EACH_BARE_DATA (job->array, member)
        if (own_advice(job, member)) {
            advice->advice = advise(job->array, own_advice(job, member), member);
            return;
        }
    /* What waits is the member that has just retired, until its key is deleted. */
    if (job->request.kind != JOB_RETIRE ||
        supervisor->status.verdict.advice.advice.kind != ADVISE_GROW)
        *advice = supervisor->status.verdict.advice;
}

static void list_saved(const struct array *array, struct job_report *report)
{
    report->saved.sets = NEW(struct saved_set, array->k);
    report->saved_folder = array->env->saver ? array->env->saver->folder : NULL;
    for (unsigned c = 0; c < array->k; c++)
        if (array->saved->sets[c].bytes)
            report->saved.sets[report->saved.count++] = array->saved->sets[c];
}

static uint64_t unsynced_bytes(const struct array *array)
{
    uint64_t bytes = tally_of(array)->unsynced_bytes;

    FOR_EACH_BARE_DATA (array, member)
        bytes += array->label ? added_bytes(array, member) : 0;
    return bytes;
}

void report_ending(struct supervisor *supervisor, const struct ending *ending)
{
    const struct array *array = supervisor->array;
    struct job *job = supervisor->job;
    struct job_report *report = &job->report;

    report->outcome = judge(supervisor, ending, gather_lost(job));
    if (report->outcome == OUTCOME_FAILED)
        job_fail_as_status(supervisor, "");
    note_history(supervisor);
    count_blocks(job);
    report->time = loop_now(job->loop) - job->started;
    report->unsynced_bytes = unsynced_bytes(array);
    report->has_uuid = array->label;
    if (array->label)
        memcpy(report->uuid, array->label->uuid, UUID_BYTES);
    FOR_EACH_MEMBER (array, member)
        memcpy(report->names[report->columns++], member->name, sizeof member->name);
    report->lost = tally_list(array, job->lost);
    list_saved(array, report);
    protection_describe(array, &report->protection);
    choose_advice(supervisor, &report->advice);
    raise_events(supervisor, ending);
}

struct job_progress job_progress(const struct job *job)
{
    if (!job)
        return (struct job_progress){.kind = JOB_NONE};

    int64_t until = job->paused ? job->paused_at : loop_now(job->loop);
    double seconds = (double)(until - job->started - job->paused_for) / SECOND;

    return (struct job_progress){
        job->request.kind,
        job->paused,
        job->scheduled,
        job->done_bytes,
        job->total_bytes,
        seconds > 0 ? (double)(job->done_bytes - job->resumed_bytes) / seconds : 0};
}
