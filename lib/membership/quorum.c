/*
 * The label protocol. Every metadata device has a label, and the newest one says which members
 * count. Two things must never happen: a metadata device that has missed a write passes for
 * current, or two sets of metadata devices each go on without the other.
 *
 * Who is current. A label has a random token, and the token before that. A metadata device is
 * current if its token is either of the two in the newest label. One step of slack is needed, since
 * a power cut during a write of the labels leaves some metadata devices a token behind, and those
 * have missed nothing else. So leaving a metadata device behind takes two new tokens, each durable
 * on all the others.
 *
 * When that happens. A fiber that gets a write error calls faults_fail_members(). That fails the
 * member in memory, and notes that two tokens are owed. No fiber gets past faults_fail_members()
 * until they are paid, and every write passes it before it is acknowledged. So by the time that
 * anyone relies on a write which a member lacks, the labels say that the member is out.
 *
 * Who may go on. An online array goes on only with at least half of the metadata devices that last
 * agreed, and starts only with more than half of those that hold the records. A set that was left
 * behind can therefore not start by itself. The operator can lower the count by confirming that a
 * member is gone. An offline array of local members has no such rule, since one parity disk must be
 * enough to rebuild from; a split is found when the two sides meet (admit.c).
 *
 * Generations order the labels: one starts with each token that leaves members behind. Checkpoints
 * renew the tokens alone, so that an old copy of a metadata device is not current.
 */
#include "membership/quorum.h"

#include "format/record.h"
#include "membership/access.h"
#include "membership/health.h"
#include "membership/label_check.h"
#include "membership/member.h"
#include "membership/private.h"
#include "membership/transitions.h"

#include <errno.h>

#define TOKENS_PER_ADVANCE 2

static bool metadev_failed(const struct member *member, const struct faults *faults)
{
    return faults->metadev[member->index] ||
           (faults->blocks[member->index] && member->metadev == member->disk);
}

static int fault_of(const struct array *array, const struct member *member,
                    const struct faults *faults)
{
    if (member->active && faults->metadev[member->index])
        return faults->metadev[member->index];
    return (array->view->online ? member->serving : member->active) ? faults->blocks[member->index]
                                                                    : 0;
}

/* Members may share a filesystem, so to drop one for that would cost redundancy and cure nothing.
 * One that is half built gives none yet. */
bool fault_calls_for_room(const struct array *array, const struct member *member, int error)
{
    return (error == -ENOSPC || error == -EDQUOT) &&
           !(array->view->online && member->state == MEMBER_REBUILDING);
}

/* If a volume went on with under half of its metadata devices, the rest would be free to start
 * alone. */
bool faults_are_bearable(const struct array *array, const struct faults *faults)
{
    unsigned metadevs = 0, out = 0;

    FOR_EACH_MEMBER (array, member) {
        int error = fault_of(array, member, faults);

        if (fault_calls_for_room(array, member, error))
            return false;
        metadevs += holds_records(array, member) && !metadev_failed(member, faults);
        out += error || member->state != MEMBER_OK;
    }
    return metadevs && !array->view->lacks_quorum &&
           (!array->membership->lease.held || metadevs >= array->membership->lease.needed) &&
           (!array->view->online ||
            (out <= array_tolerance(array) && 2 * metadevs >= array->membership->agreed_metadevs));
}

static void owe_tokens(struct array *array, bool generation)
{
    array->membership->tokens_owed = TOKENS_PER_ADVANCE;
    array->membership->generation_owed |= generation;
    array->membership->failures++;
}

