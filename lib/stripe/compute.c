#include "stripe/compute.h"

#include "membership/counters.h"

#define MANY_REQUESTS 8
#define LONG_WAIT (10 * MILLISECOND)

void coding_input(struct coding *coding, unsigned column, const uint8_t *bytes)
{
    coding->from[coding->inputs] = (uint8_t)column;
    coding->input[coding->inputs++] = bytes;
}

void coding_output(struct coding *coding, unsigned column, uint8_t *bytes)
{
    coding->sources = coding->inputs;
    coding->to[coding->outputs] = (uint8_t)column;
    coding->output[coding->outputs++] = bytes;
}

static void plan_row(struct computation *computation, unsigned i, struct coding *coding)
{
    coding->inputs = coding->outputs = coding->sources = coding->kind = 0;
    coding->sums_only = false;
    computation->plan(computation, i, coding);
}

/* A checksum does not depend on the column, so such rows go together as they lie in memory. */
static bool mixes_columns(const struct stripe *stripe, const struct coding *coding)
{
    return stripe->by_rows && !coding->outputs;
}

static bool continues(const struct stripe *stripe, const struct coding *first,
                      const struct coding *next, unsigned rows)
{
    size_t distance = (size_t)rows * stripe->array->label->block_size;
    bool alike = next->inputs == first->inputs && next->outputs == first->outputs &&
                 next->kind == first->kind;

    for (unsigned n = 0; alike && n < first->inputs; n++)
        alike = (next->from[n] == first->from[n] || mixes_columns(stripe, first)) &&
                next->input[n] == first->input[n] + distance;
    for (unsigned n = 0; alike && n < first->outputs; n++)
        alike = next->to[n] == first->to[n] && next->output[n] == first->output[n] + distance;
    return alike;
}

/* All but the matrix. */
static void fill_work(struct work *work, const struct stripe *stripe, const struct coding *coding,
                      unsigned rows)
{
    work_begin(work, stripe->array->label->block_size, rows, coding->sums_only);
    work->inputs = coding->inputs;
    work->outputs = coding->outputs;
    work->sources = coding->sources;
    memcpy(work->input, coding->input, coding->inputs * sizeof *work->input);
    memcpy(work->output, coding->output, coding->outputs * sizeof *work->output);
}

void coding_run_on_cpu(struct stripe *stripe, const struct coding *coding, unsigned rows,
                       uint64_t *sums)
{
    struct work work;

    fill_work(&work, stripe, coding, rows);
    work.sums = sums;
    if (coding->outputs)
        matrix_decode(coding->sources, coding->from, coding->to, coding->outputs, work.matrix);
    compute_run_on_cpu(stripe->array->env->compute, &work);
}

/* A device may add a little to the time that the members take. If many requests have long to wait
 * for them, it may add more, since the others keep the members busy meanwhile. */
static int64_t patience_of(const struct stripe *stripe)
{
    if (stripe->slot || loop_shard(stripe->array->loop))
        return 0;

    bool queued =
        stripe->array->stripes->clients >= MANY_REQUESTS && stripe->member_time >= LONG_WAIT;

    return stripe->member_time / (queued ? 2 : 16);
}

/* Such rows have no one coding operation, so each is planned again, and confirmed by itself. */
static int finish_mixed(struct computation *computation, unsigned first, const struct work *work)
{
    uint64_t sums[MAX_COLUMNS];
    struct coding coding;
    int result = 0;

    for (unsigned i = 0; !result && i < work->rows; i++) {
        plan_row(computation, first + i, &coding);
        assert(coding.inputs == work->inputs && !coding.outputs);
        for (size_t n = 0; n < work->inputs; n++)
            sums[n] = work->sums[n * work->rows + i];
        computation->done(computation, first + i, &coding, sums);
        if (work->by_device && computation->confirm)
            result = computation->confirm(computation, first + i, 1, &coding, sums);
    }
    return result;
}

static int finish_alike(struct computation *computation, unsigned first, const struct work *work,
                        const struct coding *coding)
{
    uint64_t sums[MAX_COLUMNS + MAX_PARITY];

    for (unsigned i = 0; i < work->rows; i++) {
        for (size_t c = 0; work->rows > 1 && c < work_columns(work); c++)
            sums[c] = work->sums[c * work->rows + i];
        computation->done(computation, first + i, coding, work->rows > 1 ? sums : work->sums);
    }
    return work->by_device && computation->confirm
               ? computation->confirm(computation, first, work->rows, coding, work->sums)
               : 0;
}

static int compute_rows(struct stripe *stripe, struct computation *computation, unsigned first,
                        unsigned rows, const struct coding *coding)
{
    struct array *array = stripe->array;
    uint64_t sums[MAX_COLUMNS + MAX_PARITY];
    int64_t began = loop_now(array->loop);
    struct work work;
    int result = 0;

    fill_work(&work, stripe, coding, rows);

    size_t sums_bytes = work_columns(&work) * rows * sizeof *sums;

    work.sums = rows == 1 ? sums : loop_take(array->loop, sums_bytes);
    if (coding->outputs && computation->matrix)
        computation->matrix(computation, coding, work.matrix);
    else if (coding->outputs)
        matrix_decode(coding->sources, coding->from, coding->to, coding->outputs, work.matrix);

    bool in_slot = computation->device == DEVICE_OF_SLOT && stripe->slot &&
                   (rows == stripe->count || work_input_bytes(&work) >= LARGE_WORK_BYTES);

    work.patience = patience_of(stripe);
    if (in_slot)
        result = compute_run(array->env->compute, stripe->slot, &work);
    else if (computation->device == DEVICE_IF_IT_PAYS ||
             (computation->device == DEVICE_OF_SLOT && !stripe->slot && !work.sums_only))
        result = compute_offer(array->env->compute, stripe->slot, &work);
    else
        compute_run_on_cpu(array->env->compute, &work);
    array->counters->stage_time[TRACK_COMPUTE] += loop_now(array->loop) - began;
    if (!result)
        result = mixes_columns(stripe, coding) ? finish_mixed(computation, first, &work)
                                               : finish_alike(computation, first, &work, coding);
    if (rows > 1)
        loop_give(array->loop, work.sums, sums_bytes);
    return result;
}

int stripe_compute(struct stripe *stripe, struct computation *computation)
{
    struct coding first, next;
    int result = 0;

    for (unsigned i = 0, rows; !result && i < stripe->count; i += rows) {
        plan_row(computation, i, &first);
        for (rows = 1; first.inputs && i + rows < stripe->count; rows++) {
            plan_row(computation, i + rows, &next);
            if (!continues(stripe, &first, &next, rows))
                break;
        }
        if (first.inputs)
            result = compute_rows(stripe, computation, i, rows, &first);
    }
    return result;
}
