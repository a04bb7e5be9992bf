#include "job/job.h"

#include "assembly/identify.h"
#include "layout/geometry.h"
#include "membership/label_notes.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "membership/transitions.h"

int job_fail_with(struct job *job, const struct error *error)
{
    if (!job->failed)
        job->error = *error;
    job->failed = true;
    return -1;
}

int job_refuse(struct job *job, enum advice_kind kind, const struct member *member,
               const char *format, ...)
{
    struct error error;
    va_list args;

    va_start(args, format);
    error_vadvise(&error, advise(job->array, kind, member), format, args);
    va_end(args);
    return job_fail_with(job, &error);
}

void job_warn_with(struct job *job, const struct error *warning)
{
    job->warnings = must(reallocarray(job->warnings, job->warning_count + 1, sizeof *warning));
    job->warnings[job->warning_count++] = *warning;
}

void job_advise(struct job *job, enum advice_kind kind, const struct member *member,
                const char *format, ...)
{
    struct error warning;
    va_list args;

    va_start(args, format);
    error_vadvise(&warning, advise(job->array, kind, member), format, args);
    va_end(args);
    job_warn_with(job, &warning);
}

void job_act(struct job *job, const char *format, ...)
{
    va_list args;

    job->actions = must(reallocarray(job->actions, job->action_count + 1, sizeof *job->actions));
    va_start(args, format);
    vsnprintf(job->actions[job->action_count++].text, sizeof job->actions->text, format, args);
    va_end(args);
}

void job_accept(struct job *job)
{
    job->accepted = true;
    loop_wake(&job->waiters);
}

const struct member *job_named_member(const struct job *job)
{
    const struct member *member = job->array->members;

    while (member < job->array->members + job->array->paths - 1 &&
           !job->request.named[member->path])
        member++;
    return member;
}

bool job_must_stop(const struct job *job)
{
    return job->cancelled || job->displaced || job->closing;
}

int job_stop_if_told(struct job *job)
{
    return job_must_stop(job) ? job_fail(job, "the %s of %s was %s; run it again to finish it",
                                         job_word(job->request.kind), job->name,
                                         job->cancelled ? "cancelled" : "stopped")
                              : 0;
}

void job_set_paused(struct job *job, bool paused)
{
    int64_t now = loop_now(job->loop);

    if (job->paused)
        job->paused_for += now - job->paused_at;
    job->paused = paused;
    job->paused_at = now;
    loop_wake(&job->controls);
}

/* The end of the last granule that has records, or `recorded_rows`. */
static uint64_t end_of_records(const struct array *array)
{
    uint64_t rows = geometry_rows(array->label), end = array->label->recorded_rows;

    for (uint64_t row = end; row < rows; row = recorded_stretch_end(array, row))
        if (row_is_recorded(array, row))
            end = MIN(recorded_stretch_end(array, row), rows);
    return end;
}

/* Clients' writes to an export that was never synced have parity and records, here and there. To
 * drop those would make a wrong block pass for unsynced data. So the rows between them get records
 * that say "unprotected". */
int job_adopt_records(struct job *job)
{
    struct array *array = job->array;
    struct record_hold hold = {0};

    if (array->view->online || !array->label->map_bytes)
        return 0;

    uint64_t end = end_of_records(array);
    int result = log_begin_writes(array);

    for (uint64_t row = array->label->recorded_rows; !result && row < end; row = hold.end) {
        result = job_stop_if_told(job) ?: records_hold_zone(&hold, array, row, end);
        for (; !result && row < MIN(hold.end, end); row++)
            if (!row_is_recorded(array, row))
                record_touch(array, row);
        result = result ?: log_checkpoint(array);
        if (!result)
            label_note_recorded(array, row);
    }
    records_release(&hold);
    if (result)
        return -1;
    /* The volume's parity past the boundary would pass for a stranger's bytes. */
    FOR_EACH_MEMBER (array, member)
        member_change(array, member, ON_GUARD_LIFTED);
    label_note_recorded(array, end);
    label_note_map(array, NULL);
    return labels_commit(array);
}

