#include "daemon/report/advice_words.h"
#include "daemon/report/array_json.h"
#include "daemon/report/trace_json.h"
#include "daemon/text/text.h"
#include "job/job.h"
#include "supervisor/status.h"

#include <limits.h>
#include <strings.h>

static json_t *describe_progress(struct job_progress job, const char *kind_key)
{
    uint64_t left = job.total_bytes - MIN(job.done_bytes, job.total_bytes);

    return json_pack("{ss ss sI sI sb sI so}", kind_key, job_word(job.kind), "state",
                     job.paused ? "paused" : "running", "done_bytes", (json_int_t)job.done_bytes,
                     "total_bytes", (json_int_t)job.total_bytes, "scheduled", job.scheduled, "rate",
                     (json_int_t)job.rate, "seconds_left",
                     job.rate >= 1 ? json_integer((json_int_t)((double)left / job.rate))
                                   : json_null());
}

json_t *progress_json(struct supervisor *supervisor)
{
    struct job_progress job = supervisor_status(supervisor)->job;

    return job.kind ? describe_progress(job, "kind") : json_null();
}

json_t *saved_json(const struct saved_list *list, const char *folder, const char *only)
{
    json_t *sets = json_array();

    for (size_t n = 0; n < list->count; n++) {
        const struct saved_set *set = &list->sets[n];
        char path[PATH_MAX + SAVED_ID_BYTES];

        snprintf(path, sizeof path, "%s/%s", folder, set->id);
        if (!only || !strcasecmp(set->array, only))
            json_array_append_new(sets, json_pack("{so so so sI sI so}", "id", text_json(set->id),
                                                  "array", text_json(set->array), "member",
                                                  text_json(set->member), "time",
                                                  (json_int_t)set->time, "bytes",
                                                  (json_int_t)set->bytes, "path", text_json(path)));
    }
    return sets;
}

static json_int_t total(const uint64_t *by_column)
{
    uint64_t sum = 0;

    for (unsigned c = 0; c < MAX_COLUMNS; c++)
        sum += by_column[c];
    return (json_int_t)sum;
}

static json_t *members_json(const struct job *job)
{
    const struct counts *counts = &job->counts;
    json_t *list = json_array();

    for (unsigned c = 0; c < job->report.columns; c++)
        if (counts->changed[c] || counts->damaged[c] || counts->unknown[c] || counts->repaired[c])
            json_array_append_new(list,
                                  json_pack("{ss sI sI sI sI}", "name", job->report.names[c],
                                            "changed_blocks", (json_int_t)counts->changed[c],
                                            "damaged_blocks", (json_int_t)counts->damaged[c],
                                            "unknown_blocks", (json_int_t)counts->unknown[c],
                                            "repaired_blocks", (json_int_t)counts->repaired[c]));
    return list;
}

static json_t *notes_json(const struct job *job)
{
    enum job_kind kind = job->request.kind;

    if (job->failed || (kind != JOB_CREATE && kind != JOB_SYNC && kind != JOB_REBUILD))
        return json_array();
    return (kind == JOB_CREATE ? protection_forecast : protection_notes)(&job->report.protection,
                                                                         job->name);
}

static json_t *report_json(const struct job *job)
{
    const struct job_report *report = &job->report;
    json_t *warnings = json_array(), *actions = json_array();

    for (unsigned n = 0; n < job->warning_count; n++)
        json_array_append_new(warnings, error_json(&job->warnings[n]));
    for (unsigned n = 0; n < job->action_count; n++)
        json_array_append_new(actions, text_json(job->actions[n].text));

    json_t *json = json_pack(
        "{so ss so sf sI sI sI sI sI sI so so so so so so}", "array", text_json(job->name), "job",
        job_word(job->request.kind), "uuid", uuid_json(report->has_uuid ? report->uuid : NULL),
        "seconds", (double)report->time / SECOND, "read_bytes", (json_int_t)job->read_bytes,
        "written_bytes", (json_int_t)job->written_bytes, "resumed_bytes",
        (json_int_t)job->resumed_bytes, "unsynced_bytes", (json_int_t)report->unsynced_bytes,
        "damaged_blocks", total(job->counts.damaged), "repaired_blocks",
        total(job->counts.repaired), "members", members_json(job), "lost",
        ranges_json(&report->lost), "warnings", warnings, "advice", error_json(&report->advice),
        "notes", notes_json(job), "saved", saved_json(&report->saved, report->saved_folder, NULL));

    if (job->action_count)
        json_object_set(json, "actions", actions);
    json_decref(actions);
    if (job->trace)
        json_object_set_new(json, "trace", trace_json(job->trace));
    if (job->failed)
        json_object_set_new(json, "error", error_json(&job->error));
    return json;
}

json_t *job_json(const struct job *job, enum outcome *outcome)
{
    *outcome = job->array ? OUTCOME_OK : job->report.outcome;
    if (!job->array)
        return report_json(job);

    json_t *json = describe_progress(job_progress(job), "job");

    json_object_set_new(json, "array", text_json(job->name));
    return json;
}
