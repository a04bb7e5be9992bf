/* What a row's computation puts out, besides the checksums of its inputs. */
#include "stripe/compute.h"
#include "stripe/read.h"

#include <errno.h>

enum product {
    PRODUCT_NONE,
    PRODUCT_DECODED,
    PRODUCT_PARITY,
    PRODUCT_PARITY_SUMS,
};

struct verification {
    struct computation computation;
    struct stripe *stripe;
    enum also also;
};

static struct stripe *stripe_of(struct computation *computation)
{
    return CONTAINER_OF(computation, struct verification, computation)->stripe;
}

static bool is_at_hand(const struct cell *cell)
{
    return cell->state == CELL_READ || cell->state == CELL_GOOD;
}

/* What a member gave is never decoded over, since a policy may yet have to save it. */
static bool is_to_be_decoded(const struct cell *cell)
{
    return cell->wanted && cell->state == CELL_LACKING && cell->presence == PRESENCE_UNREAD;
}

static void plan_row(struct computation *computation, unsigned i, struct coding *coding)
{
    const struct stripe *stripe = stripe_of(computation);
    const struct array *array = stripe->array;
    const struct cell *cells = stripe_cell(stripe, i, 0);
    enum also also = CONTAINER_OF(computation, struct verification, computation)->also;
    unsigned read = 0, at_hand = 0, data = 0, lacking = 0, c = 0;

    for (unsigned n = 0; n < array->columns; n++) {
        read += cells[n].state == CELL_READ;
        at_hand += is_at_hand(&cells[n]);
        data += is_at_hand(&cells[n]) && n < array->k;
        lacking += is_to_be_decoded(&cells[n]);
    }
    if (read && lacking && at_hand >= array->k && row_is_protected(array, stripe_record(stripe, i)))
        coding->kind = PRODUCT_DECODED;
    else if (read && also && data == array->k)
        coding->kind = also == ALSO_PARITY ? PRODUCT_PARITY : PRODUCT_PARITY_SUMS;
    coding->sums_only = coding->kind == PRODUCT_PARITY_SUMS;
    for (; coding->kind && coding->inputs < array->k; c++)
        if (is_at_hand(&cells[c]))
            coding_input(coding, c, cells[c].bytes);
    for (unsigned n = 0; coding->kind && n < array->columns; n++)
        if (coding->kind == PRODUCT_DECODED ? is_to_be_decoded(&cells[n]) : n >= array->k)
            coding_output(coding, n, cells[n].bytes);
    for (; c < array->columns; c++)
        if (cells[c].state == CELL_READ)
            coding_input(coding, c, cells[c].bytes);
}

static bool sources_match(const struct stripe *stripe, unsigned i, const struct coding *coding)
{
    for (unsigned n = 0; n < coding->sources; n++)
        if (!block_matches(stripe, coding->from[n], i))
            return false;
    return true;
}

static void take_sums(struct computation *computation, unsigned i, const struct coding *coding,
                      const uint64_t *sums)
{
    struct stripe *stripe = stripe_of(computation);
    const struct block_record *record = stripe_record(stripe, i);
    bool covered = row_is_protected(stripe->array, record);

    for (unsigned n = 0; n < coding->inputs; n++) {
        struct cell *cell = stripe_cell(stripe, i, coding->from[n]);

        cell->made = sums[n];
        if (cell->state != CELL_READ)
            continue;
        cell->sum = sums[n];
        cell->faulty = covered && sums[n] != record[coding->from[n]].sum;
        cell->state = cell->faulty ? CELL_LACKING : CELL_GOOD;
        stripe->troubled |= cell->faulty;
    }

    bool computed = coding->kind == PRODUCT_PARITY_SUMS && sources_match(stripe, i, coding);

    for (unsigned n = 0; n < coding->outputs; n++) {
        struct cell *cell = stripe_cell(stripe, i, coding->to[n]);

        cell->made = sums[coding->inputs + n];
        cell->computed = computed;
        if (coding->kind == PRODUCT_DECODED && cell->made == record[coding->to[n]].sum)
            cell->state = CELL_GOOD;
    }
}

