#include "job/rewrite.h"

#include "job/overwrite.h"
#include "layout/geometry.h"
#include "membership/access.h"
#include "membership/label_notes.h"
#include "policy/snapshot.h"
#include "policy/stamps.h"
#include "stripe/encode.h"
#include "stripe/reconstruct.h"

static struct rewrite *rewrite_of(struct pass *pass)
{
    return CONTAINER_OF(pass, struct rewrite, pass);
}

/* One row on its way to a new record. */
struct draft {
    struct rewrite *rewrite;
    struct stripe *stripe;
    unsigned i;
    const struct block_record *old;
    struct block_record *next;
    enum verdict verdicts[MAX_DATA];
    bool take[MAX_DATA];
    bool keep[MAX_COLUMNS]; /* it differs, but parity must go on covering its old bytes */
    bool takes_any, keeps_any;
};

/* A file that is edited while the sync runs has not passed the guard, so its edit must wait. */
static bool may_take(const struct draft *draft, unsigned c)
{
    const struct array *array = draft->stripe->array;
    unsigned state = draft->old[c].state;
    bool read = stripe_cell(draft->stripe, draft->i, c)->presence == PRESENCE_READ;

    if (draft->rewrite->accepts_lost[c] && (state == BLOCK_LOST || state == BLOCK_VOID))
        return read;

    /* Its checksum is in doubt, and this very job has seen the block. */
    if (draft->rewrite->redoing && state == BLOCK_GOOD && !draft->rewrite->moved[c] &&
        record_txn(array, stripe_row(draft->stripe, draft->i)) > draft->rewrite->began_after)
        return read;
    return draft->verdicts[c] == VERDICT_CHANGE &&
           ((draft->rewrite->taken[c] && !draft->rewrite->moved[c]) || state == BLOCK_UNPROTECTED ||
            state == BLOCK_VOID || state == BLOCK_REWRITTEN);
}

static void sort_blocks(struct draft *draft)
{
    draft->takes_any =
        draft->rewrite->redoing || !row_is_protected(draft->stripe->array, draft->old);
    for (unsigned c = 0; c < draft->stripe->array->k; c++) {
        draft->verdicts[c] = block_verdict(draft->stripe, c, draft->i);
        draft->take[c] = may_take(draft, c);
        draft->keep[c] = !draft->take[c] && draft->verdicts[c] != VERDICT_SAME;
        draft->takes_any |= draft->take[c];
        draft->keeps_any |= draft->keep[c];
    }
}

/* The parity cells hold new parity by now, and the old is read over that. */
static int restore_kept(struct draft *draft)
{
    struct stripe *stripe = draft->stripe;
    unsigned k = stripe->array->k;

    for (unsigned c = 0; c < k; c++)
        stripe_cell(stripe, draft->i, c)->wanted = draft->keep[c];

    int result = stripe_reconstruct(stripe);

    for (unsigned c = 0; c < k; c++)
        stripe_cell(stripe, draft->i, c)->wanted = false;
    return result;
}

/* A block is given up only if it is known to be damaged, and no dropped member could restore it. */
static bool must_wait(const struct draft *draft)
{
    bool may_yet_return =
        draft->stripe->array->view->dropped && row_is_protected(draft->stripe->array, draft->old);
    for (unsigned c = 0; c < draft->stripe->array->k; c++)
        if (draft->keep[c] && !block_matches(draft->stripe, c, draft->i) &&
            (draft->verdicts[c] != VERDICT_DAMAGE || may_yet_return))
            return true;
    return false;
}

/* Parity will cover whatever is there, and the record will say that it is not the real thing. */
static void give_up_block(struct draft *draft, unsigned c)
{
    const struct array *array = draft->stripe->array;
    const struct block_record *old = &draft->old[c];
    struct block_record *next = &draft->next[c];

    if (stripe_cell(draft->stripe, draft->i, c)->presence != PRESENCE_READ)
        memset(stripe_cell(draft->stripe, draft->i, c)->bytes, 0, array->label->block_size);
    if (old->state == BLOCK_UNPROTECTED)
        next->fingerprint = FINGERPRINT_UNREADABLE;
    else if (old->state != BLOCK_VOID && old->state != BLOCK_REWRITTEN)
        next->fingerprint =
            row_is_protected(array, draft->old) ? fingerprint_of(old->sum) : FINGERPRINT_NONE;
    next->state = BLOCK_VOID;
}

static void encode_around_kept(struct draft *draft)
{
    struct stripe *stripe = draft->stripe;
    const struct array *array = stripe->array;

    for (unsigned c = 0; c < array->k; c++)
        if (draft->keep[c] && !block_matches(stripe, c, draft->i))
            give_up_block(draft, c);
        else if (draft->keep[c] && draft->next[c].state == BLOCK_LOST)
            draft->next[c].state = BLOCK_DAMAGED;
    stripe_encode_row(stripe, draft->i);
}

