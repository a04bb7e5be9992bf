/* Room in the journal, and retiring batches to make more. */
#include "volume/granules.h"
#include "volume/journal.h"

/* Even, so that record pages that are made without a batch can have a number of their own. */
static uint64_t number_batch(struct array *array)
{
    uint64_t batch = next_batch(array);

    return batch % 2 ? next_batch(array) : batch;
}

bool journal_is_dirty(const struct volume *volume)
{
    return volume->journal.entries || volume->cache.dirty_count;
}

static int retire(struct volume *volume, unsigned half, uint64_t batch)
{
    struct array *array = volume->array;
    struct journal *journal = &volume->journal;
    struct faults faults = {0};

    while (journal->in_flight[half])
        loop_wait(array->loop, &journal->changed, NEVER);

    /* Each of these granules is written or owed by now. */
    uint8_t *map = memcpy(NEW(uint8_t, MAX_MAP_BYTES), volume->cache.map, array->label->map_bytes);
    int result = cache_store(volume);

    if (!result) {
        faults_flush(array, &faults);
        result = faults_settle(array, &faults);
    }
    if (!result) {
        memcpy(label_map(array->label), map, array->label->map_bytes);
        array->label->retired = batch;
        result = labels_renew(array);
    }
    if (!result)
        journal->retired = batch;
    free(map);
    return result;
}

/* While nobody holds the lock, the half that is not being filled is retired, durably. */
int journal_checkpoint(struct volume *volume)
{
    struct array *array = volume->array;
    struct journal *journal = &volume->journal;

    lock_take(array->loop, &journal->checkpoint);
    journal->checkpoint_wanted = false;
    journal->half ^= 1;
    journal->entries = 0;
    memset(journal->used, 0, sizeof journal->used);
    loop_wake(&journal->changed);
    journal->retiring = number_batch(array);

    int result = retire(volume, journal->half ^ 1, journal->retiring);

    lock_give(&journal->checkpoint);
    loop_wake(&journal->changed);
    return result;
}

static void checkpoint_aside(void *arg)
{
    struct volume *volume = arg;

    journal_checkpoint(volume);
    volume_leave(volume);
}

static void want_checkpoint(struct volume *volume)
{
    if (volume->journal.checkpoint_wanted || volume->journal.checkpoint.held)
        return;
    volume->journal.checkpoint_wanted = true;
    volume_enter(volume);
    loop_spawn(volume->array->loop, checkpoint_aside, volume);
}

static bool has_room(const struct volume *volume, const uint64_t *sizes)
{
    FOR_EACH_HOME (volume->array, member)
        if (volume->journal.used[member->column] + sizes[member->column] >
            journal_half_bytes(volume->array->label))
            return false;
    return volume->cache.dirty_count < volume->cache.limit;
}

int journal_reserve(struct volume *volume, const uint64_t *sizes, uint64_t *offsets,
                    struct journal_head *head)
{
    struct array *array = volume->array;
    struct journal *journal = &volume->journal;

    while (!array->halted && !has_room(volume, sizes)) {
        if (volume->cache.dirty_count >= volume->cache.limit)
            REACHED(array->env, cache_waits);
        want_checkpoint(volume);
        loop_wait(array->loop, &journal->changed, NEVER);
    }
    if (array->halted)
        return -1;
    if (volume->cache.dirty_count > volume->cache.limit / 2)
        want_checkpoint(volume);
    FOR_EACH_HOME (array, member) {
        offsets[member->column] = LOG_OFFSET + journal->half * journal_half_bytes(array->label) +
                                  journal->used[member->column];
        journal->used[member->column] += sizes[member->column];
        if (member->active)
            setbit(head->participants, member->column);
    }
    head->batch = number_batch(array);
    journal->entries++;
    journal->in_flight[journal->half]++;
    return (int)journal->half;
}

void journal_release(struct volume *volume, unsigned half)
{
    volume->journal.in_flight[half]--;
    loop_wake(&volume->journal.changed);
}

/* Each granule that is written lets one waiting write go on, so none waits for a whole checkpoint.
 */
bool journal_begin_first_write(struct volume *volume, const struct row_update *updates,
                               unsigned count)
{
    struct array *array = volume->array;
    struct journal *journal = &volume->journal;
    unsigned recorded = 0;

    while (recorded < count && cache_is_recorded(volume, updates[recorded].row))
        recorded++;
    if (recorded == count)
        return false;
    lock_take(array->loop, &journal->first_write_turn);
    while (!array->halted &&
           volume->cache.owed_count + journal->first_writes >= granules_most_owed(volume)) {
        REACHED(array->env, granule_waits);
        if (volume->cache.owed_count)
            want_checkpoint(volume);
        loop_wait(array->loop, &journal->changed, NEVER);
    }
    lock_give(&journal->first_write_turn);
    journal->first_writes++;
    return true;
}

void journal_end_first_write(struct volume *volume)
{
    volume->journal.first_writes--;
    loop_wake(&volume->journal.changed);
    if (!volume->array->halted && volume->cache.owed_count > granules_most_owed(volume) / 8)
        want_checkpoint(volume);
}
