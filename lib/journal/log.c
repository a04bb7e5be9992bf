#include "journal/log.h"

#include "journal/journal.h"
#include "journal/redo.h"
#include "layout/geometry.h"
#include "membership/service.h"

#include <stdatomic.h>

struct log *log_new(struct array *array)
{
    struct log *log = NEW(struct log, 1);

    STAILQ_INIT(&log->queue);
    for (unsigned shard = 0; shard <= MAX_SHARDS; shard++) {
        log->commit_queues[shard].array = array;
        log->commit_queues[shard].shard = shard;
        STAILQ_INIT(&log->commit_queues[shard].rows);
    }
    log->places = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    return log;
}

void log_reset(struct log *log)
{
    assert(STAILQ_EMPTY(&log->queue) && !journal_has_fibers(log));
    free(log->unretired);
    log->unretired = NULL;
    log->journal = (struct journal){0};
}

int log_begin_writes(struct array *array)
{
    if (array->view->writing || array->view->read_only)
        return array->view->suspended ? -1 : 0;
    if (array_begin_writes(array))
        return -1;
    return array->log->unretired ? redo_recover(array) : 0;
}

static void assert_sound(const struct array *array, const struct row_update *update)
{
    for (unsigned c = 0; c < array->columns; c++)
        assert(!update->bytes[c] || update->blocks[c].state == BLOCK_GOOD);
    for (unsigned c = array->k; c < array->columns; c++)
        assert(!update->bytes[c] == !update->bytes[array->k]);
    /* New data without new parity would leave the row unable to restore its other blocks. */
    for (unsigned c = 0; c < array->k; c++)
        assert(!update->bytes[c] || (update->bytes[array->k] && array->view->online));
}

static void note_change(struct change_watch *watch, uint64_t row)
{
    uint64_t unit = (row + watch->shift) / watch->unit_rows;
    uint8_t expected = UNIT_READ;

    if (unit < watch->unit_count &&
        atomic_compare_exchange_strong(&watch->units[unit], &expected, UNIT_CHANGED))
        watch->changed++;
}

int log_commit(struct array *array, struct row_update *updates, unsigned count)
{
    assert(array->view->writing && !array->view->read_only);
    assert(!count || updates[count - 1].row < geometry_rows(array->label));
    for (unsigned i = 0; i < count; i++) {
        assert(!i || updates[i - 1].row < updates[i].row);
        assert_sound(array, &updates[i]);
    }

    int result = (array->view->online ? journal_commit : redo_commit)(array, updates, count);

    for (unsigned i = 0; array->log->watch && i < count; i++)
        note_change(array->log->watch, updates[i].row);
    return result;
}

int log_checkpoint(struct array *array)
{
    return (array->view->online ? journal_checkpoint : redo_checkpoint)(array);
}

struct commit_queue *log_commit_queue(const struct array *array)
{
    return &array->log->commit_queues[loop_shard(array->loop)];
}

uint64_t log_retired(const struct array *array)
{
    return array->log->journal.retired;
}

bool log_needs_recovery(const struct array *array)
{
    return array->log->unretired;
}

bool log_awaits_row(const struct array *array, uint64_t row)
{
    for (unsigned i = 0; array->log->unretired && i < array->log->unretired->count; i++)
        if (array->log->unretired->rows[i] == row)
            return true;
    return false;
}

int log_recover(struct array *array)
{
    return array->log->unretired ? log_begin_writes(array) : 0;
}