/* A volume takes a stale member back by itself, but a failed one only when told to. */
static void fail_member(struct array *array, struct member *member, bool with_metadev, int error)
{
    bool online = array->view->online;

    member->left_whole = member->state == MEMBER_OK;
    if (with_metadev) {
        member->active = false;
        member_change(array, member, ON_LOSS_OF_RECORDS);
    }
    /* A write that has hung may yet move the file's mtime, so no time is noted for such a disk. */
    if (online && !member->disk->dead)
        member_note_leaving(array, member);
    member_change(array, member, online ? ON_MISSED_WRITES : ON_FAILURE);
    member_change_because(array, member, ON_ERROR, "%s", failure_cause(error));
    if (with_metadev && (error == -ENODATA || error == -EILSEQ)) {
        own_entry(array, member)->missed_after = 0;
        member->emptied = error == -ENODATA;
    }
    member->label_sum = 0;
    member->serving = false;
    member->left_at = array->membership->txn;
    member->readable &= !online;
    own_view(array)->dropped = true;
    owe_tokens(array, true);
}

/* Changes only what is in memory. */
static void fail_members(struct array *array, const struct faults *faults)
{
    const struct member *first = NULL;

    lease_check(array);
    if (mirrors_drop_failed(array))
        owe_tokens(array, true);
    FOR_EACH_MEMBER (array, member)
        if (!first && fault_of(array, member, faults))
            first = member;
    if (!first || array->view->suspended)
        return;
    if (!faults_are_bearable(array, faults)) {
        array_halt(
            array, OUTCOME_FAILED,
            "cannot use %s (%s): %s; what was protected still is. Put that right, then try again",
            first->name, (faults->metadev[first->index] ? first->metadev : first->disk)->path,
            strerror(-fault_of(array, first, faults)));
        return;
    }
    FOR_EACH_MEMBER (array, member)
        if (fault_of(array, member, faults))
            fail_member(array, own_member(array, member), metadev_failed(member, faults),
                        fault_of(array, member, faults));
}

struct roll_call {
    struct array *array;
    struct faults faults;
};

static void call_member(void *arg, unsigned column)
{
    struct roll_call *call = arg;
    const struct member *member = &call->array->members[column];

    if (member->active && !disk_answers(call->array, member->metadev))
        call->faults.metadev[column] = member->metadev->dead ? -ETIMEDOUT : -EIO;
    if (member->serving && member->disk != member->metadev &&
        !disk_answers(call->array, member->disk))
        call->faults.blocks[column] = member->disk->dead ? -ETIMEDOUT : -EIO;
}

/* If more have gone than parity covers, none may be recorded as stale, or the array could not start
 * when they return. */
static void probe_members(struct array *array)
{
    for (uint64_t failures = 0;
         failures != array->membership->failures && !array->view->suspended;) {
        struct roll_call call = {.array = array};

        failures = array->membership->failures;
        parallel(array->loop, array->columns, call_member, &call);
        fail_members(array, &call.faults);
    }
}

unsigned metadevs_count(const struct array *array, const struct disk *except)
{
    unsigned metadevs = 0;

    FOR_EACH_METADEV (array, member)
        metadevs += holds_records(array, member) && member->metadev != except;
    return metadevs;
}

/* Once is rot, which may have struck elsewhere too. Twice running, the rewrite has not stayed. */
static void note_lost_label(struct array *array, const struct member *member, bool lost)
{
    if (lost && member->lost_label)
        member_flag_failing(array, member, "its labels do not stay as they are written");
    else if (lost)
        member_flag_suspect(array, member, 0);
    own_member(array, member)->lost_label = lost;
}

/* An emptied member that parity could not stand in for stays: only its labels may be gone, and
 * checksums decide which of its blocks are used. */
static void check_labels(struct array *array)
{
    enum label_loss losses[MAX_COLUMNS] = {0};
    struct faults faults = {0};

    labels_check(array, losses);
    FOR_EACH_METADEV (array, member) {
        enum label_loss loss = losses[member->index];
        int *fault = &faults.metadev[member->index];

        *fault = loss == LOSS_EMPTIED ? -ENODATA : loss == LOSS_OVERWRITTEN ? -EILSEQ : 0;
        if (loss == LOSS_EMPTIED && !faults_are_bearable(array, &faults))
            *fault = 0;
        if (member->active)
            note_lost_label(array, member, loss && !*fault);
    }
    fail_members(array, &faults);
}

