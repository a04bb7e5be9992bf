#include "job/scan.h"

#include "policy/snapshot.h"

#define MAX_BITS (8 * MIB)

/* A majority vote, which needs no count for each pair of members. */
static void note_resemblance(struct resemblance *resemblance, const struct array *array,
                             const struct block_record *blocks, uint64_t sum)
{
    if (sum == array->zero_sum)
        return;
    if (resemblance->blocks && blocks[resemblance->column].sum == sum) {
        resemblance->blocks++;
        return;
    }
    for (unsigned c = 0; c < array->k; c++) {
        if (blocks[c].sum != sum)
            continue;
        if (resemblance->blocks)
            resemblance->blocks--;
        else
            *resemblance = (struct resemblance){c, 1};
        return;
    }
}

static void scan_row(struct change_scan *scan, struct stripe *stripe, unsigned i)
{
    const struct array *array = stripe->array;
    const struct block_record *blocks = stripe_record(stripe, i);
    bool differs = !row_is_protected(array, blocks);

    row_count(stripe, i);
    for (unsigned c = 0; c < array->k; c++) {
        enum verdict verdict = block_verdict(stripe, c, i);
        bool used = blocks[c].sum != array->zero_sum && blocks[c].state != BLOCK_VOID &&
                    blocks[c].state != BLOCK_REWRITTEN && row_is_protected(array, blocks);

        if (verdict == VERDICT_UNSEEN)
            continue;
        differs |= verdict != VERDICT_SAME;
        if (verdict == VERDICT_CHANGE || verdict == VERDICT_UNKNOWN)
            note_resemblance(&scan->resembles[c], array, blocks, stripe_cell(stripe, i, c)->sum);
        scan->used[c] += used;
        scan->disputable[c] += verdict == VERDICT_DAMAGE && damage_may_be_edit(stripe, c, i);
        scan->replaced[c] += used && (verdict == VERDICT_CHANGE || verdict == VERDICT_UNKNOWN);
        scan->unreadable[c] |= stripe_cell(stripe, i, c)->presence == PRESENCE_UNREADABLE &&
                               blocks[c].state != BLOCK_VOID;
    }
    if (differs)
        setbit(scan->differing, stripe_row(stripe, i) >> scan->shift);
}

static int scan_stripe(struct pass *pass, struct stripe *stripe)
{
    int result = pass_read(pass, stripe, ALSO_NOTHING);

    for (unsigned i = 0; !result && i < stripe->count; i++)
        scan_row(CONTAINER_OF(pass, struct change_scan, pass), stripe, i);
    return result;
}

int change_scan_run(struct change_scan *scan, struct job *job)
{
    const struct array *array = job->array;
    struct pass *pass = &scan->pass;
    struct counts before = job->counts;

    FOR_EACH_BARE_DATA (array, member) {
        uint64_t bytes = MAX(member->extent, entry_of(array, member)->size);

        if (pass->reads[member->index])
            pass->end = MAX(pass->end, divide_up(bytes, array->label->block_size));
    }
    pass->end = MIN(pass->end, array->label->recorded_rows);
    pass->job = job;
    pass->narrow = true;
    pass->visit = scan_stripe;
    pass->passes_hole = pass_expects_zeros;
    while (pass->end >> scan->shift >= MAX_BITS)
        scan->shift++;
    scan->differing = NEW(uint8_t, (pass->end >> scan->shift) / 8 + 1);
    job->counts = (struct counts){0};

    int result = pass_run(pass);

    scan->counts = job->counts;
    job->counts = before;
    return result;
}

bool scan_differs(const struct change_scan *scan, uint64_t first, uint64_t end)
{
    end = MIN(end, scan->pass.end);
    for (uint64_t bit = first >> scan->shift; first < end && bit <= (end - 1) >> scan->shift; bit++)
        if (isset(scan->differing, bit))
            return true;
    return false;
}

void change_scan_free(struct change_scan *scan)
{
    free(scan->differing);
}
