#include "job/pass.h"

#include "array/member.h"
#include "base/parallel.h"
#include "job/holes.h"
#include "job/report.h"
#include "volume/journal.h"

#include <errno.h>

/* A checkpoint drains the pipeline, so it waits for a twentieth of the rows and the shorter time,
 * or else for the longer time. Where flushes are slow, the shorter time grows to keep their share
 * small; but under a rate limit they cost nothing. */
#define CHECKPOINT_PARTS 20
#define CHECKPOINT_SOONEST (250 * MILLISECOND)
#define CHECKPOINT_LATEST (30 * SECOND)
#define CHECKPOINT_ONE_IN 32
#define THROTTLED_BATCHES_A_SECOND 10

static void add_counts(struct counts *sum, const struct counts *part, unsigned columns)
{
    for (unsigned c = 0; c < columns; c++) {
        sum->changed[c] += part->changed[c];
        sum->damaged[c] += part->damaged[c];
        sum->unknown[c] += part->unknown[c];
        sum->repaired[c] += part->repaired[c];
    }
}

/* Carries as many of the rows as one slot holds. Returns how many are done, or -1. */
static int run_batch(struct pass *pass, const uint64_t *rows, unsigned count)
{
    struct array *array = pass->job->array;
    struct batch batch = {.job = pass->job,
                          .array = array,
                          .window = &pass->window,
                          .rows = rows,
                          .place = pass->place};

    if (slot_take(array->env->compute, pass->slot_columns, array->label->block_size, count,
                  &batch.slot))
        return job_fail(pass->job, "one row of %s does not fit in the buffers; raise memory",
                        pass->job->name);
    slot_trace(&batch.slot, pass->job->trace);
    batch.count = batch.slot.rows;
    batch.blocks = NEW(struct batch_block, (size_t)batch.count * array->columns);

    int result = pass->run(pass, &batch);

    slot_give(array->env->compute, &batch.slot);
    free(batch.blocks);
    if (result)
        return result == -EAGAIN ? 0 : -1;
    add_counts(&pass->job->counts, &batch.counts, array->columns);
    return (int)batch.count;
}

static bool checkpoint_due(const struct pass *pass)
{
    int64_t age = loop_now(pass->job->loop) - pass->checkpoint_time;
    uint64_t rows = pass->next - pass->checkpoint_row;
    int64_t cost = pass->job->array->spec.rate_limit ? 0 : pass->checkpoint_cost;

    if (!pass->checkpoint || !rows)
        return false;
    return pass->checkpoint_at_once || age >= CHECKPOINT_LATEST ||
           (age >= MAX(CHECKPOINT_SOONEST, CHECKPOINT_ONE_IN * cost) &&
            rows >= pass->end / CHECKPOINT_PARTS);
}

static bool must_drain(const struct pass *pass)
{
    return pass->failed || job_must_stop(pass->job) || pass->job->paused || checkpoint_due(pass);
}

int pass_read(const struct pass *pass, struct batch *batch, struct plan *plan)
{
    int result = batch_read(batch, pass->reads, NULL);

    if (!result)
        plan_add_read(plan, batch);
    return result;
}

bool pass_expects_zeros(struct pass *pass, uint64_t row)
{
    const struct array *array = pass->job->array;
    const struct block_record *blocks = window_row(&pass->window, row);

    for (unsigned c = 0; c < array->columns; c++)
        if (pass->reads[c] && blocks[c].sum != array->zero_sum)
            return false;
    return !row_is_marked(array, blocks);
}

static bool is_wanted(struct pass *pass, uint64_t row)
{
    uint64_t bit = row - pass->holes_first;

    if (pass->wants && !pass->wants(pass, row))
        return false;
    return bit >= MAX_HOLE_BLOCKS || !isset(pass->holes.bits, bit) || !pass->passes_hole(pass, row);
}

static uint64_t bytes_to_read(struct pass *pass, uint64_t first, uint64_t end)
{
    return (pass->rows_to_read ? pass->rows_to_read(pass, first, end) : end - first) *
           pass->row_bytes;
}

/* Takes the next rows that are wanted, and books their reads against the rate limit. */
static unsigned claim(struct pass *pass, uint64_t *rows, unsigned most, uint64_t *booked)
{
    const struct array *array = pass->job->array;
    uint64_t rate = array->spec.rate_limit;
    uint64_t bytes = 0;
    unsigned count = 0;

    for (; pass->next < pass->window_end && count < most; pass->next++) {
        if (rate && bytes > rate / THROTTLED_BATCHES_A_SECOND)
            break;
        if (!is_wanted(pass, pass->next))
            continue;
        rows[count++] = pass->next;
        for (unsigned c = 0; rate && c < array->columns; c++)
            bytes += pass->reads[c] ? member_bytes(array, &array->members[c], pass->next) : 0;
    }
    meter_book(&pass->meter, bytes);
    *booked = bytes;
    return count;
}

static void carry_rows(struct pass *pass, uint64_t *rows, unsigned most)
{
    uint64_t from = pass->next, booked;
    unsigned count = claim(pass, rows, most, &booked);
    uint64_t covered = bytes_to_read(pass, from, pass->next);

    for (unsigned done = 0; done < count && !pass->failed;) {
        int result = run_batch(pass, rows + done, count - done);

        pass->failed |= result < 0;
        done += (unsigned)MAX(result, 0);
    }
    meter_advance(&pass->meter, covered, booked);
}

