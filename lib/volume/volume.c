#include "volume/volume.h"

#include "assembly/identify.h"
#include "journal/journal.h"
#include "journal/replay.h"
#include "membership/find.h"
#include "membership/health.h"
#include "membership/label_notes.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "membership/service.h"
#include "membership/transitions.h"
#include "policy/condition.h"
#include "policy/ends.h"
#include "policy/foreign.h"
#include "policy/guard.h"
#include "policy/replay_edits.h"
#include "policy/seen.h"
#include "policy/stamps.h"
#include "volume/inspect.h"

#include <errno.h>

void volume_enter(struct volume *volume)
{
    volume->users++;
}

void volume_leave(struct volume *volume)
{
    if (--volume->users == 0)
        loop_wake(&volume->idle);
}

static void lock_data(struct array *array, const struct member *member)
{
    struct disk_probe probe = {0};
    int result = disk_find_mount(member->disk, &probe);

    /* Not every writer takes a lock: a loop device does not, nor does every hypervisor. */
    if (!result && !probe.mounted[0])
        result = !array->policy->paused && disk_find_writers(member->disk) == WRITERS_SOME
                     ? -EBUSY
                     : path_lock(member->disk);
    if (probe.mounted[0] || result == -EBUSY)
        array_halt(array, OUTCOME_FAILED,
                   "%s (%s) is mounted or in use; let it go, and its export starts", member->name,
                   member->disk->path);
    else if (result && !path_halts(array, member->disk, result))
        member_note_unwritable(array, member, result);
}

static int check_start(struct array *array)
{
    const struct array_env *env = array->env;

    if (env->scratch && stripe_places(array) * array->label->block_size > arena_bytes(env->scratch))
        return array_halt(array, OUTCOME_FAILED,
                          "one row of %s does not fit in the buffers; raise memory",
                          array->spec.name);
    FOR_EACH_BARE_DATA (array, member)
        if (member->state == MEMBER_OK || member->state == MEMBER_REBUILDING)
            lock_data(array, member);
    if (members_out(array) > array_tolerance(array))
        array_halt(array, OUTCOME_FAILED,
                   "more members of %s are out than parity covers; reconnect them",
                   array->spec.name);
    return array->view->suspended ? -1 : 0;
}

/* After a crash the data members were taken on trust, since only now can samples be judged. */
static int confirm_data(struct array *array, const struct ends *ends)
{
    struct faults faults = {0};

    FOR_EACH_BARE_DATA (array, member) {
        struct member seen = *member;

        if (member->state != MEMBER_OK || ends->edited[member->index])
            continue;
        identify_member(array, &seen);
        if (!seen.identified)
            faults.blocks[member->index] = -ESTALE;
    }
    return faults_fail_members(array, &faults);
}

/* Edits are looked for before the replay writes anything, and what it would overwrite is saved. */
static int replay_journal(struct array *array, struct ends *ends)
{
    struct replay *replay = replay_open(array);
    struct replay_edits versions = {0};
    int result = replay_list(replay, &versions, ends_note, ends);

    for (size_t n = 0; n < versions.count; n++)
        ends->in_journal[versions.blocks[n].column] = true;
    ends->versions = &versions;
    result = result ?: ends_compare(ends, array) ?: edits_save(&versions, array, ends->edited) ?: replay_run(replay, &versions);
    ends->versions = NULL;
    edits_free(&versions);
    replay_close(replay);
    return result;
}

/* The absent members have failed, durably, before anything is replayed. */
static int recover(struct array *array, struct ends *ends)
{
    bool crashed = array->label->live;

    if (log_begin_writes(array) || records_hold_boundary(array) || ends_scan_all(array) ||
        (crashed ? replay_journal(array, ends) : ends_compare(ends, array)) ||
        log_checkpoint(array) || (crashed && (confirm_data(array, ends) || ends_scan_all(array))))
        return -1;
    /* Records that a crash has torn are to be expected, and the checkpoint has repaired them. */
    memset(array->records->bad_copies, 0, sizeof array->records->bad_copies);
    return array_commit_online(array) || ends_mark(ends, array) ? -1 : 0;
}