/* Writes the labels until no token is owed, and with `anyway` at least once. */
static int publish(struct array *array, bool anyway)
{
    struct label *label = own_label(array);

    if (array->view->read_only)
        return array->view->suspended ? -1 : 0;
    lock_take(array->loop, &array->membership->label_lock);
    /* The next start takes its transaction numbers from the generation, so the generation must not
     * fall behind the numbers that have been used. */
    if (array->membership->txn >> 32 > label->generation) {
        REACHED(array->env, generations_outrun);
        owe_tokens(array, true);
    }
    if (!array->view->suspended && (anyway || array->membership->tokens_owed))
        check_labels(array);
    for (; !array->view->suspended && (anyway || array->membership->tokens_owed); anyway = false) {
        if (array->view->online && array->membership->generation_owed)
            probe_members(array);
        if (array->view->suspended)
            break;

        struct faults faults = {0};
        uint64_t failures = array->membership->failures;

        /* A metadata device that is one token behind first catches up, or it would fall two
         * behind. */
        bool pays = array->membership->tokens_owed && array->membership->labels_agree;

        if (pays) {
            label->generation += array->membership->generation_owed;
            label->previous_token = label->token;
            label->token = loop_random(array->loop);
        }
        own_view(array)->label_dirty = false;
        labels_write_all(array, &faults);
        array->membership->labels_agree = true;
        fail_members(array, &faults);
        array->membership->tokens_owed -= pays && failures == array->membership->failures;
        array->membership->generation_owed &= array->membership->tokens_owed > 0;
        if (!array->membership->tokens_owed && !array->view->suspended) {
            array->membership->agreed_metadevs = metadevs_count(array, NULL);
            lease_follow_members(array);
        }
    }
    lock_give(&array->membership->label_lock);
    return array->view->suspended ? -1 : 0;
}

int labels_verify(struct array *array)
{
    bool wrong = false;

    lock_take(array->loop, &array->membership->label_lock);
    if (!array->view->suspended) {
        enum label_loss losses[MAX_COLUMNS] = {0};

        labels_check(array, losses);
        for (unsigned c = 0; c < array->columns; c++)
            wrong |= losses[c] != LOSS_NONE;
    }
    lock_give(&array->membership->label_lock);
    return publish(array, wrong);
}

int labels_commit(struct array *array)
{
    return publish(array, true);
}

int labels_advance(struct array *array)
{
    owe_tokens(array, true);
    return publish(array, false);
}

int labels_renew(struct array *array)
{
    owe_tokens(array, false);
    return publish(array, false);
}

/* Another fiber may have failed a member, and the caller's writes may have skipped that member. So
 * this waits for owed tokens even if `faults` has none. */
int faults_fail_members(struct array *array, const struct faults *faults)
{
    fail_members(array, faults);
    if (array->membership->generation_owed)
        return publish(array, false);
    return array->view->suspended ? -1 : 0;
}

/* Half of the metadata devices or fewer could be a set that the others have left behind. If all
 * have just agreed, half may go on, as they would have done had the volume not paused. */
void quorum_check(struct array *array, bool agreed)
{
    const struct member *absent = NULL;
    const struct label *label = array->label;
    unsigned expected = 0, present = 0;

    /* Until the records have moved, the new members have no say: the old ones may not all have
     * heard of them. */
    FOR_COLUMNS (array, member, array->first_metadev, MIN(record_slots(label), array->columns)) {
        if (!(entry_of(array, member)->flags & ENTRY_HOLDS_RECORDS))
            continue;
        expected++;
        present += member->active;
        absent = absent || member->active ? absent : member;
    }
    if (2 * present + agreed > expected || !absent || members_out(array) > array_tolerance(array))
        return;
    own_view(array)->lacks_quorum = true;
    array_halt_with(array, advise(array, ADVISE_RECONNECT_OR_FAIL, absent),
                    "only %u of the %u labelled members of %s %s may be out of date", present,
                    expected, array->spec.name,
                    plural(present, "is here, and it", "are here, and they"));
}
