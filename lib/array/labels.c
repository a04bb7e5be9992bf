#include "array/labels.h"

#include "array/health.h"
#include "array/label_check.h"
#include "array/member.h"
#include "array/status.h"
#include "array/twin.h"
#include "base/parallel.h"

#include <errno.h>

/* A home one token behind may only have missed a label write, so it counts as current.
 * Leaving a home behind therefore takes two. */
#define TOKENS_PER_ADVANCE 2
#define BUFFER_BYTES (2 * MIB)

static int read_copy(struct array_env *env, struct disk *disk, unsigned copy,
                     enum label_verdict *verdict, struct label **label)
{
    uint64_t offset = geometry_label_offset(copy, disk->info.stamp.size);
    uint8_t *bytes = arena_take_surely(env->metadata, LABEL_AREA_BYTES);
    int result = disk_read(disk, bytes, offset, PAGE_BYTES);
    size_t span = result ? 0 : label_span(bytes);

    if (span > PAGE_BYTES)
        result = disk_read(disk, bytes, offset, span);
    *verdict = result ? LABEL_DAMAGED : label_decode(bytes, span, label);
    arena_give(env->metadata, bytes, LABEL_AREA_BYTES);
    return result;
}

int labels_read(struct array_env *env, struct disk *disk, struct labels *labels)
{
    struct label *copy[2] = {0};
    int first = read_copy(env, disk, 0, &labels->verdict[0], &copy[0]);
    int second = read_copy(env, disk, 1, &labels->verdict[1], &copy[1]);

    labels->placement = PLACEMENT_HERE;
    if (!copy[0] && copy[1]) {
        labels->placement = placement_judge(env, disk, copy[1]);
        labels->end_self = copy[1]->self;
        memcpy(labels->end_uuid, copy[1]->uuid, UUID_BYTES);
    }
    /* A member that is copied to a larger disk leaves that disk's old label at the end. */
    if (copy[0] && copy[1] &&
        (memcmp(copy[0]->uuid, copy[1]->uuid, UUID_BYTES) != 0 || copy[0]->self != copy[1]->self)) {
        labels->verdict[1] = LABEL_DAMAGED;
        labels->older = 1;
    } else {
        labels->older = copy[0] && !(copy[1] && label_newer(copy[1], copy[0]));
    }
    labels->newest = copy[!labels->older];
    free(copy[labels->older]);
    if (disk->dead || labels_too_new(labels) || labels->placement != PLACEMENT_HERE) {
        free(labels->newest);
        labels->newest = NULL;
    }
    if (disk->dead)
        return -ETIMEDOUT;
    return first && second ? first : 0;
}

static bool takes_blocks(const struct array *array, const struct member *member)
{
    if (array->volume)
        return member->serving;
    return member->active && member->disk->writable &&
           entry_of(array, member)->state != ENTRY_FAILED;
}

void faults_flush(struct array *array, struct faults *faults)
{
    struct group group = {.io = &array->env->io};

    FOR_EACH_MEMBER (array, member) {
        if (member->active && !array->read_only)
            group_flush(&group, member->home, &faults->home[member->column]);
        if (member->disk != member->home && takes_blocks(array, member) &&
            !(is_data(array, member) && disk_is_flushed(member->disk)))
            group_flush(&group, member->disk, &faults->blocks[member->column]);
    }
    group_wait(&group);
}

void faults_flush_homes(struct array *array, struct faults *faults)
{
    struct group group = {.io = &array->env->io};

    FOR_EACH_HOME (array, member)
        if (member->active)
            group_flush(&group, member->home, &faults->home[member->column]);
    group_wait(&group);
}

static bool home_failed(const struct member *member, const struct faults *faults)
{
    return faults->home[member->column] ||
           (faults->blocks[member->column] && member->home == member->disk);
}

static int fault_of(const struct array *array, const struct member *member,
                    const struct faults *faults)
{
    if (member->active && faults->home[member->column])
        return faults->home[member->column];
    return (array->volume ? member->serving : member->active) ? faults->blocks[member->column] : 0;
}

