#include "volume/cook.h"

#include "array/timing.h"

void recipe_input(struct recipe *recipe, unsigned column, const uint8_t *bytes)
{
    recipe->from[recipe->inputs] = (uint8_t)column;
    recipe->input[recipe->inputs++] = bytes;
}

void recipe_output(struct recipe *recipe, unsigned column, uint8_t *bytes)
{
    recipe->to[recipe->outputs] = (uint8_t)column;
    recipe->output[recipe->outputs++] = bytes;
}

static void plan_row(struct cook *cook, unsigned i, struct recipe *recipe)
{
    recipe->inputs = recipe->outputs = recipe->kind = 0;
    cook->plan(cook, i, recipe);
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

static int compute(struct span *span, const struct cook *cook, struct work *work)
{
    struct compute *engines = span->array->env->compute;

    if (cook->device == DEVICE_SAMPLED && span->slot && work->rows == span->count)
        return compute_run(engines, span->slot, work);
    if (cook->device == DEVICE_CHECKED)
        return compute_offer(engines, span->slot, work);
    compute_run_on_cpu(engines, work);
    return 0;
}

static int cook_rows(struct span *span, struct cook *cook, unsigned first, unsigned rows,
                     const struct recipe *recipe)
{
    uint64_t sums[MAX_COLUMNS + MAX_PARITY];
    struct work work;

    work_begin(&work, span->array->label->block_size, rows, cook->sums_only);
    work.inputs = recipe->inputs;
    work.outputs = recipe->outputs;
    work.sources = recipe->outputs ? recipe->inputs : 0;
    work.sums = rows == 1 ? sums : NEW(uint64_t, work_columns(&work) * rows);
    memcpy(work.input, recipe->input, recipe->inputs * sizeof *work.input);
    memcpy(work.output, recipe->output, recipe->outputs * sizeof *work.output);
    if (recipe->outputs && cook->matrix)
        cook->matrix(cook, recipe, work.matrix);
    else if (recipe->outputs)
        matrix_decode(recipe->inputs, recipe->from, recipe->to, recipe->outputs, work.matrix);

    int64_t began = loop_now(span->array->loop);
    int result = compute(span, cook, &work);

    array_spent(span->array, NULL, TRACK_COMPUTE, began);
    for (unsigned i = 0; !result && i < rows; i++) {
        for (size_t c = 0; rows > 1 && c < work_columns(&work); c++)
            sums[c] = work.sums[c * rows + i];
        cook->done(cook, first + i, recipe, sums);
    }
    if (rows > 1)
        free(work.sums);
    return result;
}

int span_cook(struct span *span, struct cook *cook)
{
    struct recipe first, next;
    int result = 0;

    for (unsigned i = 0, rows; !result && i < span->count; i += rows) {
        plan_row(cook, i, &first);
        for (rows = 1; first.inputs && i + rows < span->count; rows++) {
            plan_row(cook, i + rows, &next);
            if (!continues(&first, &next, (size_t)rows * span->array->label->block_size))
                break;
        }
        if (first.inputs)
            result = cook_rows(span, cook, i, rows, &first);
    }
    return result;
}
