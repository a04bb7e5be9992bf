/*
 * Moving a member that is in service to another disk, at no cost in redundancy.
 *
 * The new disk is a mirror of the old one: it gets every write of blocks, records and the journal,
 * while a pass copies what was there before. Until it is whole it cannot pass for the member: it
 * has the label of a spare, or if the member has no label, the array's labels name it as a half
 * copy. So after a crash the move only starts again. Then the two change places. The old disk is
 * the mirror until the labels say so everywhere, since a crash before that may find it to be the
 * member.
 */
#include "job/move.h"

#include "membership/former.h"
#include "membership/health.h"
#include "membership/join.h"
#include "membership/label_notes.h"
#include "membership/lease.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "policy/doubt.h"
#include "policy/foreign.h"
#include "policy/seen.h"
#include "policy/stamps.h"

#include <errno.h>

int move_check(const struct move *move)
{
    int error = move->to->mirror_error;

    if (move->array->view->suspended)
        return -1;
    if (move->array->view->dropped)
        return job_fail(move->job, "a member of %s has gone, and its rebuild comes first",
                        move->job->name);
    if (!error)
        return 0;
    if (move->standby)
        spare_note_move(move->array, move->standby, true);
    return job_fail(move->job, "cannot move %s to %s (%s): %s; use another disk",
                    move->member->name, move->standby ? move->standby->name : "its new disk",
                    move->to->path,
                    error == -EBADMSG ? "it does not keep what is written" : strerror(-error));
}

/* An edit behind the copy would be left on the old disk. */
static int refuse_edited(const struct move *move)
{
    struct array *array = move->array;
    const struct member *member = move->member;
    bool online = array->view->online;

    if (!is_bare_data(array, member))
        return 0;
    if (online ? foreign_evidence(array, member) == EVIDENCE_SURE : member_has_moved(member))
        return job_refuse(move->job, online ? ADVISE_SCRUB_FIRST : ADVISE_SYNC_FIRST, NULL,
                          "%s was written to directly, so it has not moved", member->name);
    return online ? 0 : job_refuse_mounted(move->job, member->name, move->from, "unmount it first");
}

/* Every block of the new disk has been compared, so its stamp counts. But a stamp that has not
 * moved would turn the blocks that may be edits into damage. */
static struct stamp new_stamp(const struct move *move)
{
    struct stamp stamp = move->to->info.stamp;

    if (move->job->counts.unknown[move->member->index])
        stamp.ctime = DOUBTED_CTIME;
    return stamp;
}

/* What was known of the old data disk says nothing of the new one. */
static void renew_evidence(const struct move *move)
{
    struct array *array = move->array;
    const struct member *member = move->member;

    *evidence_of(array, member) = (struct evidence){.trust = member_trust(array, member)};
    if (array->view->online)
        doubt_note_compared(array, member->index, foreign_count(array, member), 0, 0);
    else
        member_await_mtime_tick(array, member);
}

static int change_places(const struct move *move)
{
    struct array *array = move->array;
    const struct member *member = move->member;

    if (refuse_edited(move))
        return -1;

    int error = (move->from == member->metadev ? lease_mark(array, move->to) : 0)
                    ?: move_check_target(move);

    move->to->mirror_error = move->to->mirror_error ?: error;
    if (!member_end_move(array, member,
                         &(struct move_terms){move->standby, move->sampled, new_stamp(move)}))
        return move_check(move);
    if (is_bare_data(array, member))
        renew_evidence(move);
    if (labels_advance(array) || log_checkpoint(array))
        return -1;

    /* A mirrored write that was still on its way then may have failed since. */
    struct faults faults = {0};

    faults.blocks[member->index] = move->to->mirror_error ? -ENODATA : 0;
    return faults_fail_members(array, &faults);
}

/* A former disk leaves the array. Its labels must go: where it was the only metadata device, no
 * other label would show them to be outdated. */
static int let_go(const struct move *move)
{
    struct array *array = move->array;
    const struct member *member = move->member;
    int error = 0;

    if (is_bare_data(array, member)) {
        /* The state folder comes first, since udev goes by it. */
        seen_update(array);
        protection_update(array);
        if (move->from->info.can.protect && (error = disk_protect(move->from, false)))
            job_warn(move->job, "%s is still write-protected: %s", move->from->path,
                     strerror(-error));
    } else if (move->to == member->metadev && (error = labels_erase(array, move->from))) {
        job_warn(move->job, "the labels of %s cannot be erased: %s; do not list that disk again",
                 move->from->path, strerror(-error));
    }
    member_note_paths(array, member);
    return labels_commit(array);
}

int move_run(struct job *job, const struct member *member, const struct member *standby)
{
    struct array *array = job->array;
    struct move move = {.job = job,
                        .array = array,
                        .member = member,
                        .standby = standby,
                        .from = member->disk,
                        .to = standby ? standby->disk : member_successor(array, member)};

    job->moves = true;
    move.to->mirror_error = 0;

    int result = move_prepare(&move);

    if (!result)
        member_set_mirror(array, member, move.to);
    /* The first checkpoint retires the transactions that only the old disk's journal has. */
    result = result ?: log_checkpoint(array) ?: move_copy(&move) ?: change_places(&move);
    move.from->mirror = move.to->mirror = NULL;
    if (!result && !standby && member->state == MEMBER_OK)
        result = let_go(&move);
    result = result ?: move_clear_marks(&move);
    if (!standby)
        disk_close(member->disk == move.to ? move.from : move.to);
    return result;
}