/* If a volume went on with under half of its homes, the rest would be free to start alone. */
bool faults_are_bearable(const struct array *array, const struct faults *faults)
{
    unsigned homes = 0, out = 0;

    FOR_EACH_MEMBER (array, member) {
        int error = fault_of(array, member, faults);

        if (error == -ENOSPC || error == -EDQUOT)
            return false;
        homes += holds_records(array, member) && !home_failed(member, faults);
        out += error || member->state != MEMBER_OK;
    }
    return homes && !array->awaits_fail &&
           (!array->volume || (out <= array->m && 2 * homes >= array->agreed_homes));
}

static void owe_tokens(struct array *array, bool generation)
{
    array->tokens_owed = TOKENS_PER_ADVANCE;
    array->generation_owed |= generation;
    array->failures++;
}

/* A volume takes a stale member back by itself, but a failed one only when told to. */
static void fail_member(struct array *array, struct member *member, bool with_home, int error)
{
    struct entry *entry = entry_of(array, member);

    if (with_home) {
        member->active = false;
        entry->flags &= ~ENTRY_HOLDS_RECORDS;
    }
    /* A write that has hung may yet move its mtime. */
    if (array->volume && !member->disk->dead)
        member_note_leaving(array, member);
    entry->flags |= array->volume ? ENTRY_MISSED_WRITES : 0;
    member_leave_behind(array, member, array->volume ? ENTRY_STALE : ENTRY_FAILED);
    member_set(member, MEMBER_FAILED, "%s",
               error == -ETIMEDOUT   ? "does not answer within io_timeout"
               : error == -ECANCELED ? "was taken out"
               : error == -ENODATA   ? "has lost its contents"
               : error == -ENOTEMPTY ? "holds something else, which was left as it is"
               : error == -EILSEQ    ? "has been overwritten"
                                     : strerror(-error));
    if (with_home && (error == -ENODATA || error == -EILSEQ)) {
        entry->missed_after = 0;
        member->emptied = error == -ENODATA;
    }
    member->label_sum = 0;
    member->serving = false;
    member->readable &= !array->volume;
    array->dropped = true;
    owe_tokens(array, true);
}

/* Changes only what is in memory. */
static void fail_members(struct array *array, const struct faults *faults)
{
    const struct member *first = NULL;

    if (twins_drop_failed(array))
        owe_tokens(array, true);
    FOR_EACH_MEMBER (array, member)
        if (!first && fault_of(array, member, faults))
            first = member;
    if (!first || array->halted)
        return;
    if (!faults_are_bearable(array, faults)) {
        array_halt(
            array, OUTCOME_FAILED,
            "cannot use %s (%s): %s; what was protected still is. Put that right, then try again",
            first->name, (faults->home[first->column] ? first->home : first->disk)->path,
            strerror(-fault_of(array, first, faults)));
        return;
    }
    FOR_EACH_MEMBER (array, member)
        if (fault_of(array, member, faults))
            fail_member(array, member, home_failed(member, faults),
                        fault_of(array, member, faults));
    status_publish(array);
}

/* Some homes' labels, on their way. */
struct label_writes {
    struct array *array;
    struct faults *faults;
    unsigned from, to;
    size_t room;
    uint8_t *bytes;                 /* for each home, its label and then a page to read into */
    uint64_t expected[MAX_COLUMNS]; /* of the copy that is not being written, or 0 */
};

static uint8_t *label_bytes(const struct label_writes *writes, unsigned column)
{
    return writes->bytes + (column - writes->from) * (writes->room + PAGE_BYTES);
}

static uint64_t copy_offset(const struct member *member, unsigned step)
{
    return geometry_label_offset(member->older_label ^ step, member->home->info.stamp.size);
}

/* A home may be emptied after labels_check() has looked, and rewriting both copies would then hide
 * that. So the other copy is read while this one is flushed. */
