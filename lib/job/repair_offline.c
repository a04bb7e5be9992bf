/* The repairing half of a scrub. Keeps its own writes from looking like edits. Calls wait. */
#include "job/overwrite.h"
#include "job/scan.h"
#include "job/steps.h"
#include "membership/find.h"
#include "membership/health.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "membership/service.h"
#include "membership/transitions.h"
#include "policy/snapshot.h"
#include "policy/stamps.h"
#include "stripe/reconstruct.h"

struct offline_repair {
    struct pass pass;
    bool repairs[MAX_COLUMNS];
    bool blindly[MAX_COLUMNS]; /* even where a block cannot be read, and so may hide an edit */
    uint64_t to_save;          /* blocks */
    uint64_t overruled[MAX_COLUMNS]; /* unknown differences that were treated as damage */
};

static struct offline_repair *repair_of(struct pass *pass)
{
    return CONTAINER_OF(pass, struct offline_repair, pass);
}

static bool is_repairable(const struct block_record *record)
{
    return record->state == BLOCK_DAMAGED || record->state == BLOCK_LOST;
}

/* Naming a member has its unknown differences restored too. They stay marked as unknown until they
 * are written over, so that a repair that does not get that far passes no verdict on them. */
static bool is_wanted(const struct offline_repair *repair, const struct stripe *stripe, unsigned c,
                      unsigned i, const struct block_record *record)
{
    enum verdict verdict = block_verdict(stripe, c, i);

    if (!repair->repairs[c] || !(is_repairable(record) || record->state == BLOCK_UNKNOWN))
        return false;
    if (verdict == VERDICT_UNKNOWN)
        return repair->pass.job->request.named[c];
    return verdict == VERDICT_DAMAGE &&
           (repair->blindly[c] || stripe_cell(stripe, i, c)->presence == PRESENCE_READ);
}

/* Marks `to_write` the blocks that the row should be able to restore. */
static void choose_blocks(const struct offline_repair *repair, struct stripe *stripe, unsigned i)
{
    struct block_record blocks[MAX_COLUMNS];
    enum outlook outlook = row_outlook(stripe, i);

    row_marks(stripe, i, outlook, blocks);
    for (unsigned c = 0; c < stripe->array->columns; c++)
        stripe_cell(stripe, i, c)->to_write =
            is_wanted(repair, stripe, c, i, &blocks[c]) &&
            (outlook == OUTLOOK_RESTORABLE || block_is_known(stripe, c, i));
}

static int restore_rows(const struct offline_repair *repair, struct stripe *stripe)
{
    struct array *array = stripe->array;
    struct block_record *marks = NEW(struct block_record, (size_t)stripe->count * array->columns);

    for (unsigned i = 0; i < stripe->count; i++) {
        struct block_record *blocks = marks + (size_t)i * array->columns;

        row_marks(stripe, i, row_outlook(stripe, i), blocks);
        for (unsigned c = 0; c < array->columns; c++)
            stripe_cell(stripe, i, c)->wanted = is_wanted(repair, stripe, c, i, &blocks[c]);
    }

    int result = stripe_reconstruct(stripe);

    for (unsigned i = 0; !result && i < stripe->count; i++) {
        struct block_record *blocks = marks + (size_t)i * array->columns;

        for (unsigned c = 0; c < array->columns; c++) {
            struct cell *cell = stripe_cell(stripe, i, c);

            cell->to_write &= cell->wanted && block_matches(stripe, c, i);
            if (!cell->wanted || block_matches(stripe, c, i))
                continue;
            if (blocks[c].state == BLOCK_UNKNOWN)
                tally_lose(array, stripe->lost, c, stripe_row(stripe, i));
            else if (c < array->k)
                blocks[c].state = BLOCK_LOST;
        }
        record_change(array, stripe_row(stripe, i), blocks);
    }
    free(marks);
    return result;
}

static unsigned count_writes(const struct stripe *stripe, const struct member *member)
{
    unsigned count = 0;

    for (unsigned i = 0; i < stripe->count; i++)
        count += stripe_cell(stripe, i, member->index)->to_write;
    return count;
}