static void finish_record(struct draft *draft)
{
    const struct array *array = draft->stripe->array;
    bool covered = row_is_protected(array, draft->old);

    for (unsigned c = 0; c < array->columns; c++) {
        const struct cell *block = stripe_cell(draft->stripe, draft->i, c);

        if (c >= array->k)
            draft->next[c] = (struct block_record){
                block->made, covered ? fingerprint_of(draft->old[c].sum) : FINGERPRINT_NONE,
                BLOCK_GOOD};
        else if (draft->take[c])
            draft->next[c] = (struct block_record){block->made, FINGERPRINT_NONE, BLOCK_GOOD};
        else
            draft->next[c].sum = block->made;
    }
}

/* Returns 1 if the row has new parity, 0 if only its marks may be new, or as stripe_read(). */
static int draft_row(struct draft *draft)
{
    const struct array *array = draft->stripe->array;
    bool unreadable[MAX_DATA];

    sort_blocks(draft);
    row_count(draft->stripe, draft->i);
    row_marks(draft->stripe, draft->i, OUTLOOK_UNEXAMINED, draft->next);
    for (unsigned c = 0; c < array->k; c++)
        unreadable[c] = stripe_cell(draft->stripe, draft->i, c)->presence == PRESENCE_UNREADABLE;

    int result = draft->takes_any && draft->keeps_any ? restore_kept(draft) : 0;

    if (result)
        return result;

    bool renewed = draft->takes_any && !must_wait(draft);

    if (renewed && draft->keeps_any)
        encode_around_kept(draft);
    if (renewed)
        finish_record(draft);
    for (unsigned c = 0; c < array->k; c++)
        draft->rewrite->held_back[c] |= draft->verdicts[c] == VERDICT_UNKNOWN ||
                                        (draft->take[c] && !renewed) ||
                                        (unreadable[c] && draft->next[c].state != BLOCK_VOID);
    return renewed;
}

static int check_members(struct job *job)
{
    const struct array *array = job->array;
    unsigned parity = 0;

    FOR_EACH_MEMBER (array, member) {
        if (is_bare_data(array, member) && !member->readable)
            return job_refuse(job, ADVISE_RECONNECT_AND_SYNC, NULL,
                              "%s (%s) %s; what was protected still is", member->name,
                              member->disk->path, member->detail);
        parity += member_takes_parity(array, member);
    }
    if (parity)
        return 0;
    return job_refuse(job, ADVISE_REPLACE_PARITY, NULL, "every parity member has failed");
}

/* A write moves a file's stamp before its bytes, so a look after the read misses none. */
static void note_moved(struct rewrite *rewrite, const struct stripe *stripe)
{
    if (stripe_row(stripe, 0) >= stripe->array->label->recorded_rows)
        return;
    FOR_EACH_BARE_DATA (stripe->array, member) {
        unsigned c = member->index;

        if (rewrite->moved[c] || !(rewrite->taken[c] || rewrite->redoing) ||
            !member_has_moved(member))
            continue;
        job_warn(rewrite->pass.job,
                 "%s was written to during the sync, so some of its changes wait for the next",
                 member->name);
        rewrite->moved[c] = rewrite->held_back[c] = true;
    }
}

static bool was_only_sampled(const struct array *array, const struct member *member)
{
    return entry_of(array, member)->flags & ENTRY_SAMPLED && member_takes_parity(array, member);
}

static void loaded(struct pass *pass)
{
    const struct array *array = pass->job->array;

    FOR_EACH_PARITY (array, member)
        if (was_only_sampled(array, member) &&
            overwrite_guard_records(pass->job, &pass->zone, member, array->label->recorded_rows))
            pass->failed = true;
}

/* A row past the recorded ones protects nothing yet, so it is fresh. */
static void add_update(struct stripe *stripe, unsigned i, struct row_update *update)
{
    const struct array *array = stripe->array;

    update->row = stripe_row(stripe, i);
    update->unallocated = update->row >= array->label->recorded_rows;
    FOR_EACH_PARITY (array, member) {
        struct cell *cell = stripe_cell(stripe, i, member->index);

        update->bytes[member->index] = cell->bytes;
        cell->to_write = update->unallocated;
        stripe->written_bytes += member_takes_parity(array, member) ? array->label->block_size : 0;
    }
}