static void write_copy(struct label_writes *writes, unsigned step)
{
    struct array *array = writes->array;
    struct group group = {.io = &array->env->io};
    int *results = writes->faults->home, unread[MAX_COLUMNS] = {0};
    bool written[MAX_COLUMNS] = {0};

    FOR_COLUMNS (array, member, writes->from, writes->to)
        if ((written[member->column] = member->active && !results[member->column]))
            group_write(&group, member->home, label_bytes(writes, member->column),
                        copy_offset(member, step), writes->room, &results[member->column]);
    group_wait(&group);
    FOR_COLUMNS (array, member, writes->from, writes->to) {
        unsigned c = member->column;

        written[c] &= member->active;
        if (written[c])
            group_flush(&group, member->home, &results[c]);
        if (written[c] && writes->expected[c])
            group_read(&group, member->home, label_bytes(writes, c) + writes->room,
                       copy_offset(member, !step), PAGE_BYTES, &unread[c]);
    }
    group_wait(&group);
    FOR_COLUMNS (array, member, writes->from, writes->to) {
        unsigned c = member->column;
        bool sound = written[c] && !results[c];

        if (sound && writes->expected[c] && !unread[c] &&
            label_page_sum(label_bytes(writes, c) + writes->room) != writes->expected[c])
            member_flag_suspect(array, member, 0);
        /* One that joins between the two steps gets only one copy. */
        writes->expected[c] =
            sound && (!step || writes->expected[c]) ? label_page_sum(label_bytes(writes, c)) : 0;
    }
}

/* One copy at a time, the older first, so that a power cut leaves the newer or the new. */
static void write_some(struct array *array, struct label *label, unsigned from, unsigned to,
                       struct faults *faults)
{
    struct label_writes writes = {array, faults, from, to, label_room(label), NULL, {0}};
    size_t loan = (writes.room + PAGE_BYTES) * (to - from);

    writes.bytes = arena_take_surely(array->env->metadata, loan);
    for (label->self = from; label->self < to; label->self++) {
        label_encode(label, label_bytes(&writes, label->self));
        writes.expected[label->self] = array->members[label->self].label_sum;
    }
    write_copy(&writes, 0);
    write_copy(&writes, 1);
    FOR_COLUMNS (array, member, from, to)
        member->label_sum = member->active ? writes.expected[member->column] : 0;
    arena_give(array->env->metadata, writes.bytes, loan);
}

static void write_labels(struct array *array, struct faults *faults)
{
    array->label->sequence++;
    twins_note(array);
    FOR_EACH_MEMBER (array, member)
        if (is_data(array, member) ? entry_of(array, member)->state == ENTRY_OK : member->active)
            entry_of(array, member)->generation = array->label->generation;
    FOR_EACH_HOME (array, member)
        if (member->active)
            placement_note(array->label, member->column, member->home);

    struct label *label = label_copy(array->label);
    unsigned at_once = (unsigned)(BUFFER_BYTES / (label_room(label) + PAGE_BYTES));

    for (unsigned from = array->first_home; from < array->columns; from += at_once)
        write_some(array, label, from, MIN(from + at_once, array->columns), faults);
    free(label);
}

/* Frees `label`. */
static int write_first(struct array *array, struct label *label, struct disk *disk, unsigned self)
{
    size_t room = label_room(label);
    uint8_t *bytes = arena_take_surely(array->env->metadata, room);
    int result = 0;

    label->self = self;
    placement_note(label, self, disk);
    label_encode(label, bytes);
    for (unsigned copy = 0; !result && copy < 2; copy++)
        result = disk_write(disk, bytes, geometry_label_offset(copy, disk->info.stamp.size), room);
    arena_give(array->env->metadata, bytes, room);
    free(label);
    return result ? result : disk_flush(disk);
}

int labels_write_first(struct array *array, struct disk *disk, unsigned self)
{
    return write_first(array, label_copy(array->label), disk, self);
}

int labels_write_spare(struct array *array, struct disk *disk, bool sampled)
{
    struct label *label = label_copy(array->label);

    label->entries[0].flags =
        (label->entries[0].flags & ~ENTRY_SAMPLED) | (sampled ? ENTRY_SAMPLED : 0);
    return write_first(array, label, disk, SELF_SPARE);
}