static bool has_rows(const struct pass *pass)
{
    return pass->next < pass->window_end && !must_drain(pass);
}

static bool is_throttled(const struct job *job)
{
    return job->array->spec.rate_limit && loop_now(job->loop) < job->next_read;
}

static void work(void *arg, unsigned worker)
{
    struct pass *pass = arg;
    struct job *job = pass->job;
    struct array *array = job->array;
    unsigned most =
        compute_max_rows(array->env->compute, pass->slot_columns, array->label->block_size);
    uint64_t *rows = NEW(uint64_t, most);

    (void)worker;
    while (has_rows(pass)) {
        if (is_throttled(job)) {
            loop_wait(job->loop, &array->changed, job->next_read);
            continue;
        }

        bool turn = pass->take_turn && pass->take_turn(pass);

        if (has_rows(pass) && !is_throttled(job))
            carry_rows(pass, rows, most);
        if (turn)
            pass->end_turn(pass);
    }
    free(rows);
}

/* Blocks first, then the records that describe them. */
static int make_durable(struct pass *pass)
{
    struct array *array = pass->job->array;
    struct faults faults = {0};

    if (array->volume)
        return journal_checkpoint(array->volume);
    FOR_EACH_DATA (array, member) {
        int result = member->disk->writable ? disk_flush(member->disk) : 0;

        if (result)
            return job_fail_write(pass->job, member, result);
    }
    faults_flush(array, &faults);
    if (faults_settle(array, &faults))
        return -1;
    return pass->window.array ? window_store(&pass->window) : 0;
}

static int checkpoint(struct pass *pass)
{
    int64_t began = loop_now(pass->job->loop);

    if (make_durable(pass))
        return -1;
    pass->checkpoint(pass, pass->next);
    if (pass->failed || labels_commit(pass->job->array))
        return -1;
    pass->checkpoint_at_once = false;
    pass->checkpoint_row = pass->next;
    pass->checkpoint_time = loop_now(pass->job->loop);
    pass->checkpoint_cost = pass->checkpoint_time - began;
    return 0;
}

static void find_holes(struct pass *pass)
{
    bool columns[MAX_COLUMNS];

    if (!pass->passes_hole || pass->job->array->volume)
        return;
    for (unsigned c = 0; c < MAX_COLUMNS; c++)
        columns[c] = pass->reads[c] || pass->writes[c];
    pass->holes_first = pass->next;
    holes_find(pass->job->array, columns, pass->next, pass->window_end, &pass->holes);
}

static int next_window(struct pass *pass)
{
    struct array *array = pass->job->array;
    uint64_t end = MIN(pass->end, round_up(pass->next + 1, geometry_zone_rows(array->label)));

    pass->window_end = end;
    if (pass->skips && pass->skips(pass, pass->next, end)) {
        meter_advance(&pass->meter, bytes_to_read(pass, pass->next, end), 0);
        pass->next = end;
        return 0;
    }
    if (array->volume)
        return 0; /* it has its own records in memory */
    if (window_is_dirty(&pass->window) && make_durable(pass))
        return -1;
    if (window_load(&pass->window, array, pass->next, end))
        return -1;
    if (pass->loaded)
        pass->loaded(pass);
    find_holes(pass);
    return 0;
}

static int walk(struct pass *pass)
{
    struct job *job = pass->job;
    struct array *array = job->array;

    while (pass->next < pass->end) {
        if (pass->checkpoint && must_drain(pass) && checkpoint(pass))
            return -1;

        bool paused = job->paused;

        while (job->paused && !job_must_stop(job))
            loop_wait(job->loop, &array->changed, NEVER);
        if (job_must_stop(job))
            return job_fail(job, "the %s of %s was %s; run it again to finish it",
                            job_word(job->request.kind), job->name,
                            job->cancelled ? "cancelled" : "stopped");
        if (paused && pass->next < pass->window_end)
            find_holes(pass);
        if (pass->next >= pass->window_end && next_window(pass))
            return -1;
        if (pass->next < pass->window_end)
            parallel(job->loop, compute_depth(array->env->compute), work, pass);
        if (pass->failed)
            return -1;
    }
    return pass->checkpoint ? checkpoint(pass) : 0;
}

int pass_run(struct pass *pass)
{
    struct job *job = pass->job;
    const struct array *array = job->array;

    for (unsigned c = 0; c < array->columns; c++) {
        pass->place[c] = (uint8_t)pass->slot_columns;
        pass->slot_columns += pass->reads[c] || !pass->narrow;
        pass->row_bytes += pass->reads[c] ? array->label->block_size : 0;
    }
    pass->slot_columns += pass->narrow ? 0 : array->m;
    pass->first = MIN(pass->first, pass->end);
    pass->next = pass->checkpoint_row = pass->first;
    pass->checkpoint_time = loop_now(job->loop);
    meter_start(&pass->meter, job, bytes_to_read(pass, 0, pass->first),
                bytes_to_read(pass, pass->first, pass->end));

    int result = walk(pass);

    window_free(&pass->window);
    return result;
}
