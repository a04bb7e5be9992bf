/* A transaction's way through the journal and into place. */
#include "device/run.h"
#include "journal/journal.h"
#include "layout/geometry.h"
#include "membership/access.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "records/records.h"
#include "runtime/log.h"

#include <errno.h>

#define FULL_WARNING_GAP (60 * SECOND)
#define COMMITTERS 8
#define MOST_JOURNALING 4
/* A round that takes longer is taken to be spent on seeks. */
#define SEEKING_TIME (2 * MILLISECOND)
#define BACKLOG_BYTES MIB /* of one column */
#define MAX_ROWS 2048
#define COPY_BYTES                                                                                 \
    (3 * MIB / 2) /* of one transaction's scattered blocks, over all metadata devices */

struct commit {
    struct array *array;
    struct commit_queue *queue;
    struct journal_head head;
    unsigned carried[MAX_COLUMNS]; /* blocks, by metadata device */
    unsigned copied[MAX_COLUMNS];  /* of those, the scattered ones */
    unsigned most_carried, all_copied;
    bool any_unallocated, full, durable;
    uint64_t offsets[MAX_COLUMNS];
    struct run runs[MAX_COLUMNS];
    struct group group;
    struct faults faults;
    struct row_update *updates[MAX_ROWS]; /* these two come last */
    struct journal_item items[MAX_ROWS];
};

/* The metadata devices that carry a block: from the first of these members up to the second. */
static void carriers(const struct array *array, uint64_t row, unsigned column, unsigned *from,
                     unsigned *to)
{
    bool everywhere = column < array->first_metadev;

    *from = everywhere ? array->first_metadev : geometry_member(array->label, row, column);
    *to = everywhere ? array->columns : *from + 1;
}

/* Adds the row, unless the entry might then be too large. */
static bool admit(struct commit *commit, struct row_update *update)
{
    const struct array *array = commit->array;
    const struct label *label = array->label;
    struct journal_item item = {.row = update->row};
    size_t head_bytes = journal_head_bytes(label, commit->head.count + 1);
    unsigned everywhere = 0;

    for (unsigned c = 0; !update->unallocated && c < array->columns; c++)
        if (update->bytes[c] && member_may_write(array, member_at(array, update->row, c))) {
            setbit(item.columns, c);
            everywhere += c < array->first_metadev;
        }
    if (commit->head.count &&
        (commit->head.count == MAX_ROWS || head_bytes > MAX_HEAD_BYTES ||
         head_bytes + (size_t)(commit->most_carried + everywhere + 1) * label->block_size >
             journal_entry_limit(label)))
        return false;
    update->scattered &=
        (commit->all_copied + (size_t)everywhere * array->m + array->columns) * label->block_size <=
        COPY_BYTES;
    for (unsigned c = 0, metadev, end; c < array->columns; c++) {
        if (!isset(item.columns, c))
            continue;
        for (carriers(array, update->row, c, &metadev, &end); metadev < end; metadev++) {
            commit->carried[metadev]++;
            commit->most_carried = MAX(commit->most_carried, commit->carried[metadev]);
            commit->copied[metadev] += update->scattered;
            commit->all_copied += update->scattered;
        }
    }
    commit->any_unallocated |= update->unallocated;

    /* In the order of the rows, so that each member gets its blocks in one sweep. */
    unsigned at = commit->head.count++;

    for (; at && commit->items[at - 1].row > item.row; at--) {
        commit->items[at] = commit->items[at - 1];
        commit->updates[at] = commit->updates[at - 1];
    }
    commit->items[at] = item;
    commit->updates[at] = update;
    return true;
}

static void begin_runs(struct commit *commit, bool metadevs)
{
    FOR_EACH_MEMBER (commit->array, member)
        commit->runs[member->index] = (struct run){
            .group = &commit->group,
            .disk = metadevs ? member->metadev : member->disk,
            .result = &(metadevs ? commit->faults.metadev : commit->faults.blocks)[member->index],
            .writing = true};
}

