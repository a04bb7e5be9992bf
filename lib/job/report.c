#include "job/report.h"

#include "array/status.h"
#include "array/tally.h"
#include "base/text.h"

#include <inttypes.h>

const char *job_word(enum job_kind kind)
{
    static const char *const words[] = {
        [JOB_NONE] = "none",       [JOB_SYNC] = "sync",       [JOB_SCRUB] = "scrub",
        [JOB_REBUILD] = "rebuild", [JOB_DIFF] = "diff",       [JOB_CREATE] = "create",
        [JOB_FAIL] = "fail",       [JOB_DESTROY] = "destroy",
    };

    return words[kind];
}

static uint64_t total(const uint64_t *by_column)
{
    uint64_t sum = 0;

    for (unsigned c = 0; c < MAX_COLUMNS; c++)
        sum += by_column[c];
    return sum;
}

static json_t *members_json(const struct job *job)
{
    const struct counts *counts = &job->counts;
    json_t *list = json_array();

    FOR_EACH_MEMBER (job->array, member) {
        unsigned c = member->column;

        if (counts->changed[c] || counts->damaged[c] || counts->unknown[c] || counts->repaired[c])
            json_array_append_new(list,
                                  json_pack("{ss sI sI sI sI}", "name", member->name,
                                            "changed_blocks", (json_int_t)counts->changed[c],
                                            "damaged_blocks", (json_int_t)counts->damaged[c],
                                            "unknown_blocks", (json_int_t)counts->unknown[c],
                                            "repaired_blocks", (json_int_t)counts->repaired[c]));
    }
    return list;
}

/* Returns whether anything is lost. */
static bool gather_lost(struct job *job)
{
    bool any = false;

    for (unsigned c = 0; c < job->array->k; c++) {
        const struct ranges *recorded = &job->array->tally.lost[c];

        for (unsigned i = 0; i < recorded->count; i++)
            ranges_add(&job->lost[c], recorded->items[i].start, recorded->items[i].end);
        any |= job->lost[c].count > 0;
    }
    return any;
}

static enum outcome judge(const struct job *job, const struct ending *ending, bool lost)
{
    const struct counts *counts = &job->counts;
    enum job_kind kind = job->request.kind;
    enum outcome outcome = job->array->outcome;

    if (job->failed)
        return job->error.outcome;
    if (kind == JOB_CREATE || kind == JOB_FAIL || kind == JOB_DESTROY)
        return OUTCOME_OK;
    if (lost)
        return OUTCOME_LOST;
    if (ending->dropped || (kind == JOB_DIFF && total(counts->damaged) + total(counts->unknown)))
        outcome = outcome_gravest(outcome, OUTCOME_DEGRADED);
    if (kind == JOB_DIFF || kind == JOB_SCRUB)
        return outcome_gravest(outcome, total(counts->changed) ? OUTCOME_UNSYNCED : OUTCOME_OK);
    return outcome == OUTCOME_UNSYNCED ? OUTCOME_OK : outcome;
}

/* A diff records nothing, so the array's own advice does not know what it found. */
static json_t *advice_json(const struct job *job)
{
    const struct array *array = job->array;

    if (job->failed || job->request.dry_run || job->request.kind == JOB_DESTROY)
        return json_null();
    FOR_EACH_DATA (array, member) {
        if (job->request.kind != JOB_DIFF)
            break;
        if (job->counts.unknown[member->column])
            return json_sprintf(UNKNOWN_ADVICE(job->name, member->name));
        if (job->counts.damaged[member->column])
            return json_sprintf("run gpuraid scrub %s --repair", job->name);
    }
    return json_deep_copy(json_object_get(array->snapshot, "advice"));
}

static void raise_events(const struct job *job, const struct ending *ending)
{
    struct array *array = job->array;
    enum job_kind kind = job->request.kind;
    int culprit = array_column(array, job->culprit);

    FOR_EACH_MEMBER (array, member)
        if (job->counts.damaged[member->column])
            array_event(array, EVENT_DAMAGE, member,
                        "%s has %" PRIu64 " damaged blocks, of which %" PRIu64 " are repaired",
                        member->name, job->counts.damaged[member->column],
                        job->counts.repaired[member->column]);
    if (kind == JOB_SYNC && job->failed && !job->in_label && !job_must_stop(job))
        array_event(array, EVENT_SYNC_REFUSED, culprit < 0 ? NULL : &array->members[culprit],
                    "sync refused: %s", job->error.text);
    else if (job->failed && (ending->wrote || job->unattended))
        array_event(array, EVENT_JOB_FINISHED, NULL, "%s did not finish: %s", job_word(kind),
                    job->error.text);
    else if (job->in_label)
        array_event(array, EVENT_JOB_FINISHED, NULL, "%s finished with exit status %d",
                    job_word(kind), job->outcome);
}

void report_ending(struct job *job, const struct ending *ending)
{
    const struct array *array = job->array;
    uint64_t unsynced = array->tally.unsynced_rows * array->spec.block_size * array->k;

    job->outcome = judge(job, ending, gather_lost(job));
    if (job->outcome == OUTCOME_FAILED)
        job_fail(job, "%s", json_string_value(json_object_get(array->snapshot, "advice")));
    job->report = json_pack(
        "{so ss so sf sI sI sI sI sI sI so so sO so}", "array", text_json(job->name), "job",
        job_word(job->request.kind), "uuid", uuid_json(array->label), "seconds",
        (double)(loop_now(job->loop) - job->started) / SECOND, "read_bytes",
        (json_int_t)job->read_bytes, "written_bytes", (json_int_t)job->written_bytes,
        "resumed_bytes", (json_int_t)job->resumed_bytes, "unsynced_bytes", (json_int_t)unsynced,
        "damaged_blocks", (json_int_t)total(job->counts.damaged), "repaired_blocks",
        (json_int_t)total(job->counts.repaired), "members", members_json(job), "lost",
        lost_json(array, job->lost), "warnings", job->warnings, "advice", advice_json(job));
    if (json_array_size(job->actions))
        json_object_set(job->report, "actions", job->actions);
    if (job->failed)
        json_object_set_new(job->report, "error", text_json(job->error.text));
    raise_events(job, ending);
}

static json_t *progress_json(const struct job *job, const char *kind_key)
{
    return json_pack("{ss ss sI sI}", kind_key, job_word(job->request.kind), "state",
                     job->paused ? "paused" : "running", "done_bytes", (json_int_t)job->done_bytes,
                     "total_bytes", (json_int_t)job->total_bytes);
}

json_t *job_report(const struct job *job, enum outcome *outcome)
{
    *outcome = job->array ? OUTCOME_OK : job->outcome;
    if (!job->array)
        return json_deep_copy(job->report);

    json_t *report = progress_json(job, "job");

    json_object_set_new(report, "array", text_json(job->name));
    return report;
}

json_t *array_progress(const struct array *array)
{
    return array->job ? progress_json(array->job, "kind") : json_null();
}
