/* A batch's reads and writes. */
#include "array/health.h"
#include "array/member.h"
#include "array/timing.h"
#include "io/run.h"
#include "job/batch.h"

#include <errno.h>

uint8_t *batch_bytes(const struct batch *batch, unsigned column, unsigned i)
{
    return batch->slot.memory +
           ((size_t)batch->place[column] * batch->count + i) * batch->array->label->block_size;
}

uint8_t *batch_spare(const struct batch *batch, unsigned spare, unsigned i)
{
    return batch_bytes(batch, batch->array->columns - 1, i) +
           (size_t)(spare + 1) * batch->count * batch->array->label->block_size;
}

static bool is_due(const struct batch *batch, unsigned column, unsigned i, const bool *only)
{
    return (!only || only[i]) && batch_block(batch, column, i)->presence == PRESENCE_UNREAD;
}

static void start_reads(struct batch *batch, const struct member *member, const bool *only,
                        struct run *run)
{
    for (unsigned i = 0; i < batch->count; i++) {
        uint64_t bytes = member_bytes(batch->array, member, batch->rows[i]);

        if (!bytes || !is_due(batch, member->column, i, only))
            continue;
        run_add(run, batch_bytes(batch, member->column, i),
                member_offset(batch->array, member, batch->rows[i]), round_up(bytes, PAGE_BYTES));
        batch->job->read_bytes += bytes;
    }
    run_end(run);
}

/* An error counts against the member unless the block's record already tells of it. */
static bool is_news(const struct batch *batch, const struct member *member, unsigned i)
{
    const struct block_record *record = &batch_record(batch, i)[member->column];

    return record->state == BLOCK_GOOD || record->state == BLOCK_UNPROTECTED;
}

/* After an error it tries block by block. Returns false if the member as a whole is gone. */
static bool finish_reads(struct batch *batch, const struct member *member, const bool *only,
                         int error)
{
    struct array *array = batch->array;
    bool unreadable = false;
    unsigned news = 0;

    if (error && !disk_answers(array, member->disk))
        return false;
    for (unsigned i = 0; i < batch->count; i++) {
        uint64_t bytes = member_bytes(array, member, batch->rows[i]);
        uint8_t *block = batch_bytes(batch, member->column, i);

        if (!is_due(batch, member->column, i, only))
            continue;
        if (error && bytes &&
            disk_read(member->disk, block, member_offset(array, member, batch->rows[i]),
                      round_up(bytes, PAGE_BYTES))) {
            batch_block(batch, member->column, i)->presence = PRESENCE_UNREADABLE;
            unreadable = true;
            news += is_news(batch, member, i);
            continue;
        }
        memset(block + bytes, 0, array->label->block_size - bytes);
        batch_block(batch, member->column, i)->presence = PRESENCE_READ;
    }
    if (unreadable && !disk_answers(array, member->disk))
        return false;
    news += error && !unreadable; /* it went away at the second try */
    while (member->state == MEMBER_OK && news--)
        member_note_read_error(array, member);
    return true;
}

int batch_read(struct batch *batch, const bool *columns, const bool *only)
{
    struct array *array = batch->array;
    struct group group = {.io = &array->env->io};
    int errors[MAX_COLUMNS] = {0};
    bool asked[MAX_COLUMNS] = {0};
    int64_t began = loop_now(array->loop);
    int result = 0;

    FOR_EACH_MEMBER (array, member) {
        struct run run = {.group = &group, .disk = member->disk, .result = &errors[member->column]};

        asked[member->column] = columns[member->column] && member->readable;
        if (asked[member->column])
            start_reads(batch, member, only, &run);
    }
    group_wait(&group);
    array_spent(array, &batch->slot, TRACK_READ, began);
    FOR_EACH_MEMBER (array, member) {
        if (!asked[member->column] || finish_reads(batch, member, only, errors[member->column]))
            continue;
        member_lose(array, member);
        result = -EAGAIN;
    }
    return result;
}

static void start_writes(struct batch *batch, const struct member *member, struct run *run)
{
    for (unsigned i = 0; i < batch->count; i++) {
        uint64_t bytes = member_bytes(batch->array, member, batch->rows[i]);

        if (!bytes || !batch_block(batch, member->column, i)->to_write)
            continue;
        run_add(run, batch_bytes(batch, member->column, i),
                member_offset(batch->array, member, batch->rows[i]), bytes);
        batch->job->written_bytes += bytes;
    }
    run_end(run);
}

int batch_write(struct batch *batch)
{
    struct array *array = batch->array;
    struct group group = {.io = &array->env->io};
    int errors[MAX_COLUMNS] = {0};
    struct faults faults = {0};
    int64_t began = loop_now(array->loop);

    if (array->halted)
        return -1;
    FOR_EACH_MEMBER (array, member) {
        struct run run = {.group = &group, .disk = member->disk, .writing = true};

        run.result = &errors[member->column];
        start_writes(batch, member, &run);
    }
    if (!LIST_EMPTY(&group.pending)) {
        group_wait(&group);
        array_spent(array, &batch->slot, TRACK_WRITE, began);
    }
    memcpy(faults.blocks + array->k, errors + array->k, array->m * sizeof *errors);
    if (faults_settle(array, &faults))
        return -1;
    FOR_EACH_DATA (array, member) {
        int error = errors[member->column];

        if (error == -EIO && member->state == MEMBER_OK && disk_answers(array, member->disk))
            member_flag_failing(array, member, "it refuses repairs");
        if (error)
            return job_fail_write(batch->job, member, error);
    }
    return 0;
}