static int blacklist(const struct stripe *stripe, const char *cause)
{
    compute_blacklist(stripe->array->env->compute, stripe->slot, cause);
    return -EAGAIN;
}

static bool has_faulty_cell(const struct stripe *stripe, unsigned first, unsigned rows,
                            unsigned column)
{
    for (unsigned i = first; i < first + rows; i++)
        if (stripe_cell(stripe, i, column)->faulty)
            return true;
    return false;
}

/* The CPU hashes each column in which the device saw a wrong block. */
static bool confirm_sums(struct stripe *stripe, unsigned first, unsigned rows,
                         const struct coding *coding, const uint64_t *sums)
{
    size_t claimed[MAX_COLUMNS] = {0};
    struct coding check = {0};
    bool agreed = true;

    for (unsigned n = 0; n < coding->inputs; n++) {
        if (!has_faulty_cell(stripe, first, rows, coding->from[n]))
            continue;
        claimed[check.inputs] = (size_t)n * rows;
        coding_input(&check, coding->from[n], stripe_cell(stripe, first, coding->from[n])->bytes);
    }
    if (!check.inputs)
        return true;

    uint64_t *own = NEW(uint64_t, (size_t)check.inputs * rows);

    coding_run_on_cpu(stripe, &check, rows, own);
    for (unsigned n = 0; n < check.inputs; n++)
        agreed &= memcmp(own + (size_t)n * rows, sums + claimed[n], rows * sizeof *own) == 0;
    free(own);
    return agreed;
}

/* If good sources gave a block that contradicts its record, the CPU says whether the device or the
 * parity is to blame. */
static bool confirm_outputs(struct stripe *stripe, unsigned i, const struct coding *coding)
{
    struct coding check = {.sums_only = true};
    uint64_t sums[MAX_COLUMNS];
    bool agreed = true;

    for (unsigned n = 0; n < coding->outputs; n++)
        agreed &= stripe_cell(stripe, i, coding->to[n])->made ==
                  stripe_record(stripe, i)[coding->to[n]].sum;
    if (agreed || !sources_match(stripe, i, coding))
        return true;
    for (unsigned n = 0; n < coding->sources; n++)
        coding_input(&check, coding->from[n], stripe_cell(stripe, i, coding->from[n])->bytes);
    for (unsigned n = 0; n < coding->outputs; n++)
        coding_output(&check, coding->to[n], stripe_cell(stripe, i, coding->to[n])->bytes);
    coding_run_on_cpu(stripe, &check, 1, sums);
    for (unsigned n = 0; n < check.outputs; n++)
        if (stripe_cell(stripe, i, check.to[n])->made != sums[check.inputs + n])
            return false;
    return true;
}

/* A device is not told the records, and its audit hashes the outputs where they have arrived. So
 * its word is enough for a match, but only the CPU's for a mismatch. */
static int confirm(struct computation *computation, unsigned first, unsigned rows,
                   const struct coding *coding, const uint64_t *sums)
{
    struct stripe *stripe = stripe_of(computation);

    if (!confirm_sums(stripe, first, rows, coding, sums))
        return blacklist(stripe, "it gave a checksum that the CPU does not confirm");
    for (unsigned i = first; coding->kind != PRODUCT_PARITY && i < first + rows; i++)
        if (!confirm_outputs(stripe, i, coding))
            return blacklist(stripe, coding->kind == PRODUCT_DECODED
                                         ? "it rebuilt a block that the CPU does not confirm"
                                         : "it computed parity that the CPU does not confirm");
    return 0;
}

int stripe_verify(struct stripe *stripe, enum also also)
{
    struct verification verification = {
        {.plan = plan_row, .done = take_sums, .confirm = confirm, .device = DEVICE_OF_SLOT},
        stripe,
        also};

    return stripe_compute(stripe, &verification.computation);
}
