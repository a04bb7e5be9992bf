/*
 * Takes a data member's blocks into parity, or out of it. Addition is XOR, so both add the same
 * multiple of the block to each parity, and no other data member is read. Each row is one
 * transaction, and its record says whether it is done: a block that is left out has the checksum of
 * zeros. So the pass can start again at any row.
 */
#include "device/run.h"
#include "job/pass.h"
#include "job/shape.h"
#include "journal/log.h"
#include "membership/label_notes.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "policy/mismatch.h"
#include "policy/snapshot.h"
#include "policy/stamps.h"
#include "stripe/compute.h"

#include <errno.h>

struct cover {
    struct pass pass;
    const struct member *member;
    bool joins;
    const struct member *excused; /* the member, if it is to leave though it is out; or NULL */
};

enum task {
    TASK_NONE,
    TASK_DELTA,
    TASK_VOID, /* it joins, and cannot be read */
    TASK_MARK, /* it leaves, and parity has zeros for it already */
};

struct delta {
    struct computation computation;
    const struct cover *cover;
    struct stripe *stripe;
    unsigned column;
    enum task *tasks;             /* by row */
    struct block_record *records; /* by row, then column */
};

static void choose_tasks(struct delta *delta)
{
    const struct stripe *stripe = delta->stripe;
    const struct array *array = stripe->array;

    for (unsigned i = 0; i < stripe->count; i++) {
        const struct block_record *own = &stripe_record(stripe, i)[delta->column];
        bool left_out = stripe_leaves_out(stripe, i, delta->column);

        if (delta->cover->joins)
            delta->tasks[i] = left_out ? TASK_DELTA : TASK_NONE;
        else if (row_is_protected(array, stripe_record(stripe, i)))
            delta->tasks[i] = !left_out                  ? TASK_DELTA
                              : own->state != BLOCK_GOOD ? TASK_MARK
                                                         : TASK_NONE;
    }
}

/* No checksum knows these blocks yet. Those of zeros are in parity as they are. */
static int read_joining(struct delta *delta)
{
    struct stripe *stripe = delta->stripe;
    struct array *array = stripe->array;
    const struct member *member = delta->cover->member;
    struct group group = {.io = &array->env->io};
    int error = 0;
    struct run run = {.group = &group, .disk = member->disk, .result = &error};

    for (unsigned i = 0; i < stripe->count; i++)
        if (delta->tasks[i] == TASK_DELTA)
            run_add(&run, stripe_cell(stripe, i, delta->column)->bytes,
                    member_offset(array, member, stripe_row(stripe, i)),
                    round_up(member_bytes(array, member, stripe_row(stripe, i)), PAGE_BYTES));
    run_end(&run);
    group_wait(&group);
    for (unsigned i = 0; i < stripe->count && !member->disk->dead; i++) {
        uint8_t *bytes = stripe_cell(stripe, i, delta->column)->bytes;
        uint64_t length = member_bytes(array, member, stripe_row(stripe, i));

        if (delta->tasks[i] != TASK_DELTA)
            continue;
        stripe->read_bytes += length;
        if (error &&
            disk_read(member->disk, bytes, member_offset(array, member, stripe_row(stripe, i)),
                      round_up(length, PAGE_BYTES)))
            delta->tasks[i] = TASK_VOID;
        else if (is_all_zeros(bytes, length))
            delta->tasks[i] = TASK_NONE;
        else
            memset(bytes + length, 0, array->label->block_size - length);
    }
    if (error && (member->disk->dead || !disk_answers(array, member->disk))) {
        delta->cover->pass.job->awaits_member = true;
        return job_refuse(delta->cover->pass.job, ADVISE_SEE_STATUS, NULL, "%s (%s) %s",
                          member->name, member->disk->path, dead_cause(member->disk));
    }
    return 0;
}

/* Parity is about to forget the block, so it must be right on the disk. An edit is. */
static int check_leaving_blocks(const struct delta *delta)
{
    struct stripe *stripe = delta->stripe;
    const struct cover *cover = delta->cover;

    for (unsigned i = 0; !cover->joins && !cover->excused && i < stripe->count; i++) {
        const struct cell *cell = stripe_cell(stripe, i, delta->column);

        if (delta->tasks[i] != TASK_DELTA)
            continue;

        enum verdict verdict = block_verdict(stripe, delta->column, i);

        if (stripe->array->view->online ? cell->faulty && !cell->healed
                                        : verdict == VERDICT_DAMAGE || verdict == VERDICT_UNKNOWN)
            return mismatch_policy(stripe->array)->record(stripe)
                       ?: job_refuse(cover->pass.job, ADVISE_SEE_STATUS, NULL,
                                     "%s is damaged, or may be, and only parity can repair it",
                                     cover->member->name);
    }
    return 0;
}

