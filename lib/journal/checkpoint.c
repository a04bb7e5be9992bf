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

    return (journal->entries || records_dirtiness(array)) &&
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

void journal_announce(struct array *array)
{
    pthread_mutex_lock(&array->log->places);
    loop_wake(&array->log->journal.changed);
    pthread_mutex_unlock(&array->log->places);
}

bool journal_has_fibers(const struct log *log)
{
    for (unsigned shard = 0; shard <= MAX_SHARDS; shard++)
        if (log->commit_queues[shard].committers)
            return true;
    return log->journal.checkpointers;
}

void journal_drain(struct array *array)
{
    array->log->journal.draining = true;
    while (journal_has_fibers(array->log))
        loop_wait(array->loop, &array->log->journal.changed, NEVER);
    array->log->journal.draining = false;
    for (unsigned shard = 0; shard <= MAX_SHARDS; shard++)
        recycler_empty(&array->log->commit_queues[shard].commits);
}

static void checkpoint_aside(void *arg)
{
    struct array *array = arg;

    journal_checkpoint(array);
    array->log->journal.checkpointers--;
    journal_announce(array);
}

static bool checkpoint_is_coming(const struct array *array)
{
    return array->log->journal.checkpoint_wanted || array->log->journal.checkpoint.held;
}

static void want_checkpoint(void *arg)
{
    struct array *array = arg;

    assert(loop_is_exclusive(array->loop));
    if (checkpoint_is_coming(array))
        return;
    array->log->journal.checkpoint_wanted = true;
    array->log->journal.checkpointers++;
    loop_spawn(array->loop, checkpoint_aside, array);
}

static bool has_room(const struct array *array, const uint64_t *sizes)
{
    FOR_EACH_METADEV (array, member)
        if (array->log->journal.used[member->index] + sizes[member->index] >
            journal_half_bytes(array->label))
            return false;
    return records_dirtiness(array) < array->records->limit;
}

/* Returns the half, or -1 if there is no room. */
static int take_place(struct array *array, const uint64_t *sizes, uint64_t *offsets,
                      struct journal_head *head)
{
    struct journal *journal = &array->log->journal;
    int64_t now = loop_now(array->loop);
    int half = -1;

    pthread_mutex_lock(&array->log->places);
    if (has_room(array, sizes)) {
        half = (int)journal->half;
        FOR_EACH_METADEV (array, member) {
            offsets[member->index] = LOG_OFFSET + journal->half * journal_half_bytes(array->label) +
                                     journal->used[member->index];
            journal->used[member->index] += sizes[member->index];
        }
        head->txn = number_txn(array);
        journal->last_commit = now;
        if (!journal->entries++)
            journal->oldest_commit = now;
        journal->in_flight[half]++;
    }
    pthread_mutex_unlock(&array->log->places);
    return half;
}

struct need {
    struct array *array;
    const uint64_t *sizes;
};

static void make_room(void *arg)
{
    const struct need *need = arg;
    struct array *array = need->array;

    while (!array->view->suspended && !has_room(array, need->sizes)) {
        if (records_dirtiness(array) >= array->records->limit)
            REACHED(array->env, cache_waits);
        want_checkpoint(array);
        loop_wait(array->loop, &array->log->journal.changed, NEVER);
    }
}

/* Every shard finds the journal full at once. If their transactions then went on in the main
 * thread, each step of each would stop them all. */
int journal_reserve(struct array *array, const uint64_t *sizes, uint64_t *offsets,
                    struct journal_head *head)
{
    int half = -1;

    if (records_dirtiness(array) > array->records->limit / 2 && !checkpoint_is_coming(array))
        loop_run_exclusively(array->loop, want_checkpoint, array);
    while (!array->view->suspended && (half = take_place(array, sizes, offsets, head)) < 0)
        loop_run_exclusively(array->loop, make_room, &(struct need){array, sizes});
    return half;
}

void journal_release(struct array *array, unsigned half)
{
    pthread_mutex_lock(&array->log->places);
    if (!--array->log->journal.in_flight[half] && half != array->log->journal.half)
        loop_wake(&array->log->journal.changed);
    pthread_mutex_unlock(&array->log->places);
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
    loop_exclusive(array->loop);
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