static int rewrite_stripe(struct pass *pass, struct stripe *stripe)
{
    struct array *array = stripe->array;
    size_t columns = array->columns;
    struct block_record *next = NEW(struct block_record, stripe->count * columns);
    uint8_t **bytes = NEW(uint8_t *, stripe->count * columns);
    struct row_update *updates = NEW(struct row_update, stripe->count);
    int *renewed = NEW(int, stripe->count);
    unsigned count = 0;
    int result = check_members(pass->job) ?: pass_read(pass, stripe, ALSO_PARITY);

    if (!result)
        note_moved(rewrite_of(pass), stripe);
    for (unsigned i = 0; !result && i < stripe->count; i++) {
        struct draft draft = {.rewrite = rewrite_of(pass),
                              .stripe = stripe,
                              .i = i,
                              .old = stripe_record(stripe, i),
                              .next = next + i * columns};

        renewed[i] = draft_row(&draft);
        result = MIN(renewed[i], 0);
        if (renewed[i] <= 0)
            continue;
        updates[count] = (struct row_update){.blocks = draft.next, .bytes = bytes + i * columns};
        add_update(stripe, i, &updates[count++]);
    }
    FOR_EACH_PARITY (array, member)
        if (!result && was_only_sampled(array, member))
            result = overwrite_guard(pass->job, stripe, member);
    /* The records change only once nothing can make the request start again. */
    for (unsigned i = 0; !result && i < stripe->count; i++)
        if (!renewed[i])
            record_change(array, stripe_row(stripe, i), next + i * columns);
    result = result ?: stripe_commit(stripe, updates, count);
    free(renewed);
    free(updates);
    free(bytes);
    free(next);
    return result;
}

static bool skips(struct pass *pass, uint64_t first, uint64_t end)
{
    const struct array *array = pass->job->array;
    const struct rewrite *rewrite = rewrite_of(pass);

    return !rewrite->redoing && end <= array->label->recorded_rows &&
           !zone_is_marked(array, first) && !scan_differs(rewrite->scan, first, end);
}

static bool wants(struct pass *pass, uint64_t row)
{
    const struct rewrite *rewrite = rewrite_of(pass);
    const struct array *array = pass->job->array;

    if (rewrite->redoing)
        return record_txn(array, row) > pass->job->array->label->suspect_after;
    return scan_differs(rewrite->scan, row, row + 1) ||
           row_is_marked(pass->job->array, record_of(array, row));
}

/* The parity of zeros is zeros, which is what the parity members' holes hold already. */
static bool passes_hole(struct pass *pass, uint64_t row)
{
    struct array *array = pass->job->array;
    struct block_record *blocks = record_of(array, row);

    if (row < array->label->recorded_rows || array->view->dropped)
        return false;
    for (unsigned c = 0; c < array->columns; c++)
        if (blocks[c].state != BLOCK_UNPROTECTED)
            return false;
    for (unsigned c = 0; c < array->columns; c++)
        blocks[c] = (struct block_record){array->zero_sum, FINGERPRINT_NONE, BLOCK_GOOD};
    record_touch(array, row);
    return true;
}

/* Samples vouch only for themselves, so nothing that a lying device computed is kept. */
static void note_suspects(struct rewrite *rewrite)
{
    struct array *array = rewrite->pass.job->array;

    if (rewrite->caught != compute_caught(array->env->compute) && !array->label->suspect_after)
        label_note_suspect_after(array, rewrite->began_after);
}

static void checkpoint(struct pass *pass, uint64_t row)
{
    label_note_recorded(pass->job->array, row);
    note_suspects(rewrite_of(pass));
}

static int run_pass(struct rewrite *rewrite, struct job *job)
{
    rewrite->caught = compute_caught(job->array->env->compute);
    rewrite->pass = (struct pass){.job = job,
                                  .end = geometry_rows(job->array->label),
                                  .visit = rewrite_stripe,
                                  .skips = skips,
                                  .loaded = loaded,
                                  .wants = wants,
                                  .passes_hole = passes_hole,
                                  .checkpoint = checkpoint};
    memset(rewrite->pass.reads, true, job->array->k);
    memset(rewrite->pass.writes + job->array->k, true, job->array->m);

    int result = pass_run(&rewrite->pass);

    note_suspects(rewrite);
    return result;
}

int rewrite_run(struct rewrite *rewrite, struct job *job, const struct change_scan *scan)
{
    struct array *array = job->array;

    rewrite->scan = scan;
    rewrite->began_after = next_txn(array);
    if (run_pass(rewrite, job))
        return -1;
    while (array->label->suspect_after) {
        struct counts counts = job->counts;

        rewrite->redoing = true;
        job_warn(job, "a device was caught miscalculating, so its rows were computed again");
        if (run_pass(rewrite, job))
            return -1;
        job->counts = counts;
        if (rewrite->caught == compute_caught(array->env->compute))
            label_note_suspect_after(array, 0);
    }
    return 0;
}
