#include "job/widen.h"

#include "job/headroom.h"
#include "job/shape.h"
#include "job/table.h"
#include "journal/log.h"
#include "layout/geometry.h"
#include "membership/label_notes.h"
#include "membership/quorum.h"
#include "volume/volume.h"

#include <errno.h>

/* Of one member. A step ends with several flushes, and keeps clients out of its bytes. */
#define STEP_BYTES (64 * MIB)
#define THROTTLED_STEPS_A_SECOND 4

struct step {
    struct job *job;
    struct array *array;
    struct label *next;
    int (*carry)(struct widen_batch *batch);
    uint64_t (*next_busy)(struct array *array, uint64_t row, uint64_t end);
    unsigned columns;
    uint64_t row, end;
    struct lock claim;
    bool failed;
};

static uint64_t step_rows(const struct array *array)
{
    uint64_t bytes = array->env->tuning.step_bytes ?: STEP_BYTES, rate = array->spec.rate_limit;

    if (rate)
        bytes = MIN(bytes, rate / THROTTLED_STEPS_A_SECOND / array->k);
    return round_up(MAX(bytes / array->label->block_size, 1), chunk_rows(array->label));
}

/* Takes the next rows that have work in them, and a slot for them. False if there are none. */
static bool claim(struct step *step, struct widen_batch *batch)
{
    struct array *array = step->array;
    struct compute *compute = array->env->compute;
    uint32_t block = array->label->block_size;
    bool claimed = false;

    lock_take(array->loop, &step->claim);
    batch->first = step->row = step->next_busy(array, step->row, step->end);
    if (!step->failed && step->row < step->end) {
        uint64_t most = MIN(step->end - step->row, compute_max_rows(compute, step->columns, block));

        claimed = !slot_take(compute, step->columns, block, (unsigned)MAX(most, 1), &batch->slot);
        if (claimed)
            step->row += batch->slot.rows;
        else
            step->failed =
                job_fail(step->job, "one row of %s does not fit in the buffers; raise memory",
                         step->job->name);
    }
    lock_give(&step->claim);
    return claimed;
}

/* After -EAGAIN from an engine that has hung, the rows go back to be claimed again. */
static void work(void *arg, unsigned worker)
{
    struct step *step = arg;
    struct widen_batch batch = {.job = step->job, .next = step->next};

    (void)worker;
    while (claim(step, &batch)) {
        slot_trace(&batch.slot, step->job->trace);

        int result = shape_check(step->job, NULL) ?: step->carry(&batch);

        slot_give(step->array->env->compute, &batch.slot);
        if (result == -ENOSPC)
            job_refuse(step->job, ADVISE_MAKE_ROOM_AND_REPEAT, NULL,
                       "a member of %s is on a full filesystem; what was protected still is",
                       step->job->name);
        lock_take(step->array->loop, &step->claim);
        if (result == -EAGAIN)
            step->row = MIN(step->row, batch.first);
        else
            step->failed |= result != 0;
        lock_give(&step->claim);
        batch.slot = (struct slot){0};
    }
}

static int commit_position(struct job *job, const struct widening *widening)
{
    if (shape_check(job, NULL))
        return -1;
    label_note_widening(job->array, widening);
    return labels_commit(job->array);
}

/* With the gate closed over the rows. The checkpoint also flushes every member. */
static int run_step(struct step step, const struct widening *widening)
{
    struct array *array = step.array = step.job->array;

    if (headroom_check_all(step.job))
        return -1;
    step.next = label_copy(array->label);
    step.next->widening = *widening;
    parallel(array->loop, compute_depth(array->env->compute), work, &step);
    free(step.next);
    return step.failed || log_checkpoint(array) ? -1 : commit_position(step.job, widening);
}

static int relocate(struct job *job, uint64_t first, uint64_t end, const struct widening *widening)
{
    return run_step((struct step){job, .carry = relocate_rows, .next_busy = next_written_row,
                                  .columns = job->array->columns + job->array->m, .row = first,
                                  .end = end},
                    widening);
}

/* Over the bytes of rows that have `k` data columns. */
static void close_rows(struct job *job, unsigned k, uint64_t first, uint64_t end)
{
    const struct label *label = job->array->label;
    uint64_t row_bytes = (uint64_t)k * label->block_size;

    gate_close(job->loop, &job->volume->gate,
               (struct range){round_down(first, chunk_rows(label)) * row_bytes,
                              round_up(end, chunk_rows(label)) * row_bytes});
}

static void note_progress(struct job *job, uint64_t read_before)
{
    job->done_bytes += job->read_bytes - read_before;
    job->total_bytes = MAX(job->total_bytes, job->done_bytes);
}

