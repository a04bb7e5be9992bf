#include "job/mend.h"

#include "array/find.h"
#include "array/health.h"
#include "array/member.h"
#include "array/tally.h"
#include "job/overwrite.h"
#include "job/row.h"
#include "job/survey.h"
#include "job/writers.h"

struct mend {
    struct pass pass;
    bool mends[MAX_COLUMNS];
    bool blindly[MAX_COLUMNS]; /* even where a block cannot be read, and so may hide an edit */
    uint64_t to_save;          /* blocks */
    uint64_t overruled[MAX_COLUMNS]; /* unknown differences that were treated as damage */
};

static struct mend *mend_of(struct pass *pass)
{
    return CONTAINER_OF(pass, struct mend, pass);
}

static bool is_mendable(const struct block_record *record)
{
    return record->state == BLOCK_DAMAGED || record->state == BLOCK_LOST;
}

/* Naming a member has its unknown differences restored too. They stay marked as unknown until they
 * are written over, so that a repair that does not get that far passes no verdict on them. */
static bool is_wanted(const struct mend *mend, const struct batch *batch, unsigned c, unsigned i,
                      const struct block_record *record)
{
    enum verdict verdict = block_verdict(batch, c, i);

    if (!mend->mends[c] || !(is_mendable(record) || record->state == BLOCK_UNKNOWN))
        return false;
    if (verdict == VERDICT_UNKNOWN)
        return batch->job->request.named[c];
    return verdict == VERDICT_DAMAGE &&
           (mend->blindly[c] || batch_block(batch, c, i)->presence == PRESENCE_READ);
}

/* Marks `to_write` the blocks that the row should be able to restore. */
static void choose_blocks(const struct mend *mend, struct batch *batch, unsigned i)
{
    struct block_record blocks[MAX_COLUMNS];
    enum outlook outlook = row_outlook(batch, i);

    row_marks(batch, i, outlook, blocks);
    for (unsigned c = 0; c < batch->array->columns; c++)
        batch_block(batch, c, i)->to_write =
            is_wanted(mend, batch, c, i, &blocks[c]) &&
            (outlook == OUTLOOK_RESTORABLE || block_is_known(batch, c, i));
}

static void restore_row(const struct mend *mend, struct batch *batch, unsigned i)
{
    const struct array *array = batch->array;
    struct block_record blocks[MAX_COLUMNS];
    bool wanted[MAX_COLUMNS] = {0};

    row_marks(batch, i, row_outlook(batch, i), blocks);
    for (unsigned c = 0; c < array->columns; c++)
        wanted[c] = is_wanted(mend, batch, c, i, &blocks[c]);
    row_restore(batch, i, wanted);
    for (unsigned c = 0; c < array->columns; c++) {
        batch_block(batch, c, i)->to_write &= wanted[c] && block_matches(batch, c, i);
        if (!wanted[c] || block_matches(batch, c, i))
            continue;
        if (blocks[c].state == BLOCK_UNKNOWN)
            tally_lose(array, batch->job->lost, c, batch->rows[i]);
        else if (c < array->k)
            blocks[c].state = BLOCK_LOST;
    }
    row_update(batch, i, blocks);
}

static unsigned count_writes(const struct batch *batch, const struct member *member)
{
    unsigned count = 0;

    for (unsigned i = 0; i < batch->count; i++)
        count += batch_block(batch, member->column, i)->to_write;
    return count;
}

/* Even in a file whose stamp has not moved, a difference may be a write through a mapping. */
static void save_or_spare(struct mend *mend, struct batch *batch, const struct member *member)
{
    struct error error;

    if (!count_writes(batch, member) || !overwrite_save(batch, member, &error))
        return;
    if (mend->mends[member->column])
        job_warn(batch->job, PARTLY_UNSAVED_TEXT(member, &error));
    mend->mends[member->column] = false;
    for (unsigned i = 0; i < batch->count; i++)
        batch_block(batch, member->column, i)->to_write = false;
}

/* Gives the blocks that are marked `to_write` a new state. */
static void mark_written(struct mend *mend, struct batch *batch, unsigned c, enum block_state state)
{
    for (unsigned i = 0; i < batch->count; i++) {
        struct block_record *record = &batch_record(batch, i)[c];

        if (!batch_block(batch, c, i)->to_write)
            continue;
        mend->overruled[c] += record->state == BLOCK_UNKNOWN;
        record->state = state;
        record->print = state == BLOCK_GOOD ? PRINT_NONE : record->print;
        window_touch(batch->window, batch->rows[i]);
    }
}

/* A block counts as repaired only once it has been read back. */
static int confirm(struct mend *mend, struct batch *batch, struct member *member)
{
    unsigned written = count_writes(batch, member);

    if (!written || member->state != MEMBER_OK)
        return 0;
    mark_written(mend, batch, member->column, BLOCK_DAMAGED);
    if (overwrite_confirm(batch, member))
        return -1;
    mark_written(mend, batch, member->column, BLOCK_GOOD);
    batch->counts.repaired[member->column] += count_writes(batch, member);
    if (count_writes(batch, member) == written || member->state != MEMBER_OK)
        return 0;
    if (disk_answers(batch->array, member->disk))
        member_flag_failing(batch->array, member, "its repairs do not last");
    else
        member_lose(batch->array, member);
    return 0;
}

