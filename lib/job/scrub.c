/*
 * scrub: checks each block against its record, and parity against data. Online, each wrong block is
 * repaired as it is met. Offline, that is a second pass (repair_offline.c), since a data member is
 * opened for writing only once all of its differences are known. An online sync that is to keep
 * undecided blocks makes the same pass.
 */
#include "job/pass.h"
#include "job/steps.h"
#include "membership/counters.h"
#include "membership/health.h"
#include "membership/label_notes.h"
#include "membership/member.h"
#include "membership/transitions.h"
#include "policy/condition.h"
#include "policy/doubt.h"
#include "policy/ends.h"
#include "policy/foreign.h"
#include "policy/mismatch.h"
#include "policy/online.h"
#include "policy/seen.h"
#include "policy/snapshot.h"
#include "policy/stamps.h"
#include "stripe/encode.h"
#include "volume/update.h"

#include <inttypes.h>

struct scrub {
    struct pass pass;
    uint64_t suspicions;              /* the array's, when it began */
    uint64_t bad_copies[MAX_COLUMNS]; /* of pages of records */
    bool end_changed[MAX_DATA];       /* the block that held a file's end is counted as changed */
};

static struct scrub *scrub_of(struct pass *pass)
{
    return CONTAINER_OF(pass, struct scrub, pass);
}

/* Whether the operator has said what the member's undecided blocks are. */
static bool decides(const struct job *job, unsigned column)
{
    return !job->unattended && column < job->array->first_metadev && job->request.named[column];
}

static int keep_edits(struct stripe *stripe, const bool *named, struct counts *counts)
{
    bool *renew = NEW(bool, stripe->count);

    for (unsigned i = 0; i < stripe->count; i++)
        for (unsigned c = 0; c < stripe->array->first_metadev; c++)
            counts->changed[c] += named[c] && stripe_cell(stripe, i, c)->undecided;

    int result = doubt_take_edits(stripe, named, renew);

    if (!result && memchr(renew, true, stripe->count))
        result = stripe_update(stripe, NULL, 0, renew);
    free(renew);
    return result;
}

/* Online, parity that was miscalculated is computed anew, and read back. */
static int renew_parity(struct stripe *stripe)
{
    const struct array *array = stripe->array;
    bool *wrong = NEW(bool, stripe->count);
    bool *damaged = NEW(bool, (size_t)stripe->count * array->columns);
    int result = 0;

    for (unsigned i = 0; i < stripe->count; i++)
        for (unsigned c = array->k; c < array->columns; c++)
            wrong[i] |= stripe_cell(stripe, i, c)->miscalculated;
    if (memchr(wrong, true, stripe->count)) {
        result = stripe_update(stripe, NULL, 0, wrong);
        for (unsigned i = 0; i < stripe->count; i++)
            for (unsigned c = array->k; wrong[i] && c < array->columns; c++) {
                struct cell *cell = stripe_cell(stripe, i, c);

                damaged[i * array->columns + c] = cell->faulty && !cell->healed;
                *cell = (struct cell){.bytes = cell->bytes, .wanted = cell->wanted};
            }
        result = result ?: online_fetch(stripe) ?: online_mark(stripe);
    }
    for (unsigned i = 0; !result && i < stripe->count; i++)
        for (unsigned c = array->k; wrong[i] && c < array->columns; c++)
            stripe->counts->repaired[stripe_member(stripe, i, c)->index] +=
                damaged[i * array->columns + c] && stripe_record(stripe, i)[c].state == BLOCK_GOOD;
    free(damaged);
    free(wrong);
    return result;
}

/* Online, the data of absent members is restored too, so that what is lost gets its mark. */
static void want_blocks(const struct job *job, struct stripe *stripe)
{
    const struct array *array = stripe->array;

    for (unsigned i = 0; i < stripe->count; i++) {
        const struct block_record *blocks = stripe_record(stripe, i);
        bool written = row_is_protected(array, blocks) && blocks[array->k].state != BLOCK_UNWRITTEN;

        for (unsigned c = 0; c < array->columns; c++) {
            struct cell *cell = stripe_cell(stripe, i, c);

            cell->to_read = !array->view->online;
            cell->wanted = array->view->online && written &&
                           (c < array->k || stripe_member(stripe, i, c)->state == MEMBER_OK);
            cell->given_up = job->request.repair && decides(job, c);
        }
    }
}

static int check_members(struct job *job)
{
    if (!job->array->view->online)
        return job_refuse_absences(job);
    if (job->array->view->dropped)
        return job_fail(
            job, "a member of %s has gone, and its rebuild comes first; scrub again after that",
            job->name);
    return 0;
}