static void forget_filled_gaps(struct array *array)
{
    FOR_EACH_BARE_DATA (array, member)
        if (member->state == MEMBER_OK && !log_needs_recovery(array) &&
            !tally_of(array)->damaged[member->index])
            member_change(array, member, ON_GAPS_FILLED);
}

int job_begin_writes(struct job *job, enum label_job kind)
{
    struct array *array = job->array;

    if (job_adopt_records(job))
        return -1;
    if (!array->view->online) {
        if (kind == LABEL_JOB_SYNC || kind == LABEL_JOB_REBUILD)
            label_note_mount_id(array);
        forget_filled_gaps(array);
    }
    if (kind == LABEL_JOB_SYNC)
        label_outdate_copies(array);
    label_note_job(array, kind);
    job->in_label = true;
    return log_begin_writes(array);
}

int job_refuse_absences(struct job *job)
{
    const struct array *array = job->array;
    char names[MAX_COLUMNS * sizeof array->members->name];

    if (members_absent(array) <= array_tolerance(array))
        return 0;
    members_list(array, member_is_absent, names, sizeof names);
    if (!array->layout->bare_data || array->label->live)
        return job_fail(job,
                        "%u members of %s are absent (%s) and parity covers %u; it cannot start "
                        "until enough of them are reconnected",
                        members_absent(array), job->name, names, array_tolerance(array));
    if (only_half_built_are_absent(array))
        return job_refuse(job, ADVISE_REBUILD, NULL, "the rebuild of %s has not finished", names);
    return job_refuse(job, ADVISE_RECONNECT_OR_WIPE, NULL,
                      "%u members of %s are absent (%s) and parity covers %u",
                      members_absent(array), job->name, names, array_tolerance(array));
}

int job_refuse_displaced(struct job *job, const struct member *member)
{
    if (!member->displaced || job->request.wipe[member->path])
        return 0;
    return job_refuse(job, ADVISE_NEW_DISK_OR_SPARE, member, "%s (%s) has been replaced",
                      member->name, member->disk->path);
}

int job_refuse_enclosing(struct job *job, const struct member *member)
{
    if (!member->encloses || member->disk == member->metadev)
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
    if (probe.mounted[0])
        return job_fail(job, "%s (%s) is mounted %s; %s", name, disk->path, probe.mounted, next);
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

struct error unsaved_message(const struct job *job, const struct member *member,
                             const struct error *error, bool partly)
{
    struct error message;

    if (partly)
        error_advise(&message, advise(job->array, ADVISE_NO_SAVE_OF_REST, member),
                     "some blocks of %s were not overwritten, since they may be edits, and cannot "
                     "be saved first: %.2000s",
                     member->name, error->text);
    else
        error_advise(&message, advise(job->array, ADVISE_NO_SAVE, member),
                     "%s was not overwritten, since what it holds may be an edit, and cannot be "
                     "saved first: %.2000s",
                     member->name, error->text);
    return message;
}

int job_fail_unsaved(struct job *job, const struct member *member, const struct error *error)
{
    struct error message = unsaved_message(job, member, error, false);

    return job_fail_with(job, &message);
}

bool job_wait_accepted(struct job *job, int64_t deadline)
{
    while (!job->accepted && loop_wait(job->loop, &job->waiters, deadline))
        continue;
    return job->accepted;
}

bool job_wait(struct job *job, int64_t deadline)
{
    while (job->array && loop_wait(job->loop, &job->waiters, deadline))
        continue;
    return !job->array;
}

void job_release(struct job *job)
{
    if (--job->references)
        return;
    for (unsigned c = 0; c < MAX_DATA; c++)
        ranges_clear(&job->lost[c]);
    free(job->warnings);
    free(job->actions);
    free(job->report.lost.items);
    free(job->report.saved.sets);
    free(job->trace);
    free(job);
}

int job_refuse_swaps(struct job *job)
{
    struct error error;

    return refuse_swaps(job->array, &error) ? job_fail_with(job, &error) : 0;
}