/* Such a row has lost its records. A client's write would give it parity with the leaving member in
 * it, after the pass has gone by. */
static int refuse_unprotected_rows(const struct delta *delta)
{
    const struct stripe *stripe = delta->stripe;
    const struct array *array = stripe->array;
    struct job *job = delta->cover->pass.job;

    for (unsigned i = 0; array->view->online && !delta->cover->excused && i < stripe->count; i++)
        if (stripe_row(stripe, i) < array->label->recorded_rows &&
            !row_is_protected(array, stripe_record(stripe, i)))
            return job_refuse(job, ADVISE_SYNC_FIRST, NULL, "some rows of %s have no parity yet",
                              job->name);
    return 0;
}

static int fetch(struct delta *delta)
{
    struct stripe *stripe = delta->stripe;
    struct array *array = stripe->array;
    struct job *job = delta->cover->pass.job;
    bool overwritten = false;

    for (unsigned i = 0; i < stripe->count; i++)
        for (unsigned c = 0; delta->tasks[i] == TASK_DELTA && c < array->columns; c++)
            stripe_cell(stripe, i, c)->wanted =
                c >= array->k || (c == delta->column && !delta->cover->joins);

    int result = stripe_read(stripe, ALSO_NOTHING) ?: mismatch_policy(array)->resolve(stripe);

    result = result ?: shape_check(job, delta->cover->excused);
    for (unsigned i = 0; !result && i < stripe->count; i++) {
        for (unsigned c = 0; delta->tasks[i] == TASK_DELTA && c < array->columns; c++)
            if ((c >= array->k || stripe_cell(stripe, i, c)->wanted) &&
                stripe_cell(stripe, i, c)->state != CELL_GOOD)
                return job_refuse(job, ADVISE_SCRUB_FIRST, NULL, "a block of %s cannot be restored",
                                  array->members[c].name);
        overwritten |= stripe_cell(stripe, i, delta->column)->state != CELL_UNREAD;
    }
    result = result ?: check_leaving_blocks(delta);
    /* To restore a parity, the joining block was taken for zeros. */
    return result ?: overwritten && delta->cover->joins ? read_joining(delta) : 0;
}

static void plan_delta(struct computation *computation, unsigned i, struct coding *coding)
{
    const struct delta *delta = CONTAINER_OF(computation, struct delta, computation);
    const struct array *array = delta->stripe->array;

    if (delta->tasks[i] != TASK_DELTA)
        return;
    coding_input(coding, delta->column, stripe_cell(delta->stripe, i, delta->column)->bytes);
    for (unsigned c = array->k; c < array->columns; c++) {
        coding_input(coding, c, stripe_cell(delta->stripe, i, c)->bytes);
        coding_output(coding, c, stripe_spare(delta->stripe, c - array->k, i));
    }
}

static void delta_matrix(struct computation *computation, const struct coding *coding,
                         uint8_t *matrix)
{
    const struct delta *delta = CONTAINER_OF(computation, struct delta, computation);
    const struct array *array = delta->stripe->array;

    for (unsigned r = 0; r < array->m; r++)
        for (unsigned n = 0; n < coding->inputs; n++)
            *matrix++ = n ? n == r + 1 : array->stripes->code[r * array->k + delta->column];
}

/* It went with an earlier disk. A block that was only unreadable may yet be read from its own. */
static bool is_lost(const struct array *array, unsigned column, const struct block_record *record)
{
    return record->state == BLOCK_VOID && (record->fingerprint != FINGERPRINT_UNREADABLE ||
                                           !member_is_stamped_disk(array, &array->members[column]));
}

static void take_sums(struct computation *computation, unsigned i, const struct coding *coding,
                      const uint64_t *sums)
{
    const struct delta *delta = CONTAINER_OF(computation, struct delta, computation);
    const struct array *array = delta->stripe->array;
    struct block_record *next = &delta->records[(size_t)i * array->columns];
    bool stays_lost = delta->cover->joins && is_lost(array, delta->column, &next[delta->column]);

    next[delta->column] =
        (struct block_record){delta->cover->joins ? sums[0] : array->zero_sum, FINGERPRINT_NONE,
                              stays_lost ? BLOCK_VOID : BLOCK_GOOD};
    for (unsigned r = 0; r < array->m; r++)
        next[array->k + r] = (struct block_record){
            sums[coding->inputs + r], fingerprint_of(next[array->k + r].sum), BLOCK_GOOD};
}

