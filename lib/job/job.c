#include "job/job.h"

#include "array/assemble.h"
#include "array/member.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

int job_fail_with(struct job *job, const struct error *error)
{
    if (!job->failed)
        job->error = *error;
    job->failed = true;
    return -1;
}

int job_fail(struct job *job, const char *format, ...)
{
    struct error error = {.outcome = OUTCOME_FAILED};
    va_list args;

    va_start(args, format);
    vsnprintf(error.text, sizeof error.text, format, args);
    va_end(args);
    return job_fail_with(job, &error);
}

void job_warn(struct job *job, const char *format, ...)
{
    char text[sizeof job->error.text];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    json_array_append_new(job->warnings, text_json(text));
}

void job_accept(struct job *job)
{
    job->accepted = true;
    loop_wake(&job->waiters);
}

struct member *job_named_member(const struct job *job)
{
    struct member *member = job->array->members;

    while (member < job->array->members + job->array->paths - 1 &&
           !job->request.named[member->path])
        member++;
    return member;
}

bool job_must_stop(const struct job *job)
{
    return job->cancelled || job->displaced || job->array->closing;
}

void job_set_paused(struct job *job, bool paused)
{
    int64_t now = loop_now(job->loop);

    if (job->paused)
        job->paused_for += now - job->paused_at;
    job->paused = paused;
    job->paused_at = now;
    loop_wake(&job->array->changed);
}

/* Past the boundary, only a volume keeps records: to a direct job those rows are unprotected. */
static void leave_live_state(struct array *array, enum label_job kind)
{
    struct label *label = array->label;

    if (kind == LABEL_JOB_SYNC || kind == LABEL_JOB_REBUILD)
        label->edition = loop_random(array->loop);
    FOR_EACH_MEMBER (array, member) {
        member->rebuilt_rows = MIN(member->rebuilt_rows, label->recorded_rows);
        /* The volume's parity in those rows would pass for a stranger's bytes. */
        if (label->map_bytes)
            entry_of(array, member)->flags &= ~ENTRY_SAMPLED;
    }
    label->map_bytes = 0;
}

static void forget_filled_gaps(struct array *array)
{
    FOR_EACH_DATA (array, member)
        if (member->state == MEMBER_OK && !array->logged && !array->tally.damaged[member->column])
            entry_of(array, member)->flags &= ~ENTRY_GAPS;
}

int job_begin_writes(struct job *job, enum label_job kind)
{
    struct label *label = job->array->label;

    if (label->job != kind)
        label->job_row = 0;
    if (!job->array->volume) {
        leave_live_state(job->array, kind);
        forget_filled_gaps(job->array);
    }
    if (kind == LABEL_JOB_SYNC)
        label_outdate_copies(label);
    label->job = kind;
    job->in_label = true;
    return assemble_begin_writes(job->array);
}

int job_refuse_absences(struct job *job)
{
    const struct array *array = job->array;
    char names[MAX_COLUMNS * sizeof array->members->name];

    if (members_absent(array) <= array->m)
        return 0;
    members_list(array, member_is_absent, names, sizeof names);
    if (is_striped(array) || array->label->live)
        return job_fail(job,
                        "%u members of %s are absent (%s) and parity covers %u; it cannot start "
                        "until enough of them are reconnected",
                        members_absent(array), job->name, names, array->m);
    if (only_half_built_are_absent(array))
        return job_fail(job, "the rebuild of %s has not finished; run gpuraid rebuild %s", names,
                        job->name);
    return job_fail(job,
                    "%u members of %s are absent (%s) and parity covers %u; reconnect them and try "
                    "again. To restore what can be without them, run gpuraid rebuild %s MEMBER... "
                    "with --wipe for each one that is gone for good",
                    members_absent(array), job->name, names, array->m, job->name);
}

int job_refuse_retired(struct job *job, const struct member *member)
{
    if (!member->retired || job->request.wipe[member->path])
        return 0;
    return job_fail(job,
                    "%s (%s) has been replaced; put a new disk there, or to use it again, run "
                    "gpuraid add-spare %s %s",
                    member->name, member->disk->path, job->name, member->name);
}

int job_refuse_enclosing(struct job *job, const struct member *member)
{
    if (!member->encloses || member->disk == member->home)
        return 0;
    return job_fail(job, "%s (%s) %s", member->name, member->disk->path, member->detail);
}

int job_refuse_mounted(struct job *job, const char *name, struct disk *disk, const char *next)
{
    struct disk_probe probe;
    int result = disk_probe(disk, &probe);

    if (result)
        return job_fail(job, "cannot inspect %s (%s): %s; check the disk and try again", name,
                        disk->path, strerror(-result));
    if (probe.mounted_at[0])
        return job_fail(job, "%s (%s) is mounted read-write at %s; %s", name, disk->path,
                        probe.mounted_at, next);
    return 0;
}

int job_fail_write(struct job *job, const struct member *member, int error)
{
    return job_fail(job,
                    "cannot write to %s (%s): %s; put that right or replace the disk, then run the "
                    "command again",
                    member->name, member->disk->path, strerror(-error));
}

int job_fail_writer(struct job *job, const struct member *member)
{
    return job_fail(job, "%s (%s) is open for writing elsewhere; close it first", member->name,
                    member->disk->path);
}

int job_fail_rebuild(struct job *job, const struct member *member)
{
    return job_fail(job, "%s (%s) failed during its rebuild: %s; replace it and start again",
                    member->name, member->disk->path, member->detail);
}

int job_fail_unsaved(struct job *job, const struct member *member, const struct error *error)
{
    return job_fail(job, UNSAVED_TEXT(member, error));
}