static void end_runs(struct commit *commit)
{
    for (unsigned c = 0; c < commit->array->columns; c++)
        run_end(&commit->runs[c]);
    group_wait(&commit->group);
}

static int fail_faulty_members(struct commit *commit)
{
    int result = faults_fail_members(commit->array, &commit->faults);

    commit->faults = (struct faults){0};
    return result;
}

static void tell_of_fullness(struct array *array, const struct member *member, int error)
{
    int64_t now = loop_now(array->loop);

    if (now < array->log->journal.next_full_warning)
        return;
    array->log->journal.next_full_warning = now + FULL_WARNING_GAP;
    log_line(LOG_ERR,
             "%s: cannot write to %s (%s): %s; writes to fresh space fail until it has room",
             array->spec.name, member->name, member->disk->path, strerror(-error));
}

static bool goes_first(const struct array *array, const struct row_update *update, unsigned column)
{
    return column < array->first_metadev && update->bytes[column] && update->data_first;
}

/* The columns before this one are written first. */
static unsigned first_columns(const struct commit *commit)
{
    for (unsigned i = 0; i < commit->head.count; i++)
        for (unsigned c = 0; c < commit->array->first_metadev; c++)
            if (goes_first(commit->array, commit->updates[i], c))
                return commit->array->first_metadev;
    return 0;
}

/* A member that joined after the transaction was formed is not in its items: its rebuild catches
 * up. */
static int write_in_place(struct commit *commit, bool unallocated, unsigned from, unsigned to)
{
    struct array *array = commit->array;
    bool flushed[MAX_COLUMNS] = {0};

    begin_runs(commit, false);
    for (unsigned i = 0; i < commit->head.count; i++)
        for (unsigned c = from; c < to; c++) {
            const struct row_update *update = commit->updates[i];

            if (!update->bytes[c] || update->unallocated != unallocated)
                continue;

            const struct member *member = member_at(array, update->row, c);

            if (!member_may_write(array, member))
                continue;
            run_add(&commit->runs[member->index], update->bytes[c],
                    member_offset(array, member, update->row),
                    member_bytes(array, member, update->row));
            flushed[member->index] |= unallocated || goes_first(array, update, c);
        }
    end_runs(commit);
    FOR_EACH_MEMBER (array, member)
        if (flushed[member->index] && member->serving)
            group_flush(&commit->group, member->disk, &commit->faults.blocks[member->index]);
    group_wait(&commit->group);

    /* Nothing refers to unallocated blocks yet, so a full filesystem need cost only this
     * transaction. */
    FOR_EACH_MEMBER (array, member) {
        int *fault = &commit->faults.blocks[member->index];

        if (!unallocated || !fault_calls_for_room(array, member, *fault))
            continue;
        tell_of_fullness(commit->array, member, *fault);
        *fault = 0;
        commit->full = true;
    }
    return fail_faulty_members(commit) || commit->full ? -1 : 0;
}

static void carry_blocks(struct commit *commit, uint8_t *copies)
{
    const struct array *array = commit->array;
    size_t size = array->label->block_size;
    uint8_t *next_copy[MAX_COLUMNS] = {0};

    FOR_EACH_METADEV (array, member) {
        next_copy[member->index] = copies;
        copies += commit->copied[member->index] * size;
    }
    for (unsigned c = 0; c < array->columns; c++)
        for (unsigned i = 0, metadev, end; i < commit->head.count; i++) {
            const struct row_update *update = commit->updates[i];

            if (!isset(commit->items[i].columns, c))
                continue;
            for (carriers(array, update->row, c, &metadev, &end); metadev < end; metadev++) {
                uint8_t *bytes = update->bytes[c];

                if (!isset(commit->head.participants, metadev) || !array->members[metadev].active)
                    continue;
                if (update->scattered) {
                    bytes = memcpy(next_copy[metadev], bytes, size);
                    next_copy[metadev] += size;
                }
                run_add(&commit->runs[metadev], bytes, commit->offsets[metadev], size);
                commit->offsets[metadev] += size;
            }
        }
}

