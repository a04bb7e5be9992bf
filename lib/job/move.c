/*
 * Moving a member that is in service to another disk, at no cost in redundancy.
 *
 * The new disk is a mirror of the old one: it gets every write of blocks, records and the journal,
 * while a pass copies what was there before. It keeps the label of a spare until it is whole, so
 * after a crash the move only starts again. Then the two change places. The old disk is the mirror
 * until the labels say so everywhere, since a crash before that may find it to be the member.
 */
#include "job/pass.h"
#include "job/steps.h"
#include "job/target.h"
#include "layout/geometry.h"
#include "membership/blank.h"
#include "membership/find.h"
#include "membership/health.h"
#include "membership/join.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "policy/heal.h"
#include "policy/online.h"

#include <errno.h>

struct move {
    struct pass pass;
    struct job *job;
    struct array *array;
    const struct member *member, *standby;
    struct disk *from, *to;
    bool sampled; /* only samples have shown `to` to be blank */
};

static int check_move(struct move *move)
{
    int error = move->to->mirror_error;

    if (move->array->view->suspended)
        return -1;
    if (move->array->view->dropped)
        return job_fail(move->job, "a member of %s has gone, and its rebuild comes first",
                        move->job->name);
    if (!error)
        return 0;
    spare_note_move(move->array, move->standby, true);
    return job_fail(move->job, "cannot move %s to %s (%s): %s; use another disk",
                    move->member->name, move->standby->name, move->to->path,
                    error == -EBADMSG ? "it does not keep what is written" : strerror(-error));
}

/* What the old disk has wrong is restored from the others, and goes only to the new one. */
static int copy_stripe(struct pass *pass, struct stripe *stripe)
{
    struct move *move = CONTAINER_OF(pass, struct move, pass);
    const struct array *array = stripe->array;
    unsigned copied = 0;

    stripe->heals = false;
    for (unsigned i = 0; i < stripe->count; i++) {
        record_rewrite(stripe->array, stripe_row(stripe, i));
        for (unsigned c = 0; c < array->columns; c++) {
            bool own = member_at(array, stripe_row(stripe, i), c) == move->member;

            stripe_cell(stripe, i, c)->wanted = own && !stripe_is_implicit_zeros(stripe, i, c);
            copied += stripe_cell(stripe, i, c)->wanted;
        }
    }

    int result = check_move(move) ?: online_fetch(stripe);

    if (!result && copied)
        result = copy_blocks(stripe, move->member, move->to, &move->to->mirror_error);
    if (!result)
        result = check_move(move) ?: online_mark(stripe);
    stripe->counts->repaired[move->member->index] += copied;
    return result;
}

/* Mirrored writes are not checked, so all the places that are in use are read first. */
static int look_ahead(struct move *move)
{
    const struct array *array = move->array;
    uint64_t rows = geometry_rows(array->label);
    int zeros = 1;

    for (uint64_t row = 0, end; zeros == 1 && row < rows; row = end) {
        struct zeros_scan scan = {.offset = member_offset(array, move->member, row)};

        end = MIN(recorded_stretch_end(array, row), rows);
        scan.end = member_offset(array, move->member, end);
        while (zeros == 1 && row_is_recorded(array, row) && scan.offset < scan.end) {
            if (check_move(move) || job_must_stop(move->job))
                return job_fail(move->job, "stopped while checking that %s is blank",
                                move->standby->name);
            zeros = disk_scan_zeros(array->env, move->to, &scan);
        }
    }
    if (!zeros) {
        struct error error;

        error_advise(
            &error,
            advice_with(advise(array, ADVISE_WIPE_STANDBY, move->member), move->standby->name),
            "%s (%s) passed for blank, but holds something else", move->standby->name,
            move->to->path);
        return job_fail_with(move->job, &error);
    }
    move->to->mirror_error = MIN(zeros, 0);
    return check_move(move);
}

static int prepare(struct move *move)
{
    struct job *job = move->job;
    struct targets *targets = NEW(struct targets, 1);

    targets->job = job;
    targets_add(targets, move->standby, move->to,
                geometry_metadev_bytes(move->array->label, entry_of(move->array, move->member)))
        ->own = move->standby->spare;

    bool failed =
        job_refuse_displaced(job, move->standby) || targets_check(targets) || targets_make(targets);

    if (!failed) {
        job_accept(job);
        move->sampled = targets->items[0].sampled ||
                        (move->standby->sampled && !job->request.wipe[move->standby->path]);
        failed = (move->sampled && look_ahead(move)) || job_begin_writes(job, LABEL_JOB_REBUILD) ||
                 targets_clear(targets);
    }
    free(targets);
    spare_note_move(move->array, move->standby,
                    failed && job->unattended && !job_must_stop(job) &&
                        !move->array->view->dropped);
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

static int finish(struct move *move)
{
    struct array *array = move->array;
    int error = check_still_spare(move);

    move->to->mirror_error = move->to->mirror_error ?: error;
    if (!member_end_move(array, move->member, move->standby, move->sampled))
        return check_move(move);
    if (labels_advance(array) || log_checkpoint(array))
        return -1;

    /* A mirrored write that was still on its way then may have failed since. */
    struct faults faults = {0};

    faults.metadev[move->member->index] = move->to->mirror_error ? -ENODATA : 0;
    return faults_fail_members(array, &faults);
}

/* The marks of what the old disk had wrong go once the new one is seen to have it right. */
static int recheck_stripe(struct pass *pass, struct stripe *stripe)
{
    const struct move *move = CONTAINER_OF(pass, struct move, pass);

    for (unsigned i = 0; i < stripe->count; i++)
        for (unsigned c = 0; c < stripe->array->columns; c++) {
            unsigned state = stripe_record(stripe, i)[c].state;

            stripe_cell(stripe, i, c)->wanted =
                member_at(stripe->array, stripe_row(stripe, i), c) == move->member &&
                (state == BLOCK_DAMAGED || state == BLOCK_LOST);
        }
    return online_fetch(stripe) ?: online_mark(stripe);
}

int move_run(struct job *job, const struct member *member, const struct member *standby)
{
    struct move move = {.pass = {.job = job,
                                 .end = pass_rows(job->array),
                                 .visit = copy_stripe,
                                 .checkpoint = pass_note_nothing},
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
    member_set_mirror(move.array, member, move.to);

    /* The first checkpoint retires the transactions that only the old disk's journal has. */
    int result = log_checkpoint(move.array) ?: pass_run(&move.pass) ?: finish(&move);

    move.from->mirror = move.to->mirror = NULL;
    move.pass = (struct pass){
        .job = job, .end = pass_rows(move.array), .marked_only = true, .visit = recheck_stripe};
    return result ?: pass_run(&move.pass);
}
