#include "stripe/compute.h"

#include "membership/counters.h"

void recipe_input(struct recipe *recipe, unsigned column, const uint8_t *bytes)
{
    recipe->from[recipe->inputs] = (uint8_t)column;
    recipe->input[recipe->inputs++] = bytes;
}

void recipe_output(struct recipe *recipe, unsigned column, uint8_t *bytes)
{
    recipe->sources = recipe->inputs;
    recipe->to[recipe->outputs] = (uint8_t)column;
    recipe->output[recipe->outputs++] = bytes;
}

static void plan_row(struct computation *computation, unsigned i, struct recipe *recipe)
{
    recipe->inputs = recipe->outputs = recipe->sources = recipe->kind = 0;
    recipe->sums_only = false;
    computation->plan(computation, i, recipe);
}

static bool continues(const struct recipe *first, const struct recipe *next, size_t distance)
{
    bool alike = next->inputs == first->inputs && next->outputs == first->outputs &&
                 next->kind == first->kind;

    for (unsigned n = 0; alike && n < first->inputs; n++)
        alike = next->from[n] == first->from[n] && next->input[n] == first->input[n] + distance;
    for (unsigned n = 0; alike && n < first->outputs; n++)
        alike = next->to[n] == first->to[n] && next->output[n] == first->output[n] + distance;
    return alike;
}

/* All but the matrix. */
static void fill_work(struct work *work, const struct stripe *stripe, const struct recipe *recipe,
                      unsigned rows)
{
    work_begin(work, stripe->array->label->block_size, rows, recipe->sums_only);
    work->inputs = recipe->inputs;
    work->outputs = recipe->outputs;
    work->sources = recipe->sources;
    memcpy(work->input, recipe->input, recipe->inputs * sizeof *work->input);
    memcpy(work->output, recipe->output, recipe->outputs * sizeof *work->output);
}

void recipe_run_on_cpu(struct stripe *stripe, const struct recipe *recipe, unsigned rows,
                       uint64_t *sums)
{
    struct work work;

    fill_work(&work, stripe, recipe, rows);
    work.sums = sums;
    if (recipe->outputs)
        matrix_decode(recipe->sources, recipe->from, recipe->to, recipe->outputs, work.matrix);
    compute_run_on_cpu(stripe->array->env->compute, &work);
}

static int compute_rows(struct stripe *stripe, struct computation *computation, unsigned first,
                        unsigned rows, const struct recipe *recipe)
{
    struct array *array = stripe->array;
    uint64_t sums[MAX_COLUMNS + MAX_PARITY];
    int64_t began = loop_now(array->loop);
    struct work work;
    int result = 0;

    fill_work(&work, stripe, recipe, rows);
    work.sums = rows == 1 ? sums : NEW(uint64_t, work_columns(&work) * rows);
    if (recipe->outputs && computation->matrix)
        computation->matrix(computation, recipe, work.matrix);
    else if (recipe->outputs)
        matrix_decode(recipe->sources, recipe->from, recipe->to, recipe->outputs, work.matrix);

    bool in_slot = computation->device == DEVICE_OF_SLOT && stripe->slot &&
                   (rows == stripe->count || work_input_bytes(&work) >= LARGE_WORK_BYTES);

    if (in_slot)
        result = compute_run(array->env->compute, stripe->slot, &work);
    else if (computation->device == DEVICE_IF_IT_PAYS)
        result = compute_offer(array->env->compute, stripe->slot, &work);
    else
        compute_run_on_cpu(array->env->compute, &work);
    array->counters->stage_time[TRACK_COMPUTE] += loop_now(array->loop) - began;
    for (unsigned i = 0; !result && i < rows; i++) {
        for (size_t c = 0; rows > 1 && c < work_columns(&work); c++)
            sums[c] = work.sums[c * rows + i];
        computation->done(computation, first + i, recipe, sums);
    }
    if (!result && in_slot && computation->confirm && !slot_on_cpu(stripe->slot))
        result = computation->confirm(computation, first, rows, recipe, work.sums);
    if (rows > 1)
        free(work.sums);
    return result;
}

int stripe_compute(struct stripe *stripe, struct computation *computation)
{
    struct recipe first, next;
    int result = 0;

    for (unsigned i = 0, rows; !result && i < stripe->count; i += rows) {
        plan_row(computation, i, &first);
        for (rows = 1; first.inputs && i + rows < stripe->count; rows++) {
            plan_row(computation, i + rows, &next);
            if (!continues(&first, &next, (size_t)rows * stripe->array->label->block_size))
                break;
        }
        if (first.inputs)
            result = compute_rows(stripe, computation, i, rows, &first);
    }
    return result;
}