/*
 * The participants are the metadata devices that carry a block, and others until m+1 of them count.
 * Then m may be absent or wrong, and one still tells recovery of the transaction. The others take
 * turns.
 */
static void choose_participants(struct commit *commit)
{
    const struct array *array = commit->array;
    unsigned metadevs = array->columns - array->first_metadev, counting = 0;

    FOR_EACH_METADEV (array, member)
        if (member->active && commit->carried[member->index]) {
            setbit(commit->head.participants, member->index);
            counting += member->state == MEMBER_OK;
        }
    for (unsigned n = 0; n < metadevs && counting <= array->m; n++) {
        const struct member *member =
            &array->members[array->first_metadev + (commit->head.txn / 2 + n) % metadevs];

        if (member->active && !commit->carried[member->index]) {
            setbit(commit->head.participants, member->index);
            counting += member->state == MEMBER_OK;
        }
    }
}

static void flush_participants(struct commit *commit)
{
    FOR_EACH_METADEV (commit->array, member)
        if (isset(commit->head.participants, member->index) && member->active)
            group_flush(&commit->group, member->metadev, &commit->faults.metadev[member->index]);
    group_wait(&commit->group);
}

static int write_journal(struct commit *commit)
{
    struct array *array = commit->array;
    const struct label *label = array->label;
    size_t head_bytes = journal_head_bytes(label, commit->head.count);
    size_t loan = head_bytes + (size_t)commit->all_copied * label->block_size;
    uint8_t *head = share_take(array, &commit->array->records->share, array->env->metadata, loan);

    for (unsigned i = 0; i < commit->head.count; i++)
        journal_put_item(label, head, i, &commit->items[i], commit->head.txn,
                         commit->updates[i]->blocks);
    journal_seal(label, head, &commit->head);
    begin_runs(commit, true);
    FOR_EACH_METADEV (array, member) {
        if (isset(commit->head.participants, member->index) && member->active)
            run_add(&commit->runs[member->index], head, commit->offsets[member->index], head_bytes);
        commit->offsets[member->index] += head_bytes;
    }
    carry_blocks(commit, head + head_bytes);
    end_runs(commit);
    share_give(&commit->array->records->share, array->env->metadata, head, loan);
    flush_participants(commit);
    return fail_faulty_members(commit);
}

/* Makes the transaction durable. Returns its half of the journal, or -1 if it has none. */
static int make_durable(struct commit *commit)
{
    struct array *array = commit->array;
    uint64_t sizes[MAX_COLUMNS] = {0};

    if (array->view->suspended ||
        (commit->any_unallocated && write_in_place(commit, true, 0, array->columns)))
        return -1;
    /* One that takes no part keeps a gap, since a replay works out from the earlier transactions
     * where an entry belongs. */
    FOR_EACH_METADEV (array, member)
        sizes[member->index] = journal_head_bytes(array->label, commit->head.count) +
                               (uint64_t)commit->carried[member->index] * array->label->block_size;

    int half = journal_reserve(array, sizes, commit->offsets, &commit->head);

    if (half < 0)
        return -1;
    choose_participants(commit);

    int64_t began = loop_now(array->loop);

    /* A member that the transaction leaves out must have failed in the labels first, or a replay
     * would go past it while it still counts as current. */
    commit->durable = !fail_faulty_members(commit) && !write_journal(commit);
    commit->queue->round_time = loop_now(array->loop) - began;
    return half;
}

static void apply(struct commit *commit)
{
    struct array *array = commit->array;
    unsigned first = first_columns(commit);

    for (unsigned i = 0; i < commit->head.count; i++)
        record_apply(array, commit->updates[i]->row, commit->head.txn, commit->updates[i]->blocks);
    if (!first || !write_in_place(commit, false, 0, first))
        write_in_place(commit, false, first, array->columns);
}

