#include "job/survey.h"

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

static void survey_row(struct survey *survey, struct stripe *stripe, unsigned i)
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
            note_resemblance(&survey->resembles[c], array, blocks, stripe_cell(stripe, i, c)->sum);
        survey->used[c] += used;
        survey->disputable[c] += verdict == VERDICT_DAMAGE && damage_may_be_edit(stripe, c, i);
        survey->replaced[c] += used && (verdict == VERDICT_CHANGE || verdict == VERDICT_UNKNOWN);
        survey->unreadable[c] |= stripe_cell(stripe, i, c)->presence == PRESENCE_UNREADABLE &&
                                 blocks[c].state != BLOCK_VOID;
    }
    if (differs)
        setbit(survey->differing, stripe_row(stripe, i) >> survey->shift);
}

static int survey_stripe(struct pass *pass, struct stripe *stripe)
{
    int result = pass_read(pass, stripe, ALSO_NOTHING);

    for (unsigned i = 0; !result && i < stripe->count; i++)
        survey_row(CONTAINER_OF(pass, struct survey, pass), stripe, i);
    return result;
}

int survey_run(struct survey *survey, struct job *job)
{
    const struct array *array = job->array;
    struct pass *pass = &survey->pass;
    struct counts before = job->counts;

    FOR_EACH_DATA (array, member) {
        uint64_t bytes = MAX(member->extent, entry_of(array, member)->size);

        if (pass->reads[member->column])
            pass->end = MAX(pass->end, divide_up(bytes, array->label->block_size));
    }
    pass->end = MIN(pass->end, array->label->recorded_rows);
    pass->job = job;
    pass->narrow = true;
    pass->visit = survey_stripe;
    pass->passes_hole = pass_expects_zeros;
    while (pass->end >> survey->shift >= MAX_BITS)
        survey->shift++;
    survey->differing = NEW(uint8_t, (pass->end >> survey->shift) / 8 + 1);
    job->counts = (struct counts){0};

    int result = pass_run(pass);

    survey->counts = job->counts;
    job->counts = before;
    return result;
}

bool survey_differs(const struct survey *survey, uint64_t first, uint64_t end)
{
    end = MIN(end, survey->pass.end);
    for (uint64_t bit = first >> survey->shift; first < end && bit <= (end - 1) >> survey->shift;
         bit++)
        if (isset(survey->differing, bit))
            return true;
    return false;
}

void survey_free(struct survey *survey)
{
    free(survey->differing);
}
