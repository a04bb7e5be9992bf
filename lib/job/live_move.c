/*
 * Moving a striped member that is in service to another disk, at no cost in redundancy.
 *
 * The new disk is a mirror of the old one: it gets every write of blocks, records and the journal,
 * while a sweep copies what was there before. It keeps the label of a spare until it is whole, so
 * after a crash the move only starts again. Then the two change places. The old disk is the mirror
 * until the labels say so everywhere, since a crash before that may find it to be the member.
 */
#include "array/blank.h"
#include "array/find.h"
#include "array/marks.h"
#include "array/member.h"
#include "array/status.h"
#include "job/sweep.h"
#include "job/target.h"
#include "volume/heal.h"
#include "volume/journal.h"

#include <errno.h>

struct move {
    struct sweep sweep;
    struct job *job;
    struct array *array;
    struct member *member, *standby;
    struct disk *from, *to;
    bool sampled; /* only samples have shown `to` to be blank */
};

static int check_move(struct move *move)
{
    int error = move->to->mirror_error;

    if (move->array->halted)
        return -1;
    if (move->array->dropped)
        return job_fail(move->job, "a member of %s has gone, and its rebuild comes first",
                        move->job->name);
    if (!error)
        return 0;
    move->array->troubles[move->standby->path].failed_as_spare = true;
    return job_fail(move->job, "cannot move %s to %s (%s): %s; use another disk",
                    move->member->name, move->standby->name, move->to->path,
                    error == -EBADMSG ? "it does not keep what is written" : strerror(-error));
}

/* What the old disk has wrong is restored from the others, and goes only to the new one. */
static int copy_span(struct sweep *sweep, struct span *span, struct counts *counts)
{
    struct move *move = CONTAINER_OF(sweep, struct move, sweep);
    const struct array *array = span->array;
    unsigned copied = 0;

    span->heals = false;
    for (unsigned i = 0; i < span->count; i++) {
        page_dirty(span->volume, span_page(span, i));
        for (unsigned c = 0; c < array->columns; c++) {
            bool own = member_at(array, span->first + i, c) == move->member;

            span_cell(span, i, c)->wanted = own && !span_is_hollow(span, i, c);
            copied += span_cell(span, i, c)->wanted;
        }
    }

    int result = check_move(move) ?: span_fetch(span);

    if (!result && copied)
        result = span_copy(span, move->member, move->to, &move->to->mirror_error);
    if (!result)
        result = check_move(move) ?: span_mark(span);
    counts->repaired[move->member->column] += copied;
    return result;
}

/* Each checkpoint stores the record pages that the sweep has dirtied. There is none to resume. */
static void note_copied(struct pass *pass, uint64_t row)
{
    (void)pass, (void)row;
}

static void set_mirror(const struct move *move, struct disk *disk, struct disk *mirror)
{
    const struct label *label = move->array->label;

    disk->mirror = mirror;
    disk->mirror_start = LOG_OFFSET;
    disk->mirror_end =
        geometry_home_bytes(label, entry_of(move->array, move->member)) - LABEL_AREA_BYTES;
}

/* Mirrored writes are not checked, so all the places that are in use are read first. */
static int look_ahead(struct move *move)
{
    const struct array *array = move->array;
    const struct volume *volume = array->volume;
    int zeros = 1;

    for (uint64_t row = 0, end; zeros == 1 && row < volume->rows; row = end) {
        struct zeros_scan scan = {.offset = member_offset(array, move->member, row)};

        end = MIN(cache_stretch_end(volume, row), volume->rows);
        scan.end = member_offset(array, move->member, end);
        while (zeros == 1 && cache_is_recorded(volume, row) && scan.offset < scan.end) {
            if (check_move(move) || job_must_stop(move->job))
                return job_fail(move->job, "stopped while checking that %s is blank",
                                move->standby->name);
            zeros = disk_scan_zeros(array->env, move->to, &scan);
        }
    }
    if (!zeros)
        return job_fail(move->job,
                        "%s (%s) passed for blank, but holds something else; check its path, or to "
                        "overwrite it, run gpuraid rebuild %s %s --wipe %s",
                        move->standby->name, move->to->path, move->job->name, move->member->name,
                        move->standby->name);
    move->to->mirror_error = MIN(zeros, 0);
    return check_move(move);
}