struct roll_call {
    struct array *array;
    struct faults faults;
};

static void call_member(void *arg, unsigned column)
{
    struct roll_call *call = arg;
    const struct member *member = &call->array->members[column];

    if (member->active && !disk_answers(call->array, member->home))
        call->faults.home[column] = member->home->dead ? -ETIMEDOUT : -EIO;
    if (member->serving && member->disk != member->home && !disk_answers(call->array, member->disk))
        call->faults.blocks[column] = member->disk->dead ? -ETIMEDOUT : -EIO;
}

/* If more have gone than parity covers, none may be recorded as stale, or the array could not start
 * when they return. */
static void call_roll(struct array *array)
{
    for (uint64_t failures = 0; failures != array->failures && !array->halted;) {
        struct roll_call call = {.array = array};

        failures = array->failures;
        parallel(array->loop, array->columns, call_member, &call);
        fail_members(array, &call.faults);
    }
}

unsigned homes_count(const struct array *array, const struct disk *except)
{
    unsigned homes = 0;

    FOR_EACH_HOME (array, member)
        homes += holds_records(array, member) && member->home != except;
    return homes;
}

/* Once is rot, which may have struck elsewhere too. Twice running, the rewrite has not stayed. */
static void note_lost_label(struct array *array, struct member *member, bool lost)
{
    if (lost && member->lost_label)
        member_flag_failing(array, member, "its labels do not stay as they are written");
    else if (lost)
        member_flag_suspect(array, member, 0);
    member->lost_label = lost;
}

/* An emptied member that parity could not stand in for stays: only its labels may be gone, and
 * checksums decide which of its blocks are used. */
static void check_labels(struct array *array)
{
    enum label_loss losses[MAX_COLUMNS] = {0};
    struct faults faults = {0};

    labels_check(array, losses);
    FOR_EACH_HOME (array, member) {
        enum label_loss loss = losses[member->column];
        int *fault = &faults.home[member->column];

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
    struct label *label = array->label;

    if (array->read_only)
        return array->halted ? -1 : 0;
    lock_take(array->loop, &array->label_lock);
    /* The next start takes its batch numbers from the generation, so that has to keep up. */
    if (array->batch >> 32 > label->generation) {
        REACHED(array->env, generations_outrun);
        owe_tokens(array, true);
    }
    if (!array->halted && (anyway || array->tokens_owed))
        check_labels(array);
    for (; !array->halted && (anyway || array->tokens_owed); anyway = false) {
        if (array->volume && array->generation_owed)
            call_roll(array);
        if (array->halted)
            break;

        struct faults faults = {0};
        uint64_t failures = array->failures;

        /* A home that is one token behind first catches up, or it would fall two behind. */
        bool pays = array->tokens_owed && array->labels_agree;

        if (pays) {
            label->generation += array->generation_owed;
            label->previous_token = label->token;
            label->token = loop_random(array->loop);
        }
        array->zones_dirty = false;
        write_labels(array, &faults);
        array->labels_agree = true;
        fail_members(array, &faults);
        array->tokens_owed -= pays && failures == array->failures;
        array->generation_owed &= array->tokens_owed > 0;
        if (!array->tokens_owed)
            array->agreed_homes = homes_count(array, NULL);
    }
    lock_give(&array->label_lock);
    return array->halted ? -1 : 0;
}

int labels_verify(struct array *array)
{
    bool wrong = false;

    lock_take(array->loop, &array->label_lock);
    if (!array->halted) {
        enum label_loss losses[MAX_COLUMNS] = {0};

        labels_check(array, losses);
        for (unsigned c = 0; c < array->columns; c++)
            wrong |= losses[c] != LOSS_NONE;
    }
    lock_give(&array->label_lock);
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

/* It also waits for a failure that another fiber found, since these writes may have skipped it. */
int faults_settle(struct array *array, const struct faults *faults)
{
    fail_members(array, faults);
    if (array->generation_owed)
        return publish(array, false);
    return array->halted ? -1 : 0;
}