static void note_changed_ends(struct scrub *scrub, const struct stripe *stripe)
{
    FOR_EACH_BARE_DATA (stripe->array, member)
        for (unsigned i = 0; i < stripe->count; i++)
            if (stripe_row(stripe, i) == member->extent / stripe->array->label->block_size)
                scrub->end_changed[member->index] =
                    block_verdict(stripe, member->index, i) == VERDICT_CHANGE;
}

/* A file is read only as far as parity covers it, so the blocks that it has gained go by its size.
 */
static void count_growth(const struct scrub *scrub)
{
    struct job *job = scrub->pass.job;
    uint64_t block = job->array->label->block_size;

    FOR_EACH_BARE_DATA (job->array, member)
        if (is_changed(job->array, member) && member->stamp.size > member->extent)
            job->counts.changed[member->index] += divide_up(member->stamp.size, block) -
                                                  member->extent / block -
                                                  scrub->end_changed[member->index];
}

static int scrub_stripe(struct pass *pass, struct stripe *stripe)
{
    struct job *job = pass->job;
    bool keeps = job->request.kind == JOB_SYNC;

    stripe->heals = job->array->view->online && (job->request.repair || keeps);
    stripe->scrubs = true;
    want_blocks(job, stripe);

    int result = check_members(job) ?: pass_read(pass, stripe, ALSO_PARITY_SUMS);

    if (!result && keeps)
        result = keep_edits(stripe, job->request.named, stripe->counts);
    if (result)
        return result;
    if (!job->array->view->online)
        note_changed_ends(scrub_of(pass), stripe);
    stripe_check_parity(stripe);
    return mismatch_policy(job->array)->record(stripe) ?: stripe->heals ? renew_parity(stripe) : 0;
}

/* Offline, a repair has the pages with damaged copies written again. */
static void check_zone_records(struct pass *pass)
{
    struct job *job = pass->job;
    struct records *records = job->array->records;

    for (unsigned c = 0; c < job->array->columns; c++) {
        scrub_of(pass)->bad_copies[c] += records->bad_copies[c];
        job->counts.damaged[c] += records->bad_copies[c];
        job->counts.repaired[c] += job->request.repair ? records->bad_copies[c] : 0;
        records->bad_copies[c] = 0;
    }
    for (uint64_t row = pass->next; row < pass->zone_end; row++)
        if (!row_is_protected(job->array, record_of(job->array, row)))
            zone_mark(job->array, row);
    if (job->request.repair)
        records_rewrite_uneven(&pass->zone);
}

/* A block that a client finds wrong behind the scrub calls for one more from the start. */
static void checkpoint(struct pass *pass, uint64_t row)
{
    struct array *array = pass->job->array;
    bool repair = pass->job->request.repair;

    label_note_job_row(
        array, row < pass->end && scrub_of(pass)->suspicions == array->view->suspicions ? row : 0);
    FOR_EACH_METADEV (array, member) {
        if (scrub_of(pass)->bad_copies[member->index] && !repair)
            member_change(array, member, ON_BAD_RECORDS);
        else if (row == pass->end && (repair || !pass->first || array->view->online))
            member_change(array, member, ON_SOUND_RECORDS);
    }
}

/* Records that are in memory would not be read, nor their copies compared. */
static int forget_records(struct array *array)
{
    if (array->view->online && log_checkpoint(array))
        return -1;
    records_drop_clean(array);
    memset(array->records->bad_copies, 0, sizeof array->records->bad_copies);
    array->records->lost_records = 0;
    return 0;
}

static int only_load(struct pass *pass, struct stripe *stripe)
{
    (void)pass, (void)stripe;
    return 0;
}

/* Online, a page with a damaged copy is written again as a matter of course. Reading the records
 * once more shows whether that has stayed. */
static int check_record_repairs(struct job *job)
{
    struct array *array = job->array;
    uint64_t *bad_copies = array->records->bad_copies;
    uint64_t found[MAX_COLUMNS], any = 0;
    struct pass pass = {.job = job, .end = pass_rows(array), .visit = only_load};

    for (unsigned c = 0; c < array->columns; c++)
        any |= found[c] = bad_copies[c];
    if (any && (forget_records(array) || pass_run(&pass)))
        return -1;
    FOR_EACH_METADEV (array, member) {
        unsigned c = member->index;

        job->counts.damaged[c] += found[c];
        job->counts.repaired[c] += found[c] - MIN(found[c], bad_copies[c]);
        if (found[c] && bad_copies[c] && member->serving)
            member_flag_failing(array, member, "records that were written to it did not stay");
        bad_copies[c] = 0;
    }
    return 0;
}