/* Even in a file whose stamp has not moved, a difference may be a write through a mapping. */
static void save_or_spare(struct offline_repair *repair, struct stripe *stripe,
                          const struct member *member)
{
    struct error error;

    if (!count_writes(stripe, member) || !overwrite_save(repair->pass.job, stripe, member, &error))
        return;
    if (repair->repairs[member->index]) {
        struct error warning = unsaved_message(repair->pass.job, member, &error, true);

        job_warn_with(repair->pass.job, &warning);
    }
    repair->repairs[member->index] = false;
    for (unsigned i = 0; i < stripe->count; i++)
        stripe_cell(stripe, i, member->index)->to_write = false;
}

/* Gives the blocks that are marked `to_write` a new state. */
static void mark_written(struct offline_repair *repair, struct stripe *stripe, unsigned c,
                         enum block_state state)
{
    for (unsigned i = 0; i < stripe->count; i++) {
        struct block_record *record = &stripe_record(stripe, i)[c];

        if (!stripe_cell(stripe, i, c)->to_write)
            continue;
        repair->overruled[c] += record->state == BLOCK_UNKNOWN;
        record->state = state;
        record->fingerprint = state == BLOCK_GOOD ? FINGERPRINT_NONE : record->fingerprint;
        record_touch(stripe->array, stripe_row(stripe, i));
    }
}

/* A block counts as repaired only once it has been read back. */
static int confirm(struct offline_repair *repair, struct stripe *stripe,
                   const struct member *member)
{
    unsigned written = count_writes(stripe, member);

    if (!written || member->state != MEMBER_OK)
        return 0;
    mark_written(repair, stripe, member->index, BLOCK_DAMAGED);
    if (overwrite_confirm(repair->pass.job, stripe, member))
        return -1;
    mark_written(repair, stripe, member->index, BLOCK_GOOD);
    stripe->counts->repaired[member->index] += count_writes(stripe, member);
    if (count_writes(stripe, member) == written || member->state != MEMBER_OK)
        return 0;
    if (disk_answers(stripe->array, member->disk))
        member_flag_failing(stripe->array, member, "its repairs do not last");
    else
        member_lose(stripe->array, member);
    return 0;
}

static int repair_stripe(struct pass *pass, struct stripe *stripe)
{
    struct offline_repair *repair = repair_of(pass);
    int result = job_refuse_absences(pass->job) ?: pass_read(pass, stripe, ALSO_NOTHING);

    if (result)
        return result;
    for (unsigned i = 0; i < stripe->count; i++) {
        stripe_find_copies(stripe, i);
        choose_blocks(repair, stripe, i);
    }
    FOR_EACH_BARE_DATA (stripe->array, member)
        save_or_spare(repair, stripe, member);
    result = restore_rows(repair, stripe) ?: overwrite_blocks(pass->job, stripe);
    FOR_EACH_MEMBER (stripe->array, member)
        result = result ?: confirm(repair, stripe, member);
    return result;
}

static bool wants(struct pass *pass, uint64_t row)
{
    const struct block_record *blocks = record_of(pass->job->array, row);

    for (unsigned c = 0; c < pass->job->array->columns; c++)
        if (repair_of(pass)->repairs[c] &&
            (is_repairable(&blocks[c]) || blocks[c].state == BLOCK_UNKNOWN))
            return true;
    return false;
}