/* Nothing was served, so a data member that is only late has missed nothing, unless the journal had
 * blocks for it. As a stale one it would have to be rebuilt, from rows that the edit has
 * weakened. */
static void excuse_absent(struct array *array, const struct ends *ends)
{
    FOR_EACH_BARE_DATA (array, member)
        if (member->state == MEMBER_MISSING && !ends->in_journal[member->index])
            member_excuse_absence(array, member, ends->before);
}

void volume_announce(const struct volume *volume)
{
    const struct array_env *env = volume->array->env;

    if (volume->started && env->exports_changed)
        env->exports_changed(env->arg);
}

bool volume_start(struct volume *volume)
{
    struct array *array = volume->array;

    /* After a crash, only its ends can show whether such a member was edited. If it were left out
     * instead, its catch-up would undo the edit. */
    FOR_EACH_BARE_DATA (array, member)
        if (member->rewritten && entry_of(array, member)->state == ENTRY_OK)
            member_change(array, member, ON_PRESUMPTION);
    if (check_start(array))
        return false;
    FOR_EACH_BARE_DATA (array, member)
        if (may_be_outdated_copy(array, member))
            member_flag_suspect(array, member, 0);

    struct label *before = label_copy(array->label);
    struct ends ends = {.array = array, .before = before};

    array_go_online(array);
    records_open(array, array->stripes->group_rows);
    array->policy->guarded = NEW(struct guarded, array->first_metadev);
    array->env->volumes++;
    if (array->label->live)
        guard_give_up(array);
    inspect_note_quiet(volume);

    bool recovered = !recover(array, &ends);
    bool edited = recovered && memchr(ends.edited, true, sizeof ends.edited);

    volume->started = recovered && !edited;
    if (edited) {
        excuse_absent(array, &ends);
        volume_stop(volume);
    }
    volume_announce(volume);
    ends_free(&ends);
    free(before);
    return edited;
}

/* From here on, anything that moves a file's stamp is someone else's edit. */
static int renew_stamps(struct array *array)
{
    FOR_EACH_BARE_DATA (array, member) {
        if (!member->serving)
            continue;
        if (disk_stat(member->disk))
            return -1;
        member_restamp(array, member);
        member_await_mtime_tick(array, member);
        if (member->state != MEMBER_OK) {
            member_note_left(array, member, member->stamp.mtime);
            continue;
        }

        struct stamp stamp = member->stamp;

        /* No export changes a size, so another size is an edit already, and must stay one. */
        if (!(entry_of(array, member)->flags & ENTRY_OUTGROWN))
            stamp.size = entry_of(array, member)->size;
        /* A copy must not pass for the disk that may yet give those bytes. */
        if (tally_of(array)->awaits_reading[member->index] &&
            !member_is_stamped_disk(array, member)) {
            stamp.inode = entry_of(array, member)->stamp.inode;
            stamp.birth = entry_of(array, member)->stamp.birth;
        }
        if (guarded_of(array, member->index)->doubted && member->disk->info.can.keep_mtime)
            stamp.ctime = DOUBTED_CTIME;
        member_note_stamp(array, member, stamp);
    }
    return 0;
}

/* The kernel's count does not outlast a boot. So the state folder keeps the news of a foreign write
 * that no scrub has looked for, as it does that of a mount. */
static void remember_foreign_writes(struct array *array)
{
    bool any = false;

    FOR_EACH_BARE_DATA (array, member) {
        if (!member->serving || foreign_evidence(array, member) != EVIDENCE_SURE)
            continue;
        if (member->state == MEMBER_OK)
            any = array->policy->foreign_writes[member->index].seen = true;
        else
            member_flag_suspect(array, member, 0);
    }
    if (any)
        seen_update(array);
}

void volume_stop(struct volume *volume)
{
    struct array *array = volume->array;

    if (!array->view->online)
        return;
    volume->started = false;
    while (volume->users)
        loop_wait(array->loop, &volume->idle, NEVER);
    journal_drain(array);
    remember_foreign_writes(array);
    if (!array->view->suspended && !log_checkpoint(array) && !renew_stamps(array))
        array_commit_offline(array);
    records_close(array);
    array_go_offline(array);
    free(array->policy->guarded);
    array->policy->guarded = NULL;
    array->env->volumes--;
}
