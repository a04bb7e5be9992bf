#include "job/report.h"

#include "array/condition.h"
#include "array/events.h"
#include "array/member.h"
#include "array/protection_text.h"
#include "array/status.h"
#include "array/tally.h"
#include "base/log.h"
#include "base/text.h"

#include <inttypes.h>

const char *job_word(enum job_kind kind)
{
    static const char *const words[] = {
        [JOB_NONE] = "none",         [JOB_SYNC] = "sync",       [JOB_SCRUB] = "scrub",
        [JOB_REBUILD] = "rebuild",   [JOB_DIFF] = "diff",       [JOB_CREATE] = "create",
        [JOB_FAIL] = "fail",         [JOB_DESTROY] = "destroy", [JOB_ADD_SPARE] = "add-spare",
        [JOB_PUT_BACK] = "put-back", [JOB_RELEASE] = "release",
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
    if (kind == JOB_CREATE || kind == JOB_FAIL || kind == JOB_DESTROY || kind == JOB_ADD_SPARE ||
        kind == JOB_PUT_BACK || kind == JOB_RELEASE)
        return OUTCOME_OK;
    if (lost)
        return OUTCOME_LOST;
    if (ending->dropped || (kind == JOB_DIFF && total(counts->damaged) + total(counts->unknown)))
        outcome = outcome_gravest(outcome, OUTCOME_DEGRADED);
    if (kind == JOB_DIFF || kind == JOB_SCRUB)
        return outcome_gravest(outcome, total(counts->changed) ? OUTCOME_UNSYNCED : OUTCOME_OK);
    FOR_EACH_DATA (job->array, member)
        if (kind == JOB_SYNC && job->array->label && is_uncovered(job->array, member))
            return outcome_gravest(outcome, job->array->status_outcome);
    return outcome == OUTCOME_UNSYNCED ? OUTCOME_OK : outcome;
}

/* A diff records nothing, so the array's own advice does not know what it found. */
static json_t *advice_json(const struct job *job)
{
    const struct array *array = job->array;

    if (job->failed || job->request.dry_run || job->request.kind == JOB_DESTROY)
        return json_null();
    FOR_EACH_DATA (array, member) {
        if (job->request.kind == JOB_PUT_BACK && job->request.named[member->column])
            return json_sprintf("run gpuraid sync %s --changed %s", job->name, member->name);
        if (job->request.kind == JOB_SCRUB && array->read_only &&
            job->counts.damaged[member->column] + job->counts.unknown[member->column] >
                job->counts.repaired[member->column])
            return json_sprintf("parity is read-only, so status will not show that %s differs; "
                                "make parity writable, and run gpuraid scrub %s again",
                                member->name, job->name);
        if (job->request.kind != JOB_DIFF)
            break;
        if (job->counts.unknown[member->column])
            return json_sprintf(UNKNOWN_ADVICE(job->name, member->name));
        if (job->counts.damaged[member->column])
            return json_sprintf("run gpuraid scrub %s --repair", job->name);
    }
    return json_deep_copy(json_object_get(array->snapshot, "advice"));
}

static json_t *notes_json(const struct job *job)
{
    enum job_kind kind = job->request.kind;

    if (job->failed || (kind != JOB_CREATE && kind != JOB_SYNC && kind != JOB_REBUILD))
        return json_array();
    return kind == JOB_CREATE ? protection_forecast(job->array) : protection_notes(job->array);
}

static bool is_refused_sync(const struct job *job)
{
    return job->request.kind == JOB_SYNC && job->failed && !job->in_label && !job_must_stop(job) &&
           !job->put_off;
}

/* A refusal changes no byte, so only this process can remember it. */
void report_refusal(const struct job *job)
{
    struct array *array = job->array;
    enum job_kind kind = job->request.kind;
    bool settled = kind == JOB_SYNC ? job->in_label
                                    : !job->failed && !job->request.dry_run &&
                                          (kind == JOB_REBUILD || kind == JOB_CREATE);

    if (is_refused_sync(job) && job->error.outcome == OUTCOME_FAILED && array->label &&
        !array->label->live && !array->halted && !members_out(array))
        array->refusal = job->error;
    else if (settled)
        array->refusal.text[0] = '\0';
}

static void note_history(const struct job *job)
{
    struct array *array = job->array;
    enum job_kind kind = job->request.kind;
    enum job_result result = !job->failed                         ? RESULT_FINISHED
                             : job_must_stop(job) || job->put_off ? RESULT_CANCELLED
                                                                  : RESULT_FAILED;

    if (job->request.dry_run)
        return;
    if (kind == JOB_CREATE && !job->failed)
        array->history[JOB_SYNC].timetable = array->history[JOB_SCRUB].timetable =
            (struct timetable){0};
    array->history[kind].results[result]++;
    /* The date of the last sync has not moved, but another at once would only read it all again. */
    timetable_note_end(&array->history[kind].timetable,
                       job->left_differences && !job->failed ? RESULT_CANCELLED : result,
                       loop_now(job->loop));
    array->history[kind].failure_told &= result == RESULT_FAILED;

    /* Nothing calls for another rebuild, so no success would ever end the count. */
    if (kind == JOB_REBUILD && !members_out(array))
        array->history[kind].timetable.failures = 0;
}

static void count_blocks(const struct job *job)
{
    enum job_kind kind = job->request.kind;

    FOR_EACH_MEMBER (job->array, member) {
        struct block_counters *blocks = &job->array->blocks[member->path];
        uint64_t repaired = job->counts.repaired[member->column];

        blocks->damaged += job->counts.damaged[member->column];
        *(kind == JOB_REBUILD ? &blocks->rebuilt : &blocks->repaired) += repaired;
    }
}

/* Whoever started a job may be long gone once it has passed its checks. A volume tries a rebuild
 * again every few seconds, and one notice of that is enough. */
static void tell_of_failure(const struct job *job, const struct ending *ending)
{
    struct array *array = job->array;
    enum job_kind kind = job->request.kind;
    bool *told = &array->history[kind].failure_told;
    bool may_repeat = job->unattended && kind == JOB_REBUILD && !job_must_stop(job);

    if (may_repeat && *told) {
        log_line(LOG_INFO, "%s: rebuild did not finish: %s", array->spec.name, job->error.text);
        return;
    }
    *told |= may_repeat;
    if (!job_must_stop(job) && (job->unattended || job->accepted))
        array_event(array, EVENT_JOB_FAILED, NULL, "the %s%s has failed: %s",
                    job->scheduled    ? "scheduled "
                    : job->unattended ? "unattended "
                                      : "",
                    job_word(kind), job->error.text);
    if (ending->wrote || job->unattended)
        array_event(array, EVENT_JOB_FINISHED, NULL, "%s did not finish: %s", job_word(kind),
                    job->error.text);
}

/* The records do not hold what is lost only for as long as a member stays away. */
static void tell_of_unrecorded_loss(const struct job *job)
{
    struct array *array = job->array;
    uint64_t bytes = 0;

    for (unsigned c = 0; c < array->k; c++)
        bytes += ranges_bytes(&job->lost[c]);
    if (job->in_label && bytes > tally_lost_bytes(array, &array->tally))
        array_event(array, EVENT_DATA_LOST, NULL,
                    "%" PRIu64 " bytes cannot be restored unless a member returns; gpuraid scrub "
                    "%s lists them",
                    bytes, job->name);
}

static void raise_events(const struct job *job, const struct ending *ending)
{
    struct array *array = job->array;
    enum job_kind kind = job->request.kind;
    int culprit = array_path_of(array, job->culprit);

    FOR_EACH_MEMBER (array, member)
        if (job->counts.damaged[member->column])
            array_event(array, EVENT_DAMAGE, member,
                        "%s has %" PRIu64 " damaged blocks, of which %" PRIu64 " are repaired",
                        member->name, job->counts.damaged[member->column],
                        job->counts.repaired[member->column]);
    /* On a block device, all rot is of this kind. */
    FOR_EACH_DATA (array, member)
        if (job->in_label && job->counts.unknown[member->column] &&
            array->tally.unknown[member->column])
            array_event(array, EVENT_DAMAGE, member,
                        "%s has %" PRIu64 " blocks that differ, by an edit or by damage; gpuraid "
                        "status says what to do",
                        member->name, array->tally.unknown[member->column]);
    tell_of_unrecorded_loss(job);
    if (!job->failed && !array->closing)
        events_raise_exposures(array);
    if (is_refused_sync(job))
        array_event(array, EVENT_SYNC_REFUSED, culprit < 0 ? NULL : &array->members[culprit],
                    "sync refused: %s", job->error.text);
    else if (job->failed && job->put_off)
        log_line(LOG_NOTICE, "%s: the sync is put off: %s", array->spec.name, job->error.text);
    else if (job->failed)
        tell_of_failure(job, ending);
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
    note_history(job);
    count_blocks(job);
    job->report = json_pack(
        "{so ss so sf sI sI sI sI sI sI so so sO so}", "array", text_json(job->array_name), "job",
        job_word(job->request.kind), "uuid", uuid_json(array->label), "seconds",
        (double)(loop_now(job->loop) - job->started) / SECOND, "read_bytes",
        (json_int_t)job->read_bytes, "written_bytes", (json_int_t)job->written_bytes,
        "resumed_bytes", (json_int_t)job->resumed_bytes, "unsynced_bytes", (json_int_t)unsynced,
        "damaged_blocks", (json_int_t)total(job->counts.damaged), "repaired_blocks",
        (json_int_t)total(job->counts.repaired), "members", members_json(job), "lost",
        lost_json(array, job->lost), "warnings", job->warnings, "advice", advice_json(job));
    json_object_set_new(job->report, "notes", notes_json(job));
    json_object_set_new(job->report, "saved", saved_lately(array));
    if (json_array_size(job->actions))
        json_object_set(job->report, "actions", job->actions);
    if (job->trace)
        json_object_set_new(job->report, "trace", trace_json(job->trace));
    if (job->failed)
        json_object_set_new(job->report, "error", text_json(job->error.text));
    raise_events(job, ending);
}

/* The rate is the mean over this run, less its pauses. */
static json_t *progress_json(const struct job *job, const char *kind_key)
{
    int64_t until = job->paused ? job->paused_at : loop_now(job->loop);
    double seconds = (double)(until - job->started - job->paused_for) / SECOND;
    double rate = seconds > 0 ? (double)(job->done_bytes - job->resumed_bytes) / seconds : 0;
    uint64_t left = job->total_bytes - MIN(job->done_bytes, job->total_bytes);

    return json_pack("{ss ss sI sI sb sI so}", kind_key, job_word(job->request.kind), "state",
                     job->paused ? "paused" : "running", "done_bytes", (json_int_t)job->done_bytes,
                     "total_bytes", (json_int_t)job->total_bytes, "scheduled", job->scheduled,
                     "rate", (json_int_t)rate, "seconds_left",
                     rate >= 1 ? json_integer((json_int_t)((double)left / rate)) : json_null());
}

json_t *job_report(const struct job *job, enum outcome *outcome)
{
    *outcome = job->array ? OUTCOME_OK : job->outcome;
    if (!job->array)
        return json_deep_copy(job->report);

    json_t *report = progress_json(job, "job");

    json_object_set_new(report, "array", text_json(job->array_name));
    return report;
}

json_t *array_progress(const struct array *array)
{
    return array->job ? progress_json(array->job, "kind") : json_null();
}