int widen_clear(struct job *job)
{
    struct array *array = job->array;
    uint64_t last = widening_clearing_end(array->label);

    while (array->label->widening.cleared < last) {
        struct widening next = array->label->widening;
        uint64_t first = next.cleared, read = job->read_bytes;
        int64_t began = loop_now(job->loop);

        next.cleared = MIN(next_written_row(array, first, last) + step_rows(array), last);
        close_rows(job, next.k, first, next.cleared);

        int result = relocate(job, first, next.cleared, &next);

        gate_open(&job->volume->gate);
        note_progress(job, read);
        REACHED(array->env, areas_cleared);
        if (result || shape_rest(job, began))
            return -1;
    }
    return 0;
}

/* The first new row from `row` on that may have to be written: it gets data, or its record is an
 * old row's. Or `end`. */
static uint64_t next_busy(struct array *array, uint64_t row, uint64_t end)
{
    const struct label *label = array->label;
    uint64_t chunk = chunk_rows(label), shift = widening_shift(label), last = label->widening.rows;
    unsigned k = label->k, old_k = label->widening.k;
    uint64_t from = MIN(round_down(round_down(row, chunk) * k / old_k, chunk), last);

    /* The stretch doubles, so that neither search runs far past what the other finds. */
    for (uint64_t at = row, stretch = chunk; at < end; at += stretch, stretch *= 2) {
        uint64_t own = next_written_row(array, at, MIN(at + stretch, end));
        uint64_t to = MIN(round_up(divide_up(round_up(own, chunk) * k, old_k), chunk), last);
        uint64_t source = next_written_row(array, from + shift, to + shift) - shift;

        if (source < to)
            return MAX(row, MIN(own, round_down(round_down(source, chunk) * old_k / k, chunk)));
        if (own < MIN(at + stretch, end))
            return own;
        from = MAX(from, to);
    }
    return end;
}

static uint64_t next_busy_chunk(struct array *array, uint64_t row, uint64_t end)
{
    return round_down(next_busy(array, row, end), chunk_rows(array->label));
}

/* Brings the parked rows to their own place, which holds no old row any more. */
static int unpark(struct job *job)
{
    struct widening next = job->array->label->widening;
    uint64_t first = next.parked, end = MIN(next.parked_end, next.moved);

    next.parked = next.parked_end = 0;
    if (first >= end)
        return 0;
    close_rows(job, job->array->k, first, end);
    return relocate(job, first, end, &next);
}

static int move_some(struct job *job)
{
    struct array *array = job->array;
    const struct label *label = array->label;
    struct widening next = label->widening;
    uint64_t first = next.moved, last = widening_new_rows(label), chunk = chunk_rows(label);
    uint64_t free_end = widening_first_old_row(label) - widening_shift(label);
    uint64_t end = next_busy_chunk(array, first, last);
    bool parks = end == first && free_end < MIN(first + next.park_rows, last);

    /* Rows with no work in them need no free place, so a step runs on to the next that has some. */
    free_end = MIN(parks ? first + next.park_rows : free_end, last);
    for (uint64_t rows = 0; end < free_end && rows < step_rows(array); rows += chunk)
        end = next_busy_chunk(array, end + chunk, last);
    close_rows(job, array->k, first, end);
    if (end > free_end)
        end = next_busy_chunk(array, free_end, end);

    next.parked = parks ? first : 0;
    next.parked_end = parks ? MIN(end, free_end) : 0;
    label_note_widening(array, &next);
    next.moved = end;
    if (parks)
        REACHED(array->env, steps_parked);
    else
        REACHED(array->env, steps_direct);
    return run_step((struct step){job, .carry = restripe_rows, .next_busy = next_busy,
                                  .columns = 2 * array->columns + array->m, .row = first,
                                  .end = MIN(end, free_end)},
                    &next);
}

/* The rows that have records are taken to be written. */
static void estimate(struct job *job)
{
    const struct label *label = job->array->label;
    uint64_t rows =
        count_recorded_rows(job->array, widening_first_old_row(label), geometry_rows(label));

    job->total_bytes = job->done_bytes + rows * label->widening.k * label->block_size;
}

int widen_move(struct job *job)
{
    struct array *array = job->array;
    int result = unpark(job);

    gate_open(&job->volume->gate);
    while (!result && array->label->widening.moved < widening_new_rows(array->label)) {
        uint64_t read = job->read_bytes;
        int64_t began = loop_now(job->loop);

        estimate(job);
        result = move_some(job) ?: unpark(job);
        gate_open(&job->volume->gate);
        note_progress(job, read);
        result = result ?: shape_rest(job, began);
    }
    return result;
}
