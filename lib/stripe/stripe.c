#include "stripe/stripe.h"

#include "membership/counters.h"
#include "membership/member.h"

#include <errno.h>

#define UNCHUNKED_GROUP_BYTES (256 * KIB)
#define GROUP_SCRATCH_BYTES (4 * MIB)

/* A group lies in one chunk, if the layout has chunks. */
struct stripes *stripes_new(const struct array *array)
{
    struct stripes *stripes = NEW(struct stripes, 1);
    uint64_t bytes = array->layout->bare_data ? UNCHUNKED_GROUP_BYTES : array->spec.chunk_size;

    while (bytes * stripe_places(array) > MAX(GROUP_SCRATCH_BYTES, array->env->stripe_bytes) ||
           bytes > (array->env->tuning.group_bytes ?: bytes))
        bytes /= 2;
    stripes->group_rows = (unsigned)MAX(bytes / array->spec.block_size, 1);
    stripes->zeros = NEW(uint8_t, (size_t)stripes->group_rows * array->spec.block_size);
    stripes->last_client = INT64_MIN;
    for (unsigned c = 0; c < array->columns; c++)
        stripes->no_record[c] = empty_block(array);
    matrix_encode(array->k, array->m, stripes->code);
    return stripes;
}

void stripes_free(struct stripes *stripes)
{
    free(stripes->zeros);
    free(stripes);
}

static size_t tables_bytes(const struct stripe *stripe)
{
    return (stripe->lock_count + stripe->count) * sizeof(void *) +
           (size_t)stripe->count * stripe->array->columns * sizeof *stripe->cells;
}

/* Offline there are no clients, and a job's requests never share a row, so nothing is locked. */
int stripe_begin(struct stripe *stripe)
{
    struct array *array = stripe->array;
    unsigned count = stripe->count, group_rows = array->stripes->group_rows;
    uint64_t first = stripe_row(stripe, 0), last = stripe_row(stripe, count - 1);

    if (array->view->online && stripe->access != ROWS_LOCKED)
        stripe->lock_count = (unsigned)(last / group_rows - first / group_rows + 1);
    stripe->locks = loop_take(array->loop, tables_bytes(stripe));
    stripe->records = (struct block_record **)(stripe->locks + stripe->lock_count);
    stripe->cells = (struct cell *)(stripe->records + count);
    for (unsigned n = 0; n < stripe->lock_count; n++) {
        stripe->locks[n] = group_find(array, first / group_rows + n);
        group_lock(array, stripe->locks[n], stripe->access == ROWS_EXCLUSIVE);
    }
    if (records_hold(&stripe->hold, array, first, last + 1))
        return -EIO;
    for (unsigned i = 0; i < count; i++)
        stripe->records[i] = row_is_in_gap(array->label, stripe_row(stripe, i))
                                 ? array->stripes->no_record
                                 : record_of(array, stripe_row(stripe, i));
    assert(!loop_shard(array->loop) || !members_out(array));
    /* Marks are counted in the label, which a shard does not change. */
    for (unsigned i = 0; i < count && loop_shard(array->loop); i++)
        if (row_is_marked(array, stripe->records[i]))
            loop_exclusive(array->loop);
    for (unsigned i = 0; stripe->slot && i < count; i++)
        for (unsigned c = 0; c < array->columns; c++)
            stripe_cell(stripe, i, c)->bytes = stripe_room(stripe, stripe->place[c], i);
    return 0;
}

static size_t scratch_bytes(const struct stripe *stripe)
{
    return stripe_places(stripe->array) * stripe->count * stripe->array->label->block_size;
}

void stripe_end(struct stripe *stripe)
{
    struct array *array = stripe->array;

    records_release(&stripe->hold);
    if (stripe->scratch)
        share_give(&array->stripes->scratch, array->env->scratch, stripe->scratch,
                   scratch_bytes(stripe));
    for (unsigned n = 0; n < stripe->lock_count; n++)
        group_unlock(array, stripe->locks[n]);
    loop_give(array->loop, stripe->locks, tables_bytes(stripe));
}

/* Readers share a lock, and commit marks. A row may be in only one transaction at a time, so they
 * must take turns. */
int stripe_commit(struct stripe *stripe, struct row_update *updates, unsigned count)
{
    struct array *array = stripe->array;
    int64_t began = loop_now(array->loop);

    assert(!array->view->online || stripe->access != ROWS_SHARED || stripe->locks[0]->marking.held);
    assert(!count || (updates->row >= stripe_row(stripe, 0) &&
                      updates[count - 1].row <= stripe_row(stripe, stripe->count - 1)));

    int result = log_commit(array, updates, count);

    if (count) {
        struct commit_queue *queue = log_commit_queue(array);

        queue->commit_time += (stripe_spent(stripe, TRACK_WRITE, began) - queue->commit_time) / 4;
    }
    return result;
}

uint8_t *stripe_room(struct stripe *stripe, unsigned place, unsigned i)
{
    if (!stripe->slot && !stripe->scratch)
        stripe->scratch = share_take(stripe->array, &stripe->array->stripes->scratch,
                                     stripe->array->env->scratch, scratch_bytes(stripe));
    return (stripe->slot ? stripe->slot->memory : stripe->scratch) +
           ((size_t)place * stripe->count + i) * stripe->array->label->block_size;
}

uint8_t *stripe_spare(struct stripe *stripe, unsigned spare, unsigned i)
{
    assert(spare < stripe->array->m);
    return stripe_room(stripe, stripe->array->columns + spare, i);
}

/* A job's request can be longer than a group. */
uint8_t *stripe_zeros(const struct stripe *stripe, unsigned i)
{
    const struct stripes *stripes = stripe->array->stripes;

    return stripes->zeros + (size_t)(i % stripes->group_rows) * stripe->array->label->block_size;
}

bool stripe_is_implicit_zeros(const struct stripe *stripe, unsigned i, unsigned column)
{
    const struct array *array = stripe->array;
    const struct block_record *record = &stripe_record(stripe, i)[column];

    return record->state == BLOCK_UNWRITTEN ||
           (record->state == BLOCK_VOID && record->sum == array->zero_sum) ||
           (column < array->first_metadev &&
            (!member_bytes(array, &array->members[column], stripe_row(stripe, i)) ||
             stripe_leaves_out(stripe, i, column)));
}

int64_t stripe_spent(const struct stripe *stripe, enum track track, int64_t began)
{
    struct interval time = {began, loop_now(stripe->array->loop)};

    stripe->array->counters->stage_time[track] += time.end - time.start;
    if (stripe->slot)
        trace_add(stripe->slot->trace, (struct trace_span){NULL, track, stripe->slot->batch, time});
    return time.end - time.start;
}
