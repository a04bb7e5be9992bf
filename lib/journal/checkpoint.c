/* Room in the journal, and retiring transactions to make more. */
#include "journal/journal.h"
#include "layout/geometry.h"
#include "membership/label_notes.h"
#include "membership/quorum.h"
#include "records/granules.h"
#include "records/pages.h"
#include "records/sparse.h"

#define PAUSE (500 * MILLISECOND)
#define LONGEST_GAP (30 * SECOND)

/* Even, so that record pages that are made without a transaction can have a number of their own. */
static uint64_t number_txn(struct array *array)
{
    uint64_t txn = next_txn(array);

    return txn % 2 ? next_txn(array) : txn;
}

/* A checkpoint costs every member a dozen seeks, and saves writes when pages change again. */
bool journal_checkpoint_is_due(const struct array *array)
{
    const struct journal *journal = &array->log->journal;
    int64_t now = loop_now(array->loop);

    return (journal->entries || array->records->dirty_count) &&
           (now - journal->last_commit >= PAUSE || now - journal->oldest_commit >= LONGEST_GAP);
}

static int retire(struct array *array, unsigned half, uint64_t txn)
{
    struct journal *journal = &array->log->journal;
    struct faults faults = {0};

    while (journal->in_flight[half])
        loop_wait(array->loop, &journal->changed, NEVER);

    /* Each of these granules is written or owed by now. */
    uint8_t *map =
        memcpy(NEW(uint8_t, MAX_MAP_BYTES), array->records->map, array->label->map_bytes);
    int result = records_store(array);

    if (!result) {
        faults_flush(array, &faults);
        result = faults_fail_members(array, &faults);
    }
    if (!result) {
        if (sparse_span(array) &&
            memcmp(map, label_map(array->label), array->label->map_bytes) != 0)
            label_note_sparse_granules(array);
        label_note_map(array, map);
        label_note_retired(array, txn);
        result = labels_renew(array);
    }
    if (!result)
        journal->retired = txn;
    free(map);
    return result;
}

/* While nobody holds the lock, the half that is not being filled is retired, durably. */
int journal_checkpoint(struct array *array)
{
    struct journal *journal = &array->log->journal;

    lock_take(array->loop, &journal->checkpoint);
    journal->checkpoint_wanted = false;
    journal->half ^= 1;
    journal->entries = 0;
    memset(journal->used, 0, sizeof journal->used);
    loop_wake(&journal->changed);
    array->records->retiring = number_txn(array);

    int result = retire(array, journal->half ^ 1, array->records->retiring);

    lock_give(&journal->checkpoint);
    loop_wake(&journal->changed);
    loop_wake(&array->records->owing_eased);
    return result;
}

void journal_spawn(struct array *array, void (*main)(void *array))
{
    array->log->journal.fibers++;
    loop_spawn(array->loop, main, array);
}

void journal_leave(struct array *array)
{
    if (!--array->log->journal.fibers)
        loop_wake(&array->log->journal.changed);
}

void journal_drain(struct array *array)
{
    while (array->log->journal.fibers)
        loop_wait(array->loop, &array->log->journal.changed, NEVER);
    recycler_empty(&array->log->journal.commits);
}

static void checkpoint_aside(void *array)
{
    journal_checkpoint(array);
    journal_leave(array);
}

static void want_checkpoint(struct array *array)
{
    if (array->log->journal.checkpoint_wanted || array->log->journal.checkpoint.held)
        return;
    array->log->journal.checkpoint_wanted = true;
    journal_spawn(array, checkpoint_aside);
}

static bool has_room(const struct array *array, const uint64_t *sizes)
{
    FOR_EACH_METADEV (array, member)
        if (array->log->journal.used[member->index] + sizes[member->index] >
            journal_half_bytes(array->label))
            return false;
    return array->records->dirty_count < array->records->limit;
}

int journal_reserve(struct array *array, const uint64_t *sizes, uint64_t *offsets,
                    struct journal_head *head)
{
    struct journal *journal = &array->log->journal;

    while (!array->view->suspended && !has_room(array, sizes)) {
        if (array->records->dirty_count >= array->records->limit)
            REACHED(array->env, cache_waits);
        want_checkpoint(array);
        loop_wait(array->loop, &journal->changed, NEVER);
    }
    if (array->view->suspended)
        return -1;
    if (array->records->dirty_count > array->records->limit / 2)
        want_checkpoint(array);
    FOR_EACH_METADEV (array, member) {
        offsets[member->index] = LOG_OFFSET + journal->half * journal_half_bytes(array->label) +
                                 journal->used[member->index];
        journal->used[member->index] += sizes[member->index];
        assert(journal->used[member->index] <= journal_half_bytes(array->label));
    }
    head->txn = number_txn(array);
    journal->last_commit = loop_now(array->loop);
    if (!journal->entries++)
        journal->oldest_commit = journal->last_commit;
    journal->in_flight[journal->half]++;
    return (int)journal->half;
}

void journal_release(struct array *array, unsigned half)
{
    array->log->journal.in_flight[half]--;
    loop_wake(&array->log->journal.changed);
}

/* Each granule that is written lets one waiting write go on, so none waits for a whole
 * checkpoint. */
bool journal_begin_first_write(struct array *array, const struct row_update *updates,
                               unsigned count)
{
    struct journal *journal = &array->log->journal;
    unsigned recorded = 0;

    while (recorded < count && row_is_recorded(array, updates[recorded].row))
        recorded++;
    if (recorded == count)
        return false;
    lock_take(array->loop, &journal->first_write_turn);
    while (!array->view->suspended &&
           array->records->owed_count + journal->first_writes >= granules_most_owed(array)) {
        REACHED(array->env, granule_waits);
        if (array->records->owed_count)
            want_checkpoint(array);
        loop_wait(array->loop, &array->records->owing_eased, NEVER);
    }
    lock_give(&journal->first_write_turn);
    journal->first_writes++;
    return true;
}

void journal_end_first_write(struct array *array)
{
    array->log->journal.first_writes--;
    loop_wake(&array->records->owing_eased);
    if (!array->view->suspended && array->records->owed_count > granules_most_owed(array) / 8)
        want_checkpoint(array);
}