static int commit(struct delta *delta)
{
    struct stripe *stripe = delta->stripe;
    struct array *array = stripe->array;
    struct row_update *updates = NEW(struct row_update, stripe->count);
    uint8_t **bytes = NEW(uint8_t *, (size_t)stripe->count * array->columns);
    unsigned count = 0;

    for (unsigned i = 0; i < stripe->count; i++) {
        size_t at = (size_t)i * array->columns;
        struct block_record *own = &delta->records[at + delta->column];

        if (delta->tasks[i] == TASK_MARK)
            *own = (struct block_record){array->zero_sum, FINGERPRINT_NONE, BLOCK_GOOD};
        if (delta->tasks[i] == TASK_VOID && !is_lost(array, delta->column, own))
            *own = (struct block_record){array->zero_sum, FINGERPRINT_UNREADABLE, BLOCK_VOID};
        for (unsigned r = 0; delta->tasks[i] == TASK_DELTA && r < array->m; r++) {
            bytes[at + array->k + r] = stripe_spare(stripe, r, i);
            stripe->written_bytes += array->label->block_size;
        }
        if (delta->tasks[i] == TASK_DELTA || (delta->tasks[i] && array->view->online))
            updates[count++] = (struct row_update){
                .row = stripe_row(stripe, i), .blocks = delta->records + at, .bytes = bytes + at};
        else if (delta->tasks[i])
            record_change(array, stripe_row(stripe, i), delta->records + at);
    }

    int result = stripe_commit(stripe, updates, count);

    free(bytes);
    free(updates);
    return result;
}

static int cover_stripe(struct pass *pass, struct stripe *stripe)
{
    const struct cover *cover = CONTAINER_OF(pass, struct cover, pass);
    size_t columns = stripe->array->columns;
    struct delta delta = {{plan_delta, delta_matrix, take_sums, .device = DEVICE_IF_IT_PAYS},
                          cover,
                          stripe,
                          cover->member->index,
                          NEW(enum task, stripe->count),
                          NEW(struct block_record, stripe->count * columns)};

    choose_tasks(&delta);

    int result = shape_check(pass->job, cover->excused);

    if (!result)
        result = cover->joins ? read_joining(&delta) : refuse_unprotected_rows(&delta);
    result = result ?: fetch(&delta);
    for (unsigned i = 0; i < stripe->count; i++)
        memcpy(&delta.records[i * columns], stripe_record(stripe, i),
               columns * sizeof *delta.records);
    result = result ?: stripe_compute(stripe, &delta.computation) ?: commit(&delta);
    free(delta.records);
    free(delta.tasks);
    return result;
}

static bool passes_hole(struct pass *pass, uint64_t row)
{
    const struct cover *cover = CONTAINER_OF(pass, struct cover, pass);
    const struct block_record *own = &record_of(pass->job->array, row)[cover->member->index];

    return own->sum == pass->job->array->zero_sum && own->state == BLOCK_GOOD;
}

/* The checkpoint flushes the clients' last writes to a leaving member. If it missed the replay
 * after a crash, it could not catch up on blocks that parity has forgotten. */
int cover_begin(struct job *job)
{
    struct array *array = job->array;

    if (!array->view->online)
        label_note_mount_id(array);
    label_outdate_copies(array);
    return job_begin_writes(job, LABEL_JOB_NONE) ?: log_checkpoint(array) ?: labels_commit(array);
}

int cover_run(struct job *job, const struct member *member, bool given_up)
{
    const struct array *array = job->array;
    const struct entry *entry = entry_of(array, member);
    struct cover cover = {{.job = job,
                           .visit = cover_stripe,
                           .passes_hole = passes_hole,
                           .checkpoint = pass_note_nothing},
                          member,
                          entry->flags & ENTRY_JOINING,
                          given_up ? member : NULL};

    /* A member that has shrunk can still have blocks in parity past its end. */
    cover.pass.first = entry->synced_size / array->label->block_size;
    cover.pass.end =
        MIN(pass_rows(array),
            cover.joins ? divide_up(entry->size, array->label->block_size) : UINT64_MAX);
    cover.pass.reads[member->index] = true;
    return pass_run(&cover.pass);
}