int scrub_check(struct job *job, uint64_t first)
{
    struct array *array = job->array;
    bool online = array->view->online;
    struct scrub scrub = {.pass = {.job = job,
                                   .first = first,
                                   .end = pass_rows(array),
                                   .visit = scrub_stripe,
                                   .checkpoint = checkpoint,
                                   .loaded = check_zone_records,
                                   .passes_hole = pass_expects_zeros},
                          .suspicions = array->view->suspicions};
    uint64_t errors[MAX_COLUMNS] = {0};

    if (!online) {
        forget_records(array);
        writers_find_all(array);
    }
    FOR_EACH_MEMBER (array, member) {
        scrub.pass.reads[member->index] = member->readable;
        errors[member->index] = array->counters->disks[member->path].errors;
    }

    int result = pass_run(&scrub.pass) ?: online ? check_record_repairs(job) : 0;

    if (!online && !result)
        count_growth(&scrub);
    if (!online && array->records->lost_records)
        job_warn(job, "%" PRIu64 " %s unprotected until the next sync",
                 array->records->lost_records,
                 plural(array->records->lost_records, "row has no intact record, so it is",
                        "rows have no intact record, so they are"));
    /* Online, a resumed scrub has begun since the last suspicion, as each one sets its row to 0. */
    if (result || scrub.suspicions != array->view->suspicions || (first && !online))
        return result;
    FOR_EACH_MEMBER (array, member) {
        unsigned c = member->index;

        member_note_scrubbed(array, member,
                             !first && !job->counts.damaged[c] && !job->counts.unknown[c] &&
                                 !member->lost_label &&
                                 errors[c] == array->counters->disks[member->path].errors);
    }
    return 0;
}

/* Every job that writes rewrites both labels, so they are repaired by now. */
static void report_labels(struct job *job)
{
    FOR_EACH_METADEV (job->array, member) {
        if (!member->active || !member->bad_labels)
            continue;
        job->counts.damaged[member->index] += member->bad_labels;
        job->counts.repaired[member->index] += member->bad_labels;
        job_warn(job, "a label of %s was damaged, and has been rewritten", member->name);
    }
}

static int scrub_offline(struct job *job, uint64_t first)
{
    struct array *array = job->array;

    if (first)
        job_warn(job, "this scrub went on from where an earlier one was interrupted");
    if (scrub_check(job, first) || (job->request.repair && repair_run(job)))
        return -1;
    if (!first && !array->view->read_only && !members_out(array))
        seen_note_compared(array);
    return 0;
}

static void note_compared(struct job *job, const struct write_count *before)
{
    struct array *array = job->array;
    const struct counts *counts = &job->counts;

    FOR_EACH_BARE_DATA (array, member) {
        unsigned c = member->index;

        if (member->state != MEMBER_OK)
            continue;
        doubt_note_compared(array, c, before[c],
                            counts->damaged[c] - MIN(counts->damaged[c], counts->repaired[c]),
                            counts->unknown[c]);
        if (decides(job, c))
            ends_scan(array, c);
    }
    if (array->first_metadev && !members_out(array))
        seen_note_compared(array);
}

static int scrub_online(struct job *job, uint64_t first)
{
    struct array *array = job->array;
    struct write_count before[MAX_DATA] = {0};

    FOR_EACH_BARE_DATA (array, member)
        first = decides(job, member->index) ? 0 : first;
    FOR_EACH_BARE_DATA (array, member)
        if (member->serving)
            before[member->index] = foreign_count(array, member);
    /* A suspicion during those waits has set the row back. */
    first = MIN(first, array->label->job_row);
    if (scrub_check(job, first))
        return -1;
    if (!first)
        note_compared(job, before);
    FOR_EACH_MEMBER (array, member)
        if (job->request.repair)
            member_note_repaired(array, member, job->counts.damaged[member->index]);
    return 0;
}

int run_scrub(struct job *job)
{
    struct array *array = job->array;

    if (!array->view->online && (job_refuse_swaps(job) || job_refuse_absences(job)))
        return -1;
    job_accept(job);
    if (job_begin_writes(job, job->request.repair ? LABEL_JOB_REPAIR : LABEL_JOB_SCRUB) ||
        (array->view->online && forget_records(array)))
        return -1;
    report_labels(job);

    /* A scrub that had checked every row has nothing to resume; what it saw may be long past. */
    uint64_t first = array->label->job_row < pass_rows(array) ? array->label->job_row : 0;

    if ((array->view->online ? scrub_online : scrub_offline)(job, first))
        return -1;
    label_note_scrub(array);
    return 0;
}
