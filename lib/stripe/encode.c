#include "stripe/encode.h"

#include "stripe/compute.h"

static void encode(struct stripe *stripe, unsigned i, bool sums_only)
{
    const struct array *array = stripe->array;
    struct coding coding = {.sums_only = sums_only};
    uint64_t sums[MAX_COLUMNS];

    for (unsigned c = 0; c < array->columns; c++)
        if (c < array->k)
            coding_input(&coding, c, stripe_cell(stripe, i, c)->bytes);
        else
            coding_output(&coding, c, stripe_cell(stripe, i, c)->bytes);
    coding_run_on_cpu(stripe, &coding, 1, sums);
    for (unsigned c = 0; c < array->columns; c++)
        stripe_cell(stripe, i, c)->made = sums[c];
}

void stripe_encode_row(struct stripe *stripe, unsigned i)
{
    encode(stripe, i, false);
}

void stripe_check_parity(struct stripe *stripe)
{
    const struct array *array = stripe->array;

    for (unsigned i = 0, good; i < stripe->count; i++) {
        for (good = 0; good < array->k && block_matches(stripe, good, i);)
            good++;
        if (good < array->k)
            continue;
        if (!stripe_cell(stripe, i, array->k)->computed)
            encode(stripe, i, true);
        for (unsigned c = array->k; c < array->columns; c++) {
            struct cell *cell = stripe_cell(stripe, i, c);

            cell->miscalculated = cell->made != stripe_record(stripe, i)[c].sum &&
                                  !block_is_pending(array, stripe_record(stripe, i), c);
            cell->faulty |= cell->miscalculated;
        }
    }
}