static int mend_batch(struct pass *pass, struct batch *batch)
{
    struct mend *mend = mend_of(pass);
    struct plan plan = {0};
    int result = job_refuse_absences(pass->job) ?: pass_read(pass, batch, &plan);

    if (!result)
        result = batch_compute(batch, &plan);
    if (result)
        return result;
    for (unsigned i = 0; i < batch->count; i++) {
        row_find_copies(batch, i);
        choose_blocks(mend, batch, i);
    }
    FOR_EACH_DATA (batch->array, member)
        save_or_spare(mend, batch, member);
    for (unsigned i = 0; i < batch->count; i++)
        restore_row(mend, batch, i);
    result = batch_write(batch);
    FOR_EACH_MEMBER (batch->array, member)
        result = result ?: confirm(mend, batch, member);
    return result;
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
    /* Another's write between the saving of a block and its repair would be lost. */
    writers_find(job->array, member);
    if (member->has_writer) {
        job_warn(job, "%s is open for writing elsewhere, so it was not repaired; close it first",
                 member->name);
        return false;
    }
    if (!result)
        result = path_lock(member->disk);
    if (result) {
        job_warn(job, "%s (%s) was not repaired: cannot open it for writing: %s", member->name,
                 member->disk->path, disk_open_failure(result));
        if (!member->disk->open && disk_open(member->disk, OPEN_READ))
            member_lose(job->array, member);
        return false;
    }
    if (member->trust == TRUST_CLEAN)
        member->trust = member_trust(job->array, member);
    if (member->trust != TRUST_CHANGED && member->disk->info.is_file)
        entry_of(job->array, member)->flags |= ENTRY_MENDING;
    return true;
}

/* To undo only a part of an edit would leave the member neither old nor new, so all of its blocks
 * must fit before any is overwritten. Returns false, with a warning, if they do not. */
static bool has_room(struct mend *mend, struct job *job, const struct member *member)
{
    const struct array *array = job->array;
    unsigned c = member->column;
    uint64_t blocks = array->read_only ? job->counts.damaged[c] + job->counts.unknown[c]
                                       : array->tally.filled_damaged[c] +
                                             job->request.named[c] * array->tally.filled_unknown[c];
    struct error error;

    if (blocks && !job->request.no_save &&
        saved_check_room(job->array, member, mend->to_save + blocks, &error)) {
        job_warn(job, UNSAVED_TEXT(member, &error));
        return false;
    }
    mend->to_save += blocks;
    return true;
}

/* While parity is read-only, only the job's counts tell what the scrub has found. */
static bool needs_mending(const struct job *job, const struct member *member)
{
    const struct array *array = job->array;
    unsigned c = member->column;

    if (array->read_only)
        return job->request.named[c] && (job->counts.damaged[c] || job->counts.unknown[c]);
    return array->tally.damaged[c] || (job->request.named[c] && array->tally.unknown[c]);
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
        if (member->state != MEMBER_OK || !needs_mending(job, member))
            continue;
        mend->mends[c] = !is_data(array, member) ||
                         (has_room(mend, job, member) && open_for_mending(job, member));
        mend->blindly[c] = !is_data(array, member) || named || member->trust == TRUST_CLEAN;
        any |= mend->mends[c];
    }
    return any;
}

/* Other writers show only to a descriptor that cannot write. */
static bool stop_writing(struct array *array, struct member *member)
{
    struct disk_info before = member->disk->info;

    if (!disk_open(member->disk, OPEN_READ) && same_disk(&before, &member->disk->info))
        return true;
    member_lose(array, member);
    return false;
}

int renew_mended_stamps(struct job *job)
{
    struct array *array = job->array;
    struct survey survey = {0};

    FOR_EACH_DATA (array, member) {
        struct entry *entry = entry_of(array, member);

        /* A repair that was cut short may have left writes that a power cut would still undo. */
        if (!(entry->flags & ENTRY_MENDING) || member->state != MEMBER_OK ||
            disk_flush(member->disk) || !stop_writing(array, member))
            continue;
        member->stamp = member->disk->info.stamp;
        member->trust = member_trust(array, member);
        if (member->trust == TRUST_CLEAN)
            entry->flags &= ~ENTRY_MENDING;
        member_settle(array, member);
        writers_find(array, member);
        survey.pass.reads[member->column] = member->trust == TRUST_UNKNOWN;
    }

    int result = survey_run(&survey, job);

    FOR_EACH_DATA (array, member) {
        unsigned c = member->column;

        if (result || !survey.pass.reads[c] || !member->readable || survey.counts.unknown[c] ||
            survey.unreadable[c] || member->stamp.size != entry_of(array, member)->size)
            continue;
        stamp_record(array, member);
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
                                 .skips = job->array->read_only ? NULL : skips,
                                 .wants = job->array->read_only ? NULL : wants,
                                 .checkpoint = checkpoint}};
    bool failed = choose_members(&mend, job) && (labels_commit(job->array) || pass_run(&mend.pass));

    for (unsigned c = 0; c < job->array->k; c++) {
        job->counts.damaged[c] += mend.overruled[c];
        job->counts.unknown[c] -= MIN(mend.overruled[c], job->counts.unknown[c]);
    }
    return failed || job->array->halted ? -1 : renew_mended_stamps(job);
}