/* Takes the rows that wait. On hard disks, it first gives the writes that are still being computed
 * a moment to join, since a second transaction would cost a seek. */
static void gather(struct commit *commit)
{
    struct loop *loop = commit->array->loop;
    struct commit_queue *queue = commit->queue;

    if (queue->round_time > SEEKING_TIME && queue->writers > queue->callers)
        loop_wait(loop, &queue->gathered, loop_deadline(loop, SEEKING_TIME / 2));
    while (!STAILQ_EMPTY(&queue->rows) && admit(commit, STAILQ_FIRST(&queue->rows)))
        STAILQ_REMOVE_HEAD(&queue->rows, link);
    queue->queued -= commit->head.count;
    queue->gathering = false;
}

static void committer(void *arg);

/* One that has had to leave its shard must not take all its successors along. */
static void committer_on_shard(void *arg)
{
    struct commit_queue *queue = arg;

    run_on_shard(queue->array, queue->shard, committer, queue);
}

/* Fast members take several transactions at once, which shards give them by having one each. Hard
 * disks take one, unless there is a backlog, so that the rows which come meanwhile share the seeks
 * of the next. */
static void start_committer(struct commit_queue *queue)
{
    const struct array *array = queue->array;
    bool may_overlap = (!queue->shard && queue->round_time <= SEEKING_TIME) ||
                       (uint64_t)queue->queued * array->label->block_size >= BACKLOG_BYTES;

    if (!queue->queued || queue->gathering || queue->committers == COMMITTERS ||
        queue->journaling >= (may_overlap ? MOST_JOURNALING : 1))
        return;
    queue->gathering = true;
    queue->committers++;
    queue->journaling++;
    loop_spawn(array->loop,
               queue->shard == loop_shard(array->loop) ? committer : committer_on_shard, queue);
}

/* The tables are long, and only their first `head.count` entries are used, so they stay dirty. */
static void committer(void *arg)
{
    struct commit_queue *queue = arg;
    struct array *array = queue->array;
    struct commit *commit = recycler_take(&queue->commits, sizeof *commit);

    memset(commit, 0, offsetof(struct commit, updates));
    commit->array = array;
    commit->queue = queue;
    commit->group.io = &array->env->io;
    gather(commit);
    start_committer(queue);

    int half = make_durable(commit);

    queue->journaling--;
    start_committer(queue);
    if (commit->durable)
        apply(commit);
    if (half >= 0)
        journal_release(array, (unsigned)half);
    for (unsigned i = 0; i < commit->head.count; i++) {
        struct commit_wait *wait = commit->updates[i]->wait;

        if (commit->full)
            wait->result = -ENOSPC;
        if (--wait->pending == 0)
            loop_wake(&wait->waiters);
    }
    if (loop_shard(array->loop))
        REACHED(array->env, shard_commits);
    recycler_give(&queue->commits, commit, sizeof *commit);
    queue->committers--;
    start_committer(queue);
    if (!queue->committers && array->log->journal.draining)
        journal_announce(array);
}

int journal_commit(struct array *array, struct row_update *updates, unsigned count)
{
    struct commit_wait wait = {.pending = count};
    bool first_write = journal_begin_first_write(array, updates, count);
    struct commit_queue *queue = log_commit_queue(array);

    for (unsigned i = 0; i < count; i++) {
        updates[i].wait = &wait;
        STAILQ_INSERT_TAIL(&queue->rows, &updates[i], link);
    }
    queue->queued += count;
    if (++queue->callers >= queue->writers)
        loop_wake(&queue->gathered);
    start_committer(queue);
    while (wait.pending)
        loop_wait(array->loop, &wait.waiters, NEVER);
    queue->callers--;
    if (first_write)
        journal_end_first_write(array);
    return array->view->suspended ? -EIO : wait.result;
}