/* Returns false, with a warning, if it cannot be written to. */
static bool open_for_repairing(struct job *job, const struct member *member)
{
    struct array *array = job->array;
    struct disk_probe probe = {0};
    int result = disk_probe(member->disk, &probe);

    if (!result && probe.mounted[0]) {
        job_warn(job, "%s is mounted %s, so it was not repaired; unmount it first", member->name,
                 probe.mounted);
        return false;
    }
    /* Another's write between the saving of a block and its repair would be lost. */
    writers_find(job->array, member);
    if (evidence_of(array, member)->has_writer) {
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
    if (evidence_of(array, member)->trust == TRUST_CLEAN)
        evidence_of(array, member)->trust = member_trust(job->array, member);
    if (evidence_of(array, member)->trust != TRUST_CHANGED && member->disk->info.can.keep_mtime)
        member_change(array, member, ON_REPAIR_START);
    return true;
}

/* To undo only a part of an edit would leave the member neither old nor new, so all of its blocks
 * must fit before any is overwritten. Returns false, with a warning, if they do not. */
static bool has_room(struct offline_repair *repair, struct job *job, const struct member *member)
{
    const struct array *array = job->array;
    unsigned c = member->index;
    uint64_t blocks = array->view->read_only
                          ? job->counts.damaged[c] + job->counts.unknown[c]
                          : tally_of(array)->filled_damaged[c] +
                                job->request.named[c] * tally_of(array)->filled_unknown[c];
    struct error error;

    if (blocks && !job->request.no_save &&
        saved_check_room(job->array, member, repair->to_save + blocks, &error)) {
        struct error warning = unsaved_message(job, member, &error, false);

        job_warn_with(job, &warning);
        return false;
    }
    repair->to_save += blocks;
    return true;
}

/* While parity is read-only, only the job's counts tell what the scrub has found. */
static bool needs_repairing(const struct job *job, const struct member *member)
{
    const struct array *array = job->array;
    unsigned c = member->index;

    if (array->view->read_only)
        return job->request.named[c] && (job->counts.damaged[c] || job->counts.unknown[c]);
    return tally_of(array)->damaged[c] || (job->request.named[c] && tally_of(array)->unknown[c]);
}

/* Returns whether there is anything to repair. */
static bool choose_members(struct offline_repair *repair, struct job *job)
{
    struct array *array = job->array;
    bool any = false;

    tally_take(array);
    FOR_EACH_MEMBER (array, member) {
        unsigned c = member->index;
        bool named = job->request.named[c];

        repair->pass.reads[c] = member->readable;
        if (member->state != MEMBER_OK || !needs_repairing(job, member))
            continue;
        repair->repairs[c] = !is_bare_data(array, member) ||
                             (has_room(repair, job, member) && open_for_repairing(job, member));
        repair->blindly[c] = !is_bare_data(array, member) || named ||
                             evidence_of(array, member)->trust == TRUST_CLEAN;
        any |= repair->repairs[c];
    }
    return any;
}

/* Other writers show only to a descriptor that cannot write. */
static bool stop_writing(struct array *array, const struct member *member)
{
    struct disk_info before = member->disk->info;

    if (!disk_open(member->disk, OPEN_READ) && same_disk(&before, &member->disk->info))
        return true;
    member_lose(array, member);
    return false;
}

int renew_repaired_stamps(struct job *job)
{
    struct array *array = job->array;
    struct change_scan scan = {0};

    FOR_EACH_BARE_DATA (array, member) {
        const struct entry *entry = entry_of(array, member);

        /* A repair that was cut short may have left writes that a power cut would still undo. */
        if (!(entry->flags & ENTRY_REPAIRING) || member->state != MEMBER_OK ||
            disk_flush(member->disk) || !stop_writing(array, member))
            continue;
        member_restamp(array, member);
        evidence_of(array, member)->trust = member_trust(array, member);
        if (evidence_of(array, member)->trust == TRUST_CLEAN)
            member_change(array, member, ON_REPAIR_END);
        member_await_mtime_tick(array, member);
        writers_find(array, member);
        scan.pass.reads[member->index] = evidence_of(array, member)->trust == TRUST_UNKNOWN;
    }

    int result = change_scan_run(&scan, job);

    FOR_EACH_BARE_DATA (array, member) {
        unsigned c = member->index;

        if (result || !scan.pass.reads[c] || !member->readable || scan.counts.unknown[c] ||
            scan.unreadable[c] || member->stamp.size != entry_of(array, member)->size)
            continue;
        stamp_record(array, member);
        member_change(array, member, ON_REPAIR_END);
    }
    change_scan_free(&scan);
    return result;
}

int repair_run(struct job *job)
{
    struct offline_repair repair = {.pass = {.job = job,
                                             .end = job->array->label->recorded_rows,
                                             .visit = repair_stripe,
                                             .marked_only = !job->array->view->read_only,
                                             .wants = job->array->view->read_only ? NULL : wants,
                                             .checkpoint = pass_note_nothing}};
    bool failed =
        choose_members(&repair, job) && (labels_commit(job->array) || pass_run(&repair.pass));

    for (unsigned c = 0; c < job->array->k; c++) {
        job->counts.damaged[c] += repair.overruled[c];
        job->counts.unknown[c] -= MIN(repair.overruled[c], job->counts.unknown[c]);
    }
    return failed || job->array->view->suspended ? -1 : renew_repaired_stamps(job);
}