static int prepare(struct move *move)
{
    struct job *job = move->job;
    struct targets *targets = NEW(struct targets, 1);

    targets->job = job;
    targets_add(targets, move->standby, move->to,
                geometry_home_bytes(move->array->label, entry_of(move->array, move->member)))
        ->own = move->standby->spare;

    bool failed =
        job_refuse_retired(job, move->standby) || targets_check(targets) || targets_make(targets);

    if (!failed) {
        job_accept(job);
        move->sampled = targets->items[0].sampled ||
                        (move->standby->sampled && !job->request.wipe[move->standby->path]);
        failed = (move->sampled && look_ahead(move)) || job_begin_writes(job, LABEL_JOB_REBUILD) ||
                 targets_clear(targets);
    }
    free(targets);
    move->array->troubles[move->standby->path].failed_as_spare =
        failed && job->unattended && !job_must_stop(job) && !move->array->dropped;
    if (failed)
        return -1;
    move->to->mirror_error = labels_write_spare(move->array, move->to, false);
    return check_move(move);
}

/* Its label was the first thing written, so it shows whether the disk has been emptied since. */
static int check_still_spare(const struct move *move)
{
    struct disk_info now;
    struct labels labels = {0};
    int result = disk_look(move->to, &now) ?: labels_read(move->array->env, move->to, &labels);

    if (!result &&
        (!same_disk(&now, &move->to->info) || !same_array(labels.newest, move->array->label) ||
         labels.verdict[0] != LABEL_VALID || labels.verdict[1] != LABEL_VALID))
        result = -EBADMSG;
    free(labels.newest);
    return result;
}

static void change_places(struct move *move)
{
    struct array *array = move->array;
    struct member *member = move->member, *standby = move->standby;
    unsigned old_path = member->path;

    member_attach(array, member, standby->path);
    member_attach(array, standby, old_path);
    member->label_sum = 0;
    member->lost_label = false;
    standby->spare = standby->blank = false;
    member_set(standby, MEMBER_STALE, "has been replaced");
    entry_of(array, member)->flags &=
        ~(ENTRY_FAILING | ENTRY_SUSPECT | ENTRY_BAD_RECORDS | ENTRY_SAMPLED);
    entry_of(array, member)->flags |= move->sampled ? ENTRY_SAMPLED : 0;
    array->troubles[old_path].rotten_scrubs = 0;
    member_note_paths(array, member);
    member_note_target(array, member);
    move->from->mirror = NULL;
    set_mirror(move, move->to, move->from);
    status_publish(array);
}

static int finish(struct move *move)
{
    struct array *array = move->array;
    int error = check_still_spare(move);

    /* No label may be on its way to the old disk when the two change places. */
    lock_take(array->loop, &array->label_lock);
    move->to->mirror_error = move->to->mirror_error ?: error;

    int result = check_move(move);

    if (!result)
        change_places(move);
    lock_give(&array->label_lock);
    if (result || labels_advance(array) || journal_checkpoint(array->volume))
        return -1;

    /* A mirrored write that was still on its way then may have failed since. */
    struct faults faults = {0};

    faults.home[move->member->column] = move->to->mirror_error ? -ENODATA : 0;
    return faults_settle(array, &faults);
}

/* The marks of what the old disk had wrong go once the new one is seen to have it right. */
static int recheck_span(struct sweep *sweep, struct span *span, struct counts *counts)
{
    const struct move *move = CONTAINER_OF(sweep, struct move, sweep);

    (void)counts;
    for (unsigned i = 0; i < span->count; i++)
        for (unsigned c = 0; c < span->array->columns; c++) {
            unsigned state = span_record(span, i)[c].state;

            span_cell(span, i, c)->wanted =
                member_at(span->array, span->first + i, c) == move->member &&
                (state == BLOCK_DAMAGED || state == BLOCK_LOST);
        }
    return span_fetch(span) ?: span_mark(span);
}

int run_live_move(struct job *job, struct member *member, struct member *standby)
{
    struct move move = {
        .sweep = {.pass = {.job = job, .checkpoint = note_copied}, .visit = copy_span},
        .job = job,
        .array = job->array,
        .member = member,
        .standby = standby,
        .from = member->disk,
        .to = standby->disk};

    job->moves = true;
    move.to->mirror_error = 0;
    if (prepare(&move))
        return -1;
    set_mirror(&move, move.from, move.to);

    /* The first checkpoint retires the batches that only the old disk's journal has. */
    int result = journal_checkpoint(move.array->volume) ?: sweep_run(&move.sweep) ?: finish(&move);

    move.from->mirror = move.to->mirror = NULL;
    move.sweep = (struct sweep){.pass = {.job = job}, .marked_only = true, .visit = recheck_span};
    return result ?: sweep_run(&move.sweep);
}
