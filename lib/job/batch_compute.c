/* A batch's parity and checksums. */
#include "array/member.h"
#include "array/timing.h"
#include "job/batch.h"

#include <errno.h>

void plan_add_read(struct plan *plan, const struct batch *batch)
{
    for (unsigned c = 0; c < batch->array->columns; c++)
        if (batch_block(batch, c, 0)->presence != PRESENCE_UNREAD)
            plan->input[plan->inputs++] = (uint8_t)c;
}

void plan_add_output(struct plan *plan, const struct array *array, unsigned column)
{
    plan->sources = array->k;
    plan->output[plan->outputs++] = (uint8_t)column;
}

/* For `rows` rows from index `i` on. The caller frees its sums. */
static void make_work(const struct batch *batch, const struct plan *plan, unsigned i, unsigned rows,
                      struct work *work)
{
    *work = (struct work){.inputs = plan->inputs,
                          .sources = plan->sources,
                          .outputs = plan->outputs,
                          .rows = rows,
                          .block_size = batch->array->label->block_size,
                          .sums_only = plan->sums_only,
                          .sums = NEW(uint64_t, (size_t)(plan->inputs + plan->outputs) * rows)};
    for (unsigned n = 0; n < plan->inputs; n++)
        work->input[n] = batch_bytes(batch, plan->input[n], i);
    for (unsigned n = 0; n < plan->outputs; n++)
        work->output[n] = batch_bytes(batch, plan->output[n], i);
    if (plan->outputs)
        matrix_decode(plan->sources, plan->input, plan->output, plan->outputs, work->matrix);
}

int batch_accuse(struct batch *batch, const char *cause)
{
    compute_accuse(batch->array->env->compute, &batch->slot, cause);
    return -EAGAIN;
}

/* Hashes the plan's inputs on the CPU, and compares with their `made` or their `sum`. */
static int confirm(struct batch *batch, const struct plan *plan, bool made)
{
    struct compute *compute = batch->array->env->compute;
    struct work work;
    bool agreed = true;

    if (!plan->inputs || slot_on_cpu(&batch->slot))
        return 0;
    make_work(batch, plan, 0, batch->count, &work);
    compute_run_on_cpu(compute, &work);
    for (unsigned n = 0; n < plan->inputs; n++)
        for (unsigned i = 0; i < batch->count; i++) {
            const struct batch_block *block = batch_block(batch, plan->input[n], i);

            agreed &= work.sums[(size_t)n * batch->count + i] == (made ? block->made : block->sum);
        }
    free(work.sums);
    return agreed ? 0 : batch_accuse(batch, "it gave a checksum that the CPU does not confirm");
}

int batch_confirm_outputs(struct batch *batch, const struct plan *plan)
{
    struct plan outputs = {.inputs = plan->outputs};

    memcpy(outputs.input, plan->output, plan->outputs);
    return confirm(batch, &outputs, true);
}

static bool contradicts_records(const struct batch *batch, unsigned column)
{
    for (unsigned i = 0; i < batch->count; i++) {
        const struct batch_block *block = batch_block(batch, column, i);
        const struct block_record *record = &batch_record(batch, i)[column];

        if (block->presence == PRESENCE_READ && record->state != BLOCK_UNPROTECTED &&
            block->sum != record->sum)
            return true;
    }
    return false;
}

void batch_doubt(struct batch *batch)
{
    FOR_EACH_DATA (batch->array, member) {
        if (member->trust != TRUST_CLEAN || !contradicts_records(batch, member->column))
            continue;

        enum trust trust =
            disk_stat(member->disk) ? TRUST_UNKNOWN : member_trust(batch->array, member);

        if (trust != TRUST_CLEAN)
            member->trust = trust;
    }
}

int batch_compute(struct batch *batch, const struct plan *plan)
{
    struct plan suspects = {0};
    struct work work;

    if (!plan->inputs)
        return 0;
    make_work(batch, plan, 0, batch->count, &work);

    int64_t began = loop_now(batch->array->loop);
    int result = compute_run(batch->array->env->compute, &batch->slot, &work);
    const uint64_t *sum = work.sums;

    array_spent(batch->array, NULL, TRACK_COMPUTE, began);
    for (unsigned n = 0; !result && n < plan->inputs; n++)
        for (unsigned i = 0; i < batch->count; i++)
            batch_block(batch, plan->input[n], i)->sum = *sum++;
    for (unsigned n = 0; !result && n < plan->outputs; n++)
        for (unsigned i = 0; i < batch->count; i++)
            batch_block(batch, plan->output[n], i)->made = *sum++;
    free(work.sums);
    if (result)
        return result;
    for (unsigned n = 0; n < plan->inputs; n++)
        if (contradicts_records(batch, plan->input[n]))
            suspects.input[suspects.inputs++] = plan->input[n];
    result = confirm(batch, &suspects, false);
    if (!result && suspects.inputs)
        batch_doubt(batch);
    return result;
}

void batch_compute_row(struct batch *batch, unsigned i, const struct plan *plan, const bool *usable)
{
    struct work work;

    make_work(batch, plan, i, 1, &work);
    work.sums_only = false;
    for (unsigned n = 0; usable && n < plan->inputs; n++)
        if (!usable[plan->input[n]])
            work.input[n] = batch->array->zeros;
    for (unsigned n = 0; n < plan->outputs; n++)
        work.output[n] = batch_spare(batch, n, i);
    compute_run_on_cpu(batch->array->env->compute, &work);
    for (unsigned n = 0; !usable && n < plan->inputs; n++)
        batch_block(batch, plan->input[n], i)->sum = work.sums[n];
    for (unsigned n = 0; n < plan->outputs; n++)
        batch_block(batch, plan->output[n], i)->made = work.sums[plan->inputs + n];
    free(work.sums);
}

void batch_hash_row(struct batch *batch, unsigned i)
{
    struct plan plan = {0};

    for (unsigned c = 0; c < batch->array->columns; c++)
        if (batch_block(batch, c, i)->presence == PRESENCE_READ)
            plan.input[plan.inputs++] = (uint8_t)c;
    if (plan.inputs)
        batch_compute_row(batch, i, &plan, NULL);
}
