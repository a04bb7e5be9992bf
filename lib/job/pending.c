#include "job/pending.h"

#include "policy/heal.h"
#include "stripe/compute.h"

struct filling {
    struct computation computation;
    struct stripe *stripe;
    const bool *targets;
    struct block_record *records; /* by row, then column */
};

static struct block_record *next_record(const struct filling *filling, unsigned i)
{
    return &filling->records[(size_t)i * filling->stripe->array->columns];
}

/* A widening gives an old row its new parities when it moves the row. */
static bool is_due(const struct stripe *stripe, unsigned i, unsigned column, const bool *targets)
{
    return stripe->array->layout->bare_data && targets[column] &&
           block_is_pending(stripe->array, stripe_record(stripe, i), column);
}

bool pending_want(struct stripe *stripe, unsigned i, const bool *targets)
{
    bool any = false;

    for (unsigned c = stripe->array->k; c < stripe->array->columns; c++)
        any |= is_due(stripe, i, c, targets);
    for (unsigned c = 0; any && c < stripe->array->k; c++)
        stripe_cell(stripe, i, c)->wanted = true;
    return any;
}

static void plan_row(struct computation *computation, unsigned i, struct coding *coding)
{
    const struct filling *filling = CONTAINER_OF(computation, struct filling, computation);
    const struct stripe *stripe = filling->stripe;
    bool whole = true;

    for (unsigned c = 0; c < stripe->array->columns; c++)
        if (c < stripe->array->k) {
            whole &= block_matches(stripe, c, i);
            coding_input(coding, c, stripe_cell(stripe, i, c)->bytes);
        } else if (is_due(stripe, i, c, filling->targets)) {
            coding_output(coding, c, stripe_cell(stripe, i, c)->bytes);
        }
    if (!whole || !coding->outputs)
        coding->inputs = coding->outputs = 0;
}

static void take_sums(struct computation *computation, unsigned i, const struct coding *coding,
                      const uint64_t *sums)
{
    struct filling *filling = CONTAINER_OF(computation, struct filling, computation);
    struct stripe *stripe = filling->stripe;

    for (unsigned n = 0; n < coding->outputs; n++) {
        struct cell *cell = stripe_cell(stripe, i, coding->to[n]);

        next_record(filling, i)[coding->to[n]] =
            (struct block_record){sums[coding->inputs + n], FINGERPRINT_NONE, BLOCK_GOOD};
        cell->state = CELL_GOOD;
        cell->faulty = stripe->array->view->online;
    }
}

/* A row whose data is not whole keeps this. Nothing would look at a pending block once the rebuild
 * has ended. A damaged one counts as a loss, and since its checksum is wrong, a repair computes it.
 */
static bool draft_as_damaged(const struct filling *filling, unsigned i)
{
    const struct stripe *stripe = filling->stripe;
    struct block_record *next = next_record(filling, i);
    bool any = false;

    memcpy(next, stripe_record(stripe, i), stripe->array->columns * sizeof *next);
    for (unsigned c = stripe->array->k; c < stripe->array->columns; c++)
        if (is_due(stripe, i, c, filling->targets)) {
            next[c] = (struct block_record){0, FINGERPRINT_NONE, BLOCK_DAMAGED};
            any = true;
        }
    return any;
}

/* The record comes first. If the block then does not land, the rebuild has yet to pass this row. */
int pending_fill(struct stripe *stripe, const bool *targets)
{
    struct array *array = stripe->array;
    struct filling filling = {{.plan = plan_row, .done = take_sums, .device = DEVICE_IF_IT_PAYS},
                              stripe,
                              targets,
                              NEW(struct block_record, (size_t)stripe->count * array->columns)};
    struct row_update *updates = NEW(struct row_update, stripe->count);
    uint8_t *nothing[MAX_COLUMNS] = {0};
    unsigned count = 0;

    for (unsigned i = 0; i < stripe->count; i++)
        if (draft_as_damaged(&filling, i))
            updates[count++] = (struct row_update){stripe_row(stripe, i), next_record(&filling, i),
                                                   .bytes = nothing};

    int result = stripe_compute(stripe, &filling.computation);

    if (!result && array->view->online)
        result = stripe_commit(stripe, updates, count) ?: heal_blocks(stripe);
    for (unsigned n = 0; !result && !array->view->online && n < count; n++)
        record_change(array, updates[n].row, updates[n].blocks);
    free(updates);
    free(filling.records);
    return result;
}
