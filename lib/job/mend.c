#include "job/mend.h"

#include "array/find.h"
#include "array/member.h"
#include "array/tally.h"
#include "job/row.h"
#include "job/survey.h"

struct mend {
    struct pass pass;
    bool mends[MAX_COLUMNS];
    bool blindly[MAX_COLUMNS]; /* even where a block cannot be read, and so may hide an edit */
};

static struct mend *mend_of(struct pass *pass)
{
    return CONTAINER_OF(pass, struct mend, pass);
}

static bool is_mendable(const struct block_record *record)
{
    return record->state == BLOCK_DAMAGED || record->state == BLOCK_LOST;
}

static void mend_row(struct mend *mend, struct batch *batch, unsigned i)
{
    const struct array *array = batch->array;
    struct block_record blocks[MAX_COLUMNS];
    bool wanted[MAX_COLUMNS] = {0};

    row_marks(batch, i, row_outlook(batch, i), blocks);
    FOR_EACH_MEMBER (array, member) {
        unsigned c = member->column;

        wanted[c] = mend->mends[c] && is_mendable(&blocks[c]) &&
                    block_verdict(batch, c, i) == VERDICT_DAMAGE &&
                    (mend->blindly[c] || batch_block(batch, c, i)->presence == PRESENCE_READ);
    }
    row_restore(batch, i, wanted);
    for (unsigned c = 0; c < array->columns; c++) {
        if (wanted[c] && block_matches(batch, c, i)) {
            blocks[c] = (struct block_record){blocks[c].sum, PRINT_NONE, BLOCK_GOOD};
            batch_block(batch, c, i)->to_write = true;
            batch->counts.repaired[c]++;
        } else if (wanted[c] && c < array->k) {
            blocks[c].state = BLOCK_LOST;
        }
    }
    row_update(batch, i, blocks);
}

static int mend_batch(struct pass *pass, struct batch *batch)
{
    struct plan plan = {0};
    int result = job_refuse_absences(pass->job) ?: pass_read(pass, batch, &plan);

    if (!result)
        result = batch_compute(batch, &plan);
    if (result)
        return result;
    for (unsigned i = 0; i < batch->count; i++)
        mend_row(mend_of(pass), batch, i);
    return batch_write(batch);
}

static bool skips(struct pass *pass, uint64_t first, uint64_t end)
{
    (void)end;
    return !zone_is_marked(pass->job->array, first);
}

static bool wants(struct pass *pass, uint64_t row)
{
    const struct block_record *blocks = window_row(&pass->window, row);

    for (unsigned c = 0; c < pass->job->array->columns; c++)
        if (mend_of(pass)->mends[c] &&
            (is_mendable(&blocks[c]) || blocks[c].state == BLOCK_UNKNOWN))
            return true;
    return false;
}

/* The marks that are left are its checkpoint. */
static void checkpoint(struct pass *pass, uint64_t row)
{
    (void)pass;
    (void)row;
}

/* Returns false, with a warning, if it cannot be written to. */
static bool open_for_mending(struct job *job, struct member *member)
{
    struct disk_probe probe = {0};
    int result = disk_probe(member->disk, &probe);

    if (!result && probe.mounted_at[0]) {
        job_warn(job, "%s is mounted read-write at %s, so it was not repaired; unmount it first",
                 member->name, probe.mounted_at);
        return false;
    }
    if (!result)
        result = path_lock(member->disk);
    if (result) {
        job_warn(job, "%s (%s) was not repaired: cannot open it for writing: %s", member->name,
                 member->disk->path, strerror(-result));
        if (!member->disk->open)
            member_lose(job->array, member);
        return false;
    }
    if (member->trust == TRUST_CLEAN)
        member->trust = member_trust(job->array, member);
    if (member->trust != TRUST_CHANGED && member->disk->info.is_file)
        entry_of(job->array, member)->flags |= ENTRY_MENDING;
    return true;
}

/* Returns whether there is anything to mend. */
static bool choose_members(struct mend *mend, struct job *job)
{
    struct array *array = job->array;
    bool any = false;

    tally_take(array, &array->tally);
    FOR_EACH_MEMBER (array, member) {
        unsigned c = member->column;
        bool named = job->request.named[c];

        mend->pass.reads[c] = member->readable;
        if (member->state != MEMBER_OK ||
            !(array->tally.damaged[c] || (named && array->tally.unknown[c])))
            continue;
        mend->mends[c] = !is_data(array, member) || open_for_mending(job, member);
        mend->blindly[c] = !is_data(array, member) || named || member->trust == TRUST_CLEAN;
        any |= mend->mends[c];
    }
    return any;
}

int renew_mended_stamps(struct job *job)
{
    struct array *array = job->array;
    struct survey survey = {0};

    FOR_EACH_DATA (array, member) {
        struct entry *entry = entry_of(array, member);

        if (!(entry->flags & ENTRY_MENDING) || member->state != MEMBER_OK ||
            disk_stat(member->disk))
            continue;
        member->stamp = member->disk->info.stamp;
        member->trust = member_trust(array, member);
        if (member->trust == TRUST_CLEAN)
            entry->flags &= ~ENTRY_MENDING;
        survey.pass.reads[member->column] = member->trust == TRUST_UNKNOWN;
        job->request.named[member->column] = false;
        member_settle(array, member);
    }

    int result = survey_run(&survey, job);

    FOR_EACH_DATA (array, member) {
        unsigned c = member->column;

        if (result || !survey.pass.reads[c] || !member->readable || survey.counts.unknown[c] ||
            survey.unreadable[c])
            continue;
        entry_of(array, member)->stamp = member->stamp;
        entry_of(array, member)->flags &= ~ENTRY_MENDING;
    }
    survey_free(&survey);
    return result;
}

int mend_run(struct job *job)
{
    struct mend mend = {.pass = {.job = job,
                                 .end = job->array->label->recorded_rows,
                                 .run = mend_batch,
                                 .skips = skips,
                                 .wants = wants,
                                 .checkpoint = checkpoint}};

    if (choose_members(&mend, job) && (labels_commit(job->array) || pass_run(&mend.pass)))
        return -1;
    return job->array->halted ? -1 : renew_mended_stamps(job);
}
